"""Flags transcripts that contain markup, or whose length is implausible for their audio."""

import numpy as np
import regex

from f5_lightning.data.manifest import Clip
from f5_lightning.preparation.audit import Audit
from f5_lightning.preparation.corpus_aligner import CorpusAligner
from f5_lightning.text.patterns import build_alternation

_MARKUP = regex.compile(r"\[[^\]]{0,80}\]|<[^>]{0,80}>|\{[^}]{0,80}\}|[\[\]<>{}【】*#_|\\^♪♫]")
_ENTITY = regex.compile(r"&(\w{2,8};)")
_PARENTHETICAL = regex.compile(r"[(（][^()（）]*[)）]")
_NUMBER = regex.compile(r"(?<![a-zü\d])\d+")  # a digit after a lowercase letter is a tone number
# A spelled-out letter lasts about one syllable.
_SPELLED_OUT = regex.compile(r"\b(?:\p{Lu}{1,4}|\p{Ll})\b|\d")
LETTER_NAME_LENGTH = 3
MAX_SPEEDUP = 2.0
MAX_SLOWDOWN = 4.0
MARGIN_SECONDS = 1.0  # the silence around a word
MARKUP_SEVERITY = 2.0
PARENTHETICAL_THRESHOLD_NATS = -5.0


def flag_markup(audit: Audit, aligner: CorpusAligner | None) -> None:
    """Flag markup and unexpanded digits. Declared tags and text that the text settings replace are allowed."""
    config = audit.config.text
    if config.is_phonemic_input or config.token_type == "units":
        return
    tags = regex.compile(build_alternation(config.tags))
    for index, clip in audit.iter_kept_rows():
        text = tags.sub(" ", audit.normalize_text(clip))
        markup = _find_markup(tags.sub(" ", clip.text), text)
        number = _NUMBER.search(text)
        if markup:
            reason = f"'{markup}' looks like markup or a stage direction. Write only what is said"
            audit.flag_row("markup", index, reason, MARKUP_SEVERITY)
        elif _PARENTHETICAL.search(text):
            _check_parentheticals(audit, index, text, aligner)
        if number and config.expand_numbers:
            audit.flag_row("digits", index, f"'{number[0]}' stays in digits. {_format_digits_hint(clip)}")


def has_phonetic_spelling(text: str) -> bool:
    """Return False for text with digits, or a single letter or acronym, whose spelling is not phonetic."""
    return not (_NUMBER.search(text) or _SPELLED_OUT.fullmatch(text.strip(" .")))


def flag_rate_outliers(audit: Audit) -> None:
    lengths = np.zeros(len(audit.clips))
    for index, clip in audit.iter_kept_rows():
        text = audit.normalize_text(clip)
        lengths[index] = len(text)
    datasets = audit.clips.arrays["datasets"]
    seconds = audit.measurements["seconds"]
    for code in np.unique(datasets[audit.kept]):
        members = audit.kept & (datasets == code)
        # Weighted by length, because single words are spoken far more slowly than sentences.
        rates = lengths[members] / seconds[members]
        median_rate = np.quantile(rates, 0.5, weights=lengths[members], method="inverted_cdf")
        expected = lengths / median_rate
        for index, clip in audit.iter_kept_rows(
            members & ((expected > MAX_SPEEDUP * seconds) | (seconds > MAX_SLOWDOWN * expected))
        ):
            spelled_length = sum(map(len, _SPELLED_OUT.findall(clip.text)))
            max_seconds = (
                MAX_SLOWDOWN * (lengths[index] + LETTER_NAME_LENGTH * spelled_length) / median_rate + MARGIN_SECONDS
            )
            severity = max(expected[index] / (MAX_SPEEDUP * seconds[index]), seconds[index] / max_seconds)
            if severity > 1:
                reason = f"{lengths[index] / seconds[index]:.1f} characters per second; the median is {median_rate:.1f}"
                audit.flag_row("odd pace", index, reason, severity)


def _find_markup(original: str, normalized: str) -> str:
    """Return the first markup that survives normalization, as written in `original`."""
    entity = _ENTITY.search(original)
    if entity and entity[1] in normalized:  # normalization may turn `&amp;` into `and amp;`
        return entity[0]
    markup = _MARKUP.search(normalized)
    if not markup:
        return ""
    return (_MARKUP.search(original) or markup)[0]


def _check_parentheticals(audit: Audit, index: int, text: str, aligner: CorpusAligner | None) -> None:
    """Flag unspoken parentheticals. Audiobook readers do speak them, so `aligner` decides if it is available."""
    scores = aligner.compute_log_probs(audit.get_mel_source(index).read_mel()) if aligner else None
    for parenthetical in _PARENTHETICAL.finditer(text):
        rest = f"{text[: parenthetical.start()].rstrip()} {text[parenthetical.end() :].lstrip()}".strip()
        if not any(map(str.isalnum, rest)):
            verdict = "looks like a stage direction"
        elif aligner is None or scores is None:
            verdict = "may be a stage direction"
        elif aligner.compute_log_likelihood_ratio(scores, text, rest) < PARENTHETICAL_THRESHOLD_NATS:
            verdict = "does not seem to be spoken"
        else:
            continue
        audit.flag_row("markup", index, f"'{parenthetical[0]}' {verdict}. Write only what is said", MARKUP_SEVERITY)
        return


def _format_digits_hint(clip: Clip) -> str:
    if clip.language:
        return f"Write it in words, as no rule reads it in the language '{clip.language}'"
    return "Pass --language to have numbers read as words"

"""Compares an ASR hypothesis with a reference transcript, in any script."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cache
from itertools import accumulate, groupby, pairwise
from typing import Any, NamedTuple

import regex
from rapidfuzz.distance import Levenshtein

from f5_lightning.errors import import_extra
from f5_lightning.text.normalization.text_verbalizer import verbalize_text
from f5_lightning.text.patterns import UNSPACED_CHARACTER

# A word with its adjacent punctuation. In scripts without spaces, each character is a word.
_OPENING = r"[\p{Ps}\p{Pi}¿¡]"
_LETTER = r"[\p{L}\p{N}]"
_WORD = regex.compile(
    rf"(?:(?!{_LETTER}).)*(?:(?:{UNSPACED_CHARACTER.pattern})|(?:(?!{UNSPACED_CHARACTER.pattern})\S)+)"
    rf"(?:(?!{_LETTER}|{_OPENING})\S)*(?:\s+(?:(?!{_LETTER}|{_OPENING})\S)+(?=\s|$))*\s*",
    regex.DOTALL,
)
_NON_ALPHANUMERIC = regex.compile(r"[^\p{L}\p{M}\p{N}]")


def split_written_words(text: str) -> list[str]:
    """Return one substring per word. Their concatenation equals `text`."""
    return _WORD.findall(text)


def normalize_for_comparison(text: str, language: str | None) -> str:
    """Casefold, verbalize numbers and simplify Chinese, since Whisper outputs either Chinese script."""
    if not language:
        return text.casefold()
    text = verbalize_text(text, language).casefold()
    is_chinese = language.lower().startswith(("zh", "cmn", "yue"))
    return _load_chinese_simplifier().convert(text) if is_chinese else text


@cache
def _load_chinese_simplifier() -> Any:
    return import_extra("opencc", "asr").OpenCC("t2s")


def extract_letters(text: str, language: str | None) -> str:
    """Return the normalized `text` without spaces or punctuation."""
    return _NON_ALPHANUMERIC.sub("", normalize_for_comparison(text, language))


def compute_letter_error_rate(reference: str, hypothesis: str, language: str | None) -> float:
    """Return the normalized edit distance between the letters of the two texts, from 0 to 1."""
    return Levenshtein.normalized_distance(extract_letters(reference, language), extract_letters(hypothesis, language))


class TranscriptDifference(NamedTuple):
    """A contiguous span of words in which the reference and the hypothesis differ."""

    distance: int
    """In letters."""
    reference_span: str
    hypothesis_span: str
    reference_text: str
    substituted_text: str
    """The full reference, and the reference with only this span substituted."""
    word_count: int
    """Of the longer of the two full texts."""


def diff_transcripts(reference: str, hypothesis: str, language: str | None) -> list[TranscriptDifference]:
    """Words that are only spaced differently, as in "to day" and "today", do not differ."""
    reference_words = split_written_words(f"{normalize_for_comparison(reference, language)} ")
    hypothesis_words = split_written_words(f"{normalize_for_comparison(hypothesis, language)} ")
    reference_letters = [_NON_ALPHANUMERIC.sub("", word) for word in reference_words]
    hypothesis_letters = [_NON_ALPHANUMERIC.sub("", word) for word in hypothesis_words]
    differences = []
    for is_equal, run in groupby(
        Levenshtein.opcodes(reference_letters, hypothesis_letters), lambda block: block.tag == "equal"
    ):
        blocks = list(run)
        reference_slice = slice(blocks[0].src_start, blocks[-1].src_end)
        hypothesis_slice = slice(blocks[0].dest_start, blocks[-1].dest_end)
        distance = Levenshtein.distance(
            "".join(reference_letters[reference_slice]), "".join(hypothesis_letters[hypothesis_slice])
        )
        if distance and not is_equal:
            substituted_words = (
                reference_words[: reference_slice.start]
                + hypothesis_words[hypothesis_slice]
                + reference_words[reference_slice.stop :]
            )
            difference = TranscriptDifference(
                distance=distance,
                reference_span="".join(reference_words[reference_slice]).strip(),
                hypothesis_span="".join(hypothesis_words[hypothesis_slice]).strip(),
                reference_text="".join(reference_words).strip(),
                substituted_text="".join(substituted_words).strip(),
                word_count=max(len(reference_words), len(hypothesis_words)),
            )
            differences.append(difference)
    return differences


def split_transcript_by_segments(transcript: str, hypotheses: Sequence[str], language: str | None) -> list[str]:
    """Partition `transcript` at word boundaries into one part for each segment's hypothesis in `hypotheses`."""
    words = split_written_words(transcript)
    reference_letters = [extract_letters(word, language) for word in words]
    hypothesis_letters = [extract_letters(text, language) for text in hypotheses]
    word_ends = [0, *accumulate(map(len, reference_letters))]
    # `score_hint` restricts the search to a band around the diagonal, which is widened if necessary.
    blocks = Levenshtein.opcodes(
        "".join(hypothesis_letters), "".join(reference_letters), score_hint=word_ends[-1] // 20
    ).as_list()
    starts = [block[1] for block in blocks]
    split_indices = [0]
    for end in list(accumulate(map(len, hypothesis_letters)))[:-1]:
        position = 0.0
        if blocks:
            _, start, stop, reference_start, reference_stop = blocks[max(0, bisect_left(starts, end) - 1)]
            position = reference_start + (end - start) * (reference_stop - reference_start) / max(stop - start, 1)
        next_index = min(bisect_left(word_ends, position), len(words))
        nearest = min(max(next_index - 1, 0), next_index, key=lambda index: abs(word_ends[index] - position))
        split_indices.append(max(nearest, split_indices[-1]))
    return ["".join(words[first:last]).strip() for first, last in pairwise([*split_indices, len(words)])]

"""Pinyin syllables: the nearest one in a vocabulary, and those that a user writes in a pronunciation."""

import logging
from collections.abc import Collection, Container
from functools import cache

import regex

from f5_lightning.text.token_literals import format_literals

# Mandarin has about 1,300 toned syllables. A vocabulary with this many lacks only rare ones.
MIN_COMPLETE_SYLLABLE_COUNT = 1000
# For each tone, the others by similarity of pitch contour. "" is the neutral tone.
_NEAREST_TONES = {"": "4123", "1": "243", "2": "314", "3": "241", "4": "132"}
# Interjections and dialect syllables, each with a common syllable that sounds similar.
_COMMON_SYLLABLES = {
    "biang": "bian",
    "bong": "beng",
    "cei": "ce",
    "chua": "zhua",
    "din": "ding",
    "eng": "en",
    "fiao": "piao",
    "hm": "hen",
    "hng": "heng",
    "kei": "gei",
    "len": "leng",
    "lo": "luo",
    "m": "en",
    "n": "en",
    "ng": "en",
    "nia": "nie",
    "nun": "nen",
    "rua": "ruo",
    "tei": "dei",
    "wong": "weng",
    "zhei": "zhe",
    "ê": "ei",
}
_SYLLABLE = regex.compile(r"(?P<base>[a-zêü]+)(?P<tone>[1-4]?)")
_LATIN_WORD = regex.compile(r"(?<![\p{Latin}⟦])(?P<base>\p{Latin}++)(?P<tone>[0-9]*+)")
log = logging.getLogger(__name__)


def select_syllable(syllable: str, hanzi: str, vocabulary: Container[str]) -> str:
    """Return `syllable`, or the nearest syllable in `vocabulary` if it lacks `syllable` and has a similar one.

    The tones of the dictionary readings of `hanzi` are preferred, so the neutral `fu` of 功夫 becomes `fu1`.
    """
    if syllable in vocabulary:
        return syllable
    nearest = _find_nearest_syllable(syllable, hanzi, vocabulary)
    if nearest and syllable[-1].isdigit():
        _log_substitution(syllable, nearest)
    return nearest or syllable


def remove_substitutable_syllables(tokens: list[str], vocabulary: Collection[str]) -> list[str]:
    """Return the `tokens` that need an embedding of their own when a model with `vocabulary` is fine-tuned.

    A small vocabulary gains the toned syllables, because substituting many of them would merge the tones.
    """
    syllable_count = sum(token[-1:].isdigit() and bool(_SYLLABLE.fullmatch(token)) for token in vocabulary)

    def is_substitutable(token: str) -> bool:
        is_letter = len(token) == 1
        if is_letter or (token[-1].isdigit() and syllable_count < MIN_COMPLETE_SYLLABLE_COUNT):
            return False
        return _find_nearest_syllable(token, "", vocabulary) is not None

    return [token for token in tokens if not is_substitutable(token)]


def mark_syllables(word: str, pronunciation: str) -> str:
    """Return the `pronunciation` of `word` with its pinyin syllables as token literals. Tones 0 and 5 are neutral.

    A syllable without a digit may be English ("men"), so it counts only if every Latin word in `pronunciation` is a
    syllable, and one of them has a digit or `word` has a hanzi.
    """
    matches = list(_LATIN_WORD.finditer(pronunciation))
    is_chinese = any(match["tone"] for match in matches) or bool(regex.search(r"\p{Han}", word))
    if not is_chinese:
        return pronunciation
    is_all_pinyin = all(map(_parse_syllable, matches))

    def mark_syllable(match: regex.Match[str]) -> str:
        syllable = _parse_syllable(match)
        return format_literals([syllable]) if syllable and (match["tone"] or is_all_pinyin) else match[0]

    return regex.sub(r"(?<=⟧)\s+(?=⟦)", "", _LATIN_WORD.sub(mark_syllable, pronunciation))


def _parse_syllable(match: regex.Match[str]) -> str | None:
    base = match["base"].replace("ü", "v")
    if match["tone"] in ("", "0", "1", "2", "3", "4", "5") and base in _list_toneless_syllables():
        return base + match["tone"].strip("05")
    return None


def _find_nearest_syllable(syllable: str, hanzi: str, vocabulary: Container[str]) -> str | None:
    match = _SYLLABLE.fullmatch(syllable)
    if not match:
        return None
    base, tone = match.groups()
    dictionary_tones = [reading[-1] for reading in _list_readings(hanzi) if reading[:-1].endswith(base)]
    tones = [tone] if tone else []
    tones += [*dictionary_tones, *_NEAREST_TONES[tone]]
    candidates = []
    for candidate_base in (base, _COMMON_SYLLABLES.get(base, base)):
        candidates += [candidate_base + candidate_tone for candidate_tone in tones]
        if len(candidate_base) > 1:  # a single character without a tone is a Latin letter
            candidates.append(candidate_base)
    return next((candidate for candidate in candidates if candidate in vocabulary), None)


@cache
def _list_readings(hanzi: str) -> list[str]:
    """The toned readings of one character, most common first."""
    from pypinyin import Style, pinyin

    readings = pinyin(hanzi, style=Style.TONE3, heteronym=True)[0] if hanzi else []
    return [reading for reading in readings if reading[-1].isdigit()]


@cache
def _list_toneless_syllables() -> frozenset[str]:
    from pypinyin.contrib.tone_convert import to_normal
    from pypinyin.pinyin_dict import pinyin_dict

    return frozenset(map(to_normal, set(",".join(pinyin_dict.values()).split(","))))


@cache
def _log_substitution(syllable: str, nearest: str) -> None:
    log.info("The token list has no syllable %s, so %s is used instead.", syllable, nearest)

"""Word and character errors. Words are counted as they are spoken, so "$1,000,000" is three words."""

from collections.abc import Sequence
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple

import regex
from rapidfuzz.distance import Levenshtein

from f5_lightning.asr.matching import normalize_for_comparison
from f5_lightning.errors import import_extra
from f5_lightning.text.patterns import UNSPACED_CHARACTER

_PAUSE_TAG = regex.compile(r"(?i)\[pause[^\]]*\]")
_BRACKET = regex.compile(r"[()[\]<>]")
_DIGIT_SEQUENCE = regex.compile(r"\d(?:[\s,.:/-]*\d)*")
_BARE_NUMERAL = regex.compile(r"(?<!\S)\d+(?:,\d{3})*(?=[.,;:!?]?(?:\s|$))")


class ErrorCounts(NamedTuple):
    word_errors: int
    words: int
    character_errors: int
    characters: int


def count_errors(expected: str, hypothesis: str, language: str) -> ErrorCounts:
    """The insertions, deletions and substitutions that turn `expected` into `hypothesis`."""
    expected = _PAUSE_TAG.sub(" ", expected)
    # Whisper's normalizer drops bracketed text, but that text was part of the synthesis input.
    expected = _BRACKET.sub(" ", expected)
    expected_words = normalize_words(expected, language)
    readings = _expand_hypotheses(hypothesis, expected_words, language)
    hypothesis_words = min(readings, key=lambda words: Levenshtein.distance(expected_words, words))
    expected_letters = "".join(expected_words)
    return ErrorCounts(
        word_errors=Levenshtein.distance(expected_words, hypothesis_words),
        words=len(expected_words),
        character_errors=Levenshtein.distance(expected_letters, "".join(hypothesis_words)),
        characters=len(expected_letters),
    )


def normalize_words(text: str, language: str) -> list[str]:
    """The words without case or punctuation. In a script without spaces, each character is a word."""
    text = normalize_for_comparison(text, language)
    if _is_english(language):
        text = _load_english_normalizer()(text.replace("’", "'"))
    text = regex.sub("['’]", "", text)
    text = regex.sub(r"[\p{P}\p{S}]", " ", text)
    return regex.sub(rf"(?={UNSPACED_CHARACTER.pattern})\X", r" \g<0> ", text).split()


def _expand_hypotheses(hypothesis: str, expected_words: Sequence[str], language: str) -> list[list[str]]:
    """Return the possible readings of `hypothesis`. Whisper writes "4719" both for one number and for four digits."""
    texts = [hypothesis]
    if _DIGIT_SEQUENCE.search(hypothesis):
        texts.append(_DIGIT_SEQUENCE.sub(_separate_digits, hypothesis))
        if _is_english(language):
            phrases = _extract_number_phrases(expected_words)
            texts.append(_BARE_NUMERAL.sub(lambda match: phrases.get(match[0].replace(",", ""), match[0]), hypothesis))
    return [normalize_words(text, language) for text in texts]


def _separate_digits(match: regex.Match[str]) -> str:
    return ", ".join(filter(str.isdecimal, match[0]))


def _extract_number_phrases(words: Sequence[str]) -> dict[str, str]:
    """The English numbers among `words` by their numerals, as in {"1905": "nineteen hundred and five"}."""
    to_numerals = _import_normalizer_module().EnglishNumberNormalizer()
    number_words = {"and", *to_numerals.decimals, *to_numerals.multipliers}
    phrases = {}
    for is_number, run in groupby(words, key=number_words.__contains__):
        if is_number:
            phrase = " ".join(run).removeprefix("and ").removesuffix(" and")
            phrases[to_numerals(phrase)] = phrase
    return phrases


def _is_english(language: str) -> bool:
    return regex.split("[-_]", language.lower())[0] == "en"


@cache
def _load_english_normalizer() -> Any:
    """Load Whisper's normalizer, for contractions and British spellings, without its conversion to numerals."""
    normalizer = _import_normalizer_module().EnglishTextNormalizer(compat="whisper")
    normalizer.standardize_numbers = str
    return normalizer


def _import_normalizer_module() -> Any:
    return import_extra("whisper_normalizer.english", "evaluate")

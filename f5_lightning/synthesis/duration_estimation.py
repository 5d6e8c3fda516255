"""Estimates speech duration from text, for models without a duration model."""

from functools import cache

import regex

from f5_lightning.text.token_literals import LITERAL_PATTERN

# In Latin letters, at typical rates: 12.5 of those a second, 4.5 hanzi, 5.5 Hangul syllables or 7.5 kana.
_CHARACTER_WEIGHTS = [
    (regex.compile(pattern, regex.V1), weight)
    for pattern, weight in [
        (r"\p{Sentence_Terminal}", 3.0),
        (r"[\p{Terminal_Punctuation}—…]", 2.0),
        (r"\p{N}", 4.0),
        (r"\p{Han}", 2.8),
        (r"[가-힣]", 2.3),
        (r"[\p{Hiragana}\p{Katakana}\p{Ethiopic}ー]", 1.7),
        (r"[\p{Arabic}\p{Hebrew}&&\p{L}]", 1.3),  # most vowels are not written
        (r"[\u0900-\u109f&&\p{L}]", 1.3),  # Indic and Southeast Asian letters have an inherent vowel
        (r"[\u0900-\u109f&&\p{M}]", 0.6),
        (r"\p{Lm}", 0.2),
        (r"\p{L}", 1.0),
        (r"\s", 0.2),
    ]
]
PADDING_SECONDS = 0.15
MIN_SPEECH_SECONDS = 0.5
MIN_CHUNK_CHARACTERS = 12
# Upstream uses `SHORT_TEXT_SPEED` below `SHORT_TEXT_BYTES`, because at normal speed its weights omit the words.
SHORT_TEXT_BYTES = 10
SHORT_TEXT_SPEED = 0.3
LETTERS_PER_BYTE = 0.8  # spaces and punctuation are bytes too


def estimate_text_length(text: str) -> float:
    """Return the spoken length of `text` in Latin letters, without leading and trailing punctuation."""
    text = regex.sub(LITERAL_PATTERN, _convert_literal_to_letter, text)
    return sum(map(_get_character_weight, regex.sub(r"^[\p{P}\s]+|(?<![\p{P}\s])[\p{P}\s]++$", "", text)))


def estimate_seconds(text: str, seconds_per_character: float) -> float:
    """Return the estimated duration of `text`, at least `MIN_SPEECH_SECONDS`."""
    return max(MIN_SPEECH_SECONDS, PADDING_SECONDS + estimate_text_length(text) * seconds_per_character)


def allocate_seconds(text: str, seconds_per_character: float) -> float:
    """Return the duration allocated to `text` as one F5 chunk. Texts under `SHORT_TEXT_BYTES` get extra time."""
    seconds = estimate_seconds(text, seconds_per_character)
    byte_count = len(text.encode(errors="replace"))
    if byte_count >= SHORT_TEXT_BYTES:
        return seconds
    return max(seconds, byte_count * LETTERS_PER_BYTE * seconds_per_character / SHORT_TEXT_SPEED)


def _convert_literal_to_letter(literal: regex.Match[str]) -> str:
    """A lowercase token is a pinyin syllable if it has a tone or several letters. Other tokens are single phones."""
    return "字" if regex.fullmatch(r"⟦[a-z][a-z1-4]+⟧", literal[0]) else "a"


@cache
def _get_character_weight(character: str) -> float:
    return next((weight for pattern, weight in _CHARACTER_WEIGHTS if pattern.match(character)), 0.1)

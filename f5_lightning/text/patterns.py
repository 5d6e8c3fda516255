"""Regular expressions for words, in any script."""

from collections.abc import Iterable

import regex

NEVER_MATCH = "(?!)"
"""A pattern that never matches."""
# Marks belong to a word (Hindi's vowels are marks), and so does an apostrophe within it.
WORD = regex.compile(r"[\p{L}\p{M}\p{N}\u200c\u200d]+(?:['’][\p{L}\p{M}]+)*")
# A character of a script that puts no spaces between words.
UNSPACED_CHARACTER = regex.compile(
    r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\u3000-\u303f\uff01-\uff60]"
)
SPACED_LETTER = rf"(?:(?!{UNSPACED_CHARACTER.pattern})[\p{{L}}\p{{M}}\p{{N}}\u200c\u200d])"


def build_alternation(strings: Iterable[str]) -> str:
    """Return a pattern that matches any of `strings`, longest first."""
    longest_first = sorted(strings, key=len, reverse=True)
    return "|".join(map(regex.escape, longest_first)) or NEVER_MATCH


def build_phrase_pattern(phrases: Iterable[str]) -> str:
    """Return a pattern that matches any of `phrases`, optionally capitalized, at word boundaries."""
    spellings = set()
    for phrase in filter(None, phrases):
        spellings.add(phrase)
        spellings.add(phrase[0].upper() + phrase[1:])
    if not spellings:
        return NEVER_MATCH
    not_inside_a_word = rf"(?!(?<={SPACED_LETTER}){SPACED_LETTER})"
    return f"{not_inside_a_word}(?:{build_alternation(spellings)}){not_inside_a_word}"

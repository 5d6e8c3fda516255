"""Lexicons: user-editable files that map words and phrases to pronunciations."""

from collections.abc import Callable, Mapping
from pathlib import Path

import regex

from f5_lightning.errors import InputError
from f5_lightning.tables import Table
from f5_lightning.text.cleaners import standardize_unicode
from f5_lightning.text.patterns import SPACED_LETTER, UNSPACED_CHARACTER, WORD, build_phrase_pattern

LEXICON_TABLE = Table(
    role="lexicon", columns={"word": (), "pronunciation": ("ipa", "phonemes", "phones", "spelling")}, required=2
)
LexiconEntries = Mapping[str, str]
"""Maps each word or phrase to its pronunciation."""
Lexicons = dict[str, dict[str, str]]
"""The entries of each language."""


def read_lexicon(path: Path) -> dict[str, str]:
    entries: dict[str, str] = {}
    for line_number, row in LEXICON_TABLE.read_rows(path):
        word = standardize_unicode(row["word"])
        pronunciation = standardize_unicode(row["pronunciation"])
        if not word or not pronunciation:
            raise InputError(
                f"{path}:{line_number}: expected a word or phrase, a tab and its pronunciation, but found {word!r} and "
                f"{pronunciation!r}. Fill in the empty one, or remove the line."
            )
        if entries.setdefault(word, pronunciation) != pronunciation:
            raise InputError(f"{path}:{line_number}: '{word}' already has the pronunciation {entries[word]}. Keep one.")
    return entries


def read_lexicons(directory: Path) -> Lexicons:
    """Read each `<language>.tsv` in `directory`."""
    lexicons = {path.stem.lower(): read_lexicon(path) for path in sorted(directory.glob("*.tsv"))}
    if not lexicons:
        raise InputError(f"{directory}: found no lexicon there. Each is named <language>.tsv, such as en-us.tsv.")
    return lexicons


def extend_lexicon(path: Path, entries: LexiconEntries) -> None:
    """Append the `entries` whose words are not in `path`. Existing rows are not modified."""
    existing_entries = read_lexicon(path) if path.exists() else {}
    rows = [{"word": word, "pronunciation": entries[word]} for word in sorted(entries) if word not in existing_entries]
    if rows:
        LEXICON_TABLE.append_rows(path, rows)


def look_up_entry(word: str, entries: LexiconEntries) -> str | None:
    """A lowercase entry also matches the capitalized `word`, but not an all-uppercase one: "US" is not "us"."""
    if entries.get(word):
        return entries[word]
    if word[1:].isupper():
        return None
    return entries.get(word[:1].lower() + word[1:])


class Respeller:
    """Replaces each word with its lexicon entry, for tokenizers whose input is graphemes."""

    def __init__(self, entries: LexiconEntries) -> None:
        self._entries = entries
        phrases = build_phrase_pattern(
            word for word in entries if UNSPACED_CHARACTER.search(word) or not WORD.fullmatch(word)
        )
        self._pattern = regex.compile(rf"{phrases}|{SPACED_LETTER}+(?:['’]\p{{L}}+)*")

    def respell_text(self, text: str, word_filter: Callable[[str], bool] = bool) -> str:
        """Replace the words for which `word_filter` returns true."""

        def replace_match(match: regex.Match[str]) -> str:
            entry = look_up_entry(match[0], self._entries)
            return entry if entry and word_filter(match[0]) else match[0]

        return self._pattern.sub(replace_match, text)

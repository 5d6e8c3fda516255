"""The user's lexicon entries, normalized for lookup in normalized text."""

from collections.abc import Callable

import regex

from f5_lightning.text import espeak
from f5_lightning.text.lexicon import LexiconEntries, Lexicons, Respeller, look_up_entry
from f5_lightning.text.patterns import WORD, build_alternation, build_phrase_pattern
from f5_lightning.text.text_config import TextConfig

DEFAULT_LEXICON_NAME = "default"
MarkLiterals = Callable[[str, str, str, bool], str]
"""The signature of `Tokenizer.mark_literals`."""


class UserLexicons:
    """An entry is IPA if espeak is the language's G2P, and otherwise a respelling. `overrides` take precedence."""

    def __init__(
        self, config: TextConfig, lexicons: Lexicons, overrides: LexiconEntries, mark_literals: MarkLiterals
    ) -> None:
        self._mark_literals = mark_literals
        self._config = config
        self._lexicons = lexicons
        self._overrides = overrides
        self._normalized_lexicons: dict[str, list[LexiconEntries]] = {}
        self._respellers: dict[str, Respeller] = {}
        self._word_patterns: dict[str, regex.Pattern[str]] = {}

    def respell_text(self, text: str, language: str | None, word_filter: Callable[[str], bool]) -> str:
        name = language or self._config.language or DEFAULT_LEXICON_NAME
        if name not in self._respellers:
            merged: dict[str, str] = {}
            for entries in reversed(self._list_lexicons_by_priority(name, are_spellings=True)):
                merged.update(entries)
            self._respellers[name] = Respeller(merged)
        return self._respellers[name].respell_text(text, word_filter)

    def look_up_ipa(self, word: str, language: str) -> str | None:
        for entries in self._list_lexicons_by_priority(language, are_spellings=False):
            ipa = look_up_entry(word, entries)
            if ipa:
                return ipa
        return None

    def find_words(self, text: str, language: str) -> list[regex.Match[str]]:
        """A phrase that has an entry counts as one word. A tag such as <laugh> is no word."""
        if language not in self._word_patterns:
            entry_words = (
                word for entries in self._list_lexicons_by_priority(language, are_spellings=False) for word in entries
            )
            phrases = build_phrase_pattern(word for word in entry_words if not WORD.fullmatch(word))
            tags = build_alternation(self._config.tags)
            self._word_patterns[language] = regex.compile(f"{tags}|(?P<word>{phrases}|{WORD.pattern})")
        return [match for match in self._word_patterns[language].finditer(text) if match["word"]]

    def _list_lexicons_by_priority(self, language: str, are_spellings: bool) -> list[LexiconEntries]:
        if language not in self._normalized_lexicons:
            # The file en.tsv also applies to espeak's en-us.
            names = [
                name for name in self._lexicons if espeak.resolve_language_name(espeak.PREFIX, name) == language.lower()
            ]
            names += [language.lower(), DEFAULT_LEXICON_NAME]
            lexicons = [self._overrides, *(self._lexicons.get(name) for name in dict.fromkeys(names))]
            self._normalized_lexicons[language] = [
                self._normalize_entries(entries, language, are_spellings) for entries in lexicons if entries
            ]
        return self._normalized_lexicons[language]

    def _normalize_entries(self, entries: LexiconEntries, language: str, are_spellings: bool) -> LexiconEntries:
        """Normalize `entries` like the text that they are matched against. IPA is not changed."""
        is_stored = entries is not self._overrides
        config = self._config if is_stored else self._config.upgrade_for_synthesis()
        cleaned = {}
        for word, pronunciation in entries.items():
            if are_spellings:
                pronunciation = _normalize_entry(
                    self._mark_literals(word, pronunciation, language, is_stored), language, config
                )
            cleaned[_normalize_entry(word, language, config)] = pronunciation
        return cleaned


def _normalize_entry(text: str, language: str, config: TextConfig) -> str:
    normalized = config.normalize(text, language)
    # Inside a sentence, an expanded abbreviation has no trailing period.
    return normalized.removesuffix(".") if len(normalized) > len(text) else normalized

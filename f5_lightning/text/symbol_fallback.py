"""Maps typography, case and punctuation that are not in a model's vocabulary to the nearest symbols in it."""

import unicodedata
from collections.abc import Callable
from functools import lru_cache

import regex

from f5_lightning.text.patterns import UNSPACED_CHARACTER

# Placeholders for a removed punctuation mark.
BREAK_PLACEHOLDER = "\0"  # separates two words
PAUSE_PLACEHOLDER = "\1"  # also separates words, and becomes a comma if the vocabulary has one
APOSTROPHES = "'’ʼ‘`´′"
# Groups of marks and their substitutes, in order of preference.
FALLBACK_GROUPS: dict[str, list[str]] = {
    APOSTROPHES: ["'", "’", "ʼ"],
    '"“”„‟«»‹›‚″「」『』《》〈〉': ['"'],
    "-‐‑": ["-", "‐"],
    "—–―‒⸺": ["—", "–", PAUSE_PLACEHOLDER],
    "…": ["...", "。", "।"],
    ".。．।॥۔։።": [".", "。", "।", "۔"],
    "!！‼": ["!", "！", ".", "。", "।"],
    "?？؟⁇⁉‽": ["?", "？", "؟", ".", "。", "।"],
    ",，、،": [",", "，", "、", "،"],
    ";；؛": [";", "；", PAUSE_PLACEHOLDER],
    ":：": [":", "：", PAUSE_PLACEHOLDER],
    "([{（【〔": ["(", "（", PAUSE_PLACEHOLDER],
    ")]}）】〕": [")", "）", PAUSE_PLACEHOLDER],
    "şș": ["ș", "ş"],
    "ţț": ["ț", "ţ"],
    "İ": ["i"],
}
TURKISH_CASE = {"I": "ı", "i": "İ"}
_FALLBACKS = {mark: alternatives for marks, alternatives in FALLBACK_GROUPS.items() for mark in marks}
# Symbols that are not pronounced. This excludes those with a spoken form, such as % or $.
_UNPRONOUNCED_SYMBOL = regex.compile(
    r"[\p{P}\p{So}\p{Sk}\p{Z}\p{Cc}\p{Extended_Pictographic}<>|~\u2190-\u21ff\u2500-\u27bf--[%‰&°]]", regex.V1
)
_FORMAT_CHARACTER = regex.compile(r"[\p{Cf}\p{Variation_Selector}\u20e3\u0640]")
_INNER_APOSTROPHE = regex.compile(rf"(?<=[\p{{L}}\p{{M}}])[{APOSTROPHES}](?=\p{{L}})")
_SEPARATOR_RUN = regex.compile(
    f"[ {BREAK_PLACEHOLDER}{PAUSE_PLACEHOLDER}]{{2,}}|[{BREAK_PLACEHOLDER}{PAUSE_PLACEHOLDER}]"
)
_WORD_FINAL_CHARACTER = regex.compile(r"[\p{L}\p{M}\p{N}>⟧]")
_TRAILING_PUNCTUATION = regex.compile(r"[\p{Terminal_Punctuation}\p{Pe}\p{Pf}…]|(?<! )['\"](?!\w)")
_ASCII_QUOTES = str.maketrans("’‘ʼ“”", "'''\"\"")


class SymbolFallback:
    """`can_encode` returns whether the vocabulary has tokens for a text.

    `uses_graphemes` is true if the model's tokens are letters. Otherwise letters are passed unchanged to a G2P.
    `special_token_pattern` matches the symbols that must not be changed.
    """

    def __init__(
        self, can_encode: Callable[[str], bool], uses_graphemes: bool, special_token_pattern: str, language: str | None
    ) -> None:
        self._can_encode = lru_cache(20_000)(can_encode)
        self._get_fallback = lru_cache(20_000)(self._find_fallback)
        self._uses_graphemes = uses_graphemes
        self._special_token_pattern = regex.compile(f"({special_token_pattern})")
        has_dotless_i = str(language).lower().startswith(("tr", "az"))
        self._case_overrides = TURKISH_CASE if has_dotless_i else {}

    def adapt_text(self, text: str) -> str:
        """A symbol without a fallback is kept, so that it is reported as unknown."""
        changes = {}
        for character in set(text):
            nearest = self._get_fallback(character)
            if nearest != character:
                changes[ord(character)] = nearest
        if not changes:
            return text
        parts = self._special_token_pattern.split(text)  # odd indices are special tokens, which are not changed
        parts[::2] = [self._translate_segment(part, changes) for part in parts[::2]]
        adapted = _SEPARATOR_RUN.sub(self._resolve_separator, "".join(parts))
        has_lost_final_space = text.endswith(" ") and self._can_encode(" ") and not adapted.endswith(" ")
        return adapted + " " if has_lost_final_space else adapted

    def adapt_words(self, text: str) -> str:
        """Like `adapt_text`, for a model with word-level tokens."""
        return " ".join(filter(None, map(self._find_word_fallback, text.split())))

    def _translate_segment(self, text: str, changes: dict[int, str]) -> str:
        """Apply `changes` without splitting a word at its apostrophe. For a G2P, the apostrophe is always kept."""
        apostrophe = self._get_fallback("'").replace(BREAK_PLACEHOLDER, "") if self._uses_graphemes else "'"
        parts = []
        start = 0
        for match in _INNER_APOSTROPHE.finditer(text):
            if ord(match[0]) in changes:
                parts += [text[start : match.start()].translate(changes), apostrophe]
                start = match.end()
        return "".join(parts) + text[start:].translate(changes)

    def _find_fallback(self, character: str) -> str:
        is_word_character = character.isalnum() or unicodedata.category(character) in ("Mn", "Mc")
        if not self._uses_graphemes and is_word_character and not _FORMAT_CHARACTER.match(character):
            return character
        if (
            not self._uses_graphemes and character in "\ufe0f\u20e3"
        ):  # a G2P would treat these emoji components as a word
            return ""
        if self._can_encode(character):
            return character
        for candidate in self._list_candidates(character):
            if candidate == PAUSE_PLACEHOLDER or self._can_encode(candidate):
                return candidate
        if _FORMAT_CHARACTER.match(character):
            return ""
        if _UNPRONOUNCED_SYMBOL.match(character) or character in APOSTROPHES:
            return BREAK_PLACEHOLDER
        return character

    def _list_candidates(self, character: str) -> list[str]:
        if character in _FALLBACKS:
            return _FALLBACKS[character]
        if character.isdecimal():
            return [str(int(character))]
        if _UNPRONOUNCED_SYMBOL.match(character):
            return []
        normalized = unicodedata.normalize("NFKC", character)  # a ligature, or a wide or styled letter
        cases = [normalized, self._case_overrides.get(normalized, normalized), normalized.lower(), normalized.upper()]
        return cases + _FALLBACKS.get(normalized.lower(), [])

    def _resolve_separator(self, match: regex.Match[str]) -> str:
        """Return the replacement for a run of spaces and placeholders: nothing, a comma, a space or both."""
        before = match.string[match.start() - 1 : match.start()]
        after = match.string[match.end() : match.end() + 1]
        if not before or not after or _TRAILING_PUNCTUATION.match(match.string, match.end()):
            return ""
        comma = ""
        if PAUSE_PLACEHOLDER in match[0] and _WORD_FINAL_CHARACTER.match(before):
            comma = self._get_fallback(",").replace(BREAK_PLACEHOLDER, "")
        is_unspaced = " " not in match[0] and UNSPACED_CHARACTER.match(before) and UNSPACED_CHARACTER.match(after)
        is_adjacent_to_mark = " " not in match[0] and not (
            _WORD_FINAL_CHARACTER.match(before) or _TRAILING_PUNCTUATION.match(before)
        )
        if is_unspaced or is_adjacent_to_mark or not self._can_encode(" "):
            return comma
        return f"{comma} "

    def _find_word_fallback(self, word: str) -> str:
        normalized = word.translate(_ASCII_QUOTES)
        stripped = regex.sub(r"^\p{P}+|(?<!\p{P})\p{P}+$", "", normalized)
        for spelling in (word, normalized, stripped):
            for candidate in (spelling, spelling.lower(), spelling.upper()):
                if self._can_encode(candidate):
                    return candidate
        return word

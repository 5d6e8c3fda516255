"""The ordered pipeline of verbalization steps."""

import unicodedata
from functools import cached_property, lru_cache

import regex

from f5_lightning.text.normalization import codes
from f5_lightning.text.normalization.abbreviations import build_abbreviation_step, build_symbol_step
from f5_lightning.text.normalization.dates import build_date_step
from f5_lightning.text.normalization.language import LanguageRules, Match, RewriteStep
from f5_lightning.text.normalization.language_table import parse_locale, select_library
from f5_lightning.text.normalization.quantities import build_quantity_step

_DIGIT = regex.compile("[0-9]")
_UNICODE_VARIANT = regex.compile(
    r"[\p{Nd}--[0-9]]|[①-⑳Ⅰ-Ⅻ％＄￥￡￦＋℃℉㎏㎞㎝㎜㎎㎖㎡]|(?<=\d)[．：／－](?=\d)|[¼-¾⅐-⅞]|[٫٬٪]|(?<=\d)\ufe0f?\u20e3",
    regex.V1,
)
_ARABIC_SIGNS = {"٫": ".", "٬": "'", "٪": "%"}


def verbalize_text(text: str, language: str) -> str:
    """Return `text` with its numbers, abbreviations and symbols in words. `language` is a code such as en or pt-BR.

    `text` is returned unchanged if no number library supports `language`.
    """
    verbalizer = _get_verbalizer(language)
    return verbalizer.apply_steps(text) if verbalizer else text


def can_verbalize(language: str) -> bool:
    return _get_verbalizer(language) is not None


@lru_cache(256)
def _get_verbalizer(language: str) -> "_TextVerbalizer | None":
    locale = parse_locale(language)
    if locale is None:
        return None
    library = select_library(locale)
    return _TextVerbalizer(LanguageRules(locale, library)) if library else None


class _TextVerbalizer:
    """Most steps leave digits for `build_quantity_step`, which inflects each number according to its context."""

    def __init__(self, language: LanguageRules) -> None:
        self._language = language
        self._word_steps = [codes.build_address_step(language), *self._compile_rules(language.table.word_rules)]
        self._final_steps = [build_abbreviation_step(language), build_symbol_step(language)]

    def apply_steps(self, text: str) -> str:
        if not text.isascii():
            text = _UNICODE_VARIANT.sub(_normalize_variant, text)
        for step in self._word_steps:
            text = step(text)
        if _DIGIT.search(text):
            for step in self._number_steps:
                text = step(text)
        for step in self._final_steps:
            text = step(text)
        return text

    @cached_property
    def _number_steps(self) -> list[RewriteStep]:
        language = self._language
        return [
            build_date_step(language),
            codes.build_phone_number_step(language),
            *self._compile_rules(language.table.number_rules),
            codes.build_version_step(language),
            build_quantity_step(language),
        ]

    def _compile_rules(self, rules: dict[str, str]) -> list[RewriteStep]:
        return [self._language.compile_rule(pattern, template) for pattern, template in rules.items()]


def _normalize_variant(match: Match) -> str:
    """Convert digits of any script to 0-9, and other numeric symbols to their ASCII equivalents."""
    sign = match[0]
    if sign.isdecimal():
        return str(int(sign))
    if sign.endswith("\u20e3"):  # combining enclosing keycap
        return ""
    normalized = _ARABIC_SIGNS.get(sign) or unicodedata.normalize("NFKC", sign).replace("m2", "m²")
    follows_digit = match.string[match.start() - 1 : match.start()].isdigit()
    return f" {normalized}" if "⁄" in normalized and follows_digit else normalized

"""The schema of the language tables in `languages/`. `common.yaml` has the entries shared by all languages."""

from functools import cache
from pathlib import Path
from typing import Any, Literal

import yaml
from babel import Locale, UnknownLocaleError

from f5_lightning.settings import Settings

TABLE_DIRECTORY = Path(__file__).parent / "languages"
LANGUAGE_ALIASES = {"cmn": "zh", "tl": "fil", "no": "nb"}
NumberLibrary = Literal["icu", "num2words", "indic"]


class ContextPattern(Settings):
    """Patterns for a number's digits, and for the text that ends before it and starts after it."""

    number: str = ".*"
    before: str = ""
    after: str = ""


class NumberFormRule(ContextPattern):
    say: str
    """An ICU rule set without its `spellout-`, or `digits`."""


class LanguageTable(Settings):
    """In a pattern, `<name>` expands to one of the `patterns`. A noun's plural forms are separated by `/`."""

    patterns: dict[str, str] = {}

    gap: str = " "
    """The separator between two words."""
    digits: list[str] = []
    phone_digits: list[str] = []
    phone_in_pairs: bool = False
    point: str | None = None
    minus: str | None = None
    decimals: Literal["digits", "number", "icu"] = "digits"
    """Selects how 3.14 is verbalized: "three point one four", "three point fourteen", or ICU's output."""
    forms: list[NumberFormRule] = []
    """The first rule whose context matches selects an integer's gender, case or style."""
    corrections: dict[str, str] = {}
    """Patterns and their replacements, applied to the output of the templates and the number libraries."""

    range: str = "{}-{}"
    fractions: dict[str, str] = {}
    """Templates by `1/2`, `1/*`, `*/2` or `*/*`."""
    mixed_fraction: str = "{} {}"
    scales: dict[str, str] = {}
    """Words and abbreviations that multiply a number."""
    money_scales: dict[str, str] = {}
    """Scales that apply only next to a currency, because elsewhere they are units."""
    after_million: str = "{}"
    """A unit's name after a number that ends in the pattern `<million>`."""
    attributive: ContextPattern | None = None
    """The context in which an amount modifies a noun, so that its unit is singular."""
    genitive_after: str = "(?!)"
    """The words before a number that put its unit in the genitive."""
    currency_signs: dict[str, str] = {}
    currencies: dict[str, list[str]] = {}
    """By ISO code, the currency's name and optionally that of its minor unit. Other currencies use CLDR's names."""
    money: str = "{whole} {cents}"
    unit_signs: dict[str, str] = {}
    units: dict[str, str] = {}
    """By CLDR's id, templates to use instead of CLDR's."""

    word_rules: dict[str, str] = {}
    """Patterns and their templates, applied in order."""
    number_rules: dict[str, str] = {}
    """Like `word_rules`, but tried only on texts with digits."""
    abbreviations: dict[str, str] = {}
    final_abbreviations: dict[str, str] = {}
    """Abbreviations whose period may also end the sentence."""
    symbols: dict[str, str] = {}
    address: dict[str, str] = {}
    """The names of the marks in a web or mail address."""


@cache
def parse_locale(language: str) -> Locale | None:
    """`language` is a code such as en, pt-BR or zh_Hant."""
    primary, *rest = language.replace("-", "_").split("_")
    primary = LANGUAGE_ALIASES.get(primary.lower(), primary)
    for parts in ([primary, *rest], [primary]):
        try:
            locale = Locale.parse("_".join(parts))
        except (UnknownLocaleError, ValueError):
            continue
        if locale.language == primary.lower():  # a label such as "eng" must not enable verbalization
            return locale
    return None


def select_library(locale: Locale) -> NumberLibrary | None:
    """Return the library that verbalizes integers correctly for `locale`, if any."""
    for library, languages in read_table("libraries").items():
        if locale.language in languages.split():
            return library
    return None


def load_language_table(locale: Locale) -> LanguageTable:
    """The table of the script or region overrides the language's, which overrides the common one."""
    variants = [f"{locale.language}_{part}" for part in (locale.script, locale.territory) if part]
    merged: dict[str, Any] = {}
    for name in ["common", locale.language, *variants]:
        for key, value in read_table(name).items():
            if isinstance(value, dict):  # rules apply in order, so the more specific ones must come first
                general = merged.get(key, {})
                value = value | {pattern: general[pattern] for pattern in general if pattern not in value}
            merged[key] = value
    return LanguageTable.from_dict(merged, f"the table for {locale}")


@cache
def read_table(name: str) -> dict[Any, Any]:
    path = TABLE_DIRECTORY / f"{name}.yaml"
    # The base loader keeps every value a string: "no" and "on" are words here.
    return yaml.load(path.read_bytes(), yaml.BaseLoader) if path.exists() else {}

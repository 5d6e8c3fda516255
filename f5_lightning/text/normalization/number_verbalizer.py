"""Verbalizes a single number with a library, then applies the language table's corrections."""

import re
from functools import cache
from itertools import pairwise
from typing import Any

from babel import Locale

from f5_lightning.text.normalization.language_table import LanguageTable, NumberLibrary

# A library's output is missing or wrong for longer numbers, so they are verbalized digit by digit.
MAX_DIGITS = {"icu": 15, "num2words": 12, "indic": 9}
MAX_ICU_DECIMALS = 6
_LINE_BREAK_HINTS = re.compile("[\u00ad\u200b\u200c]")  # where a typesetter may break the word
_ROMAN_VALUES = {"I": 1, "V": 5, "X": 10, "L": 50, "C": 100, "D": 500, "M": 1000}


class VerbalizationError(Exception):
    """The language table has no words for the match, so the matched text is left unchanged."""


class NumberVerbalizer:
    def __init__(self, locale: Locale, library: NumberLibrary, table: LanguageTable) -> None:
        self._locale = str(locale)
        self._language = locale.language
        self._library = library
        self._table = table
        self._corrections = [(re.compile(pattern), words) for pattern, words in table.corrections.items()]

    def verbalize_integer(self, digits: str, form: str = "") -> str:
        """`form` is an ICU rule set without its `spellout-`, or `digits`, or `phone`."""
        if form in ("digits", "phone") or len(digits) > MAX_DIGITS[self._library]:
            return self._verbalize_digits(digits, is_phone=form == "phone")
        if self._library == "num2words" and not form:
            import num2words2

            words = num2words2.num2words(int(digits), lang=self._language)
        elif self._library == "indic":
            import indic_numtowords

            words = indic_numtowords.num2words(str(int(digits)), lang=self._language)
        else:
            words = self._format_with_icu(int(digits), form)
        if re.search("[0-9]", words):  # ICU returns digits for a number outside the rule set's range
            return self.verbalize_integer(digits) if form else self._verbalize_digits(digits)
        return self.apply_corrections(words)

    def verbalize_decimal(self, integer_part: str, fraction: str) -> str:
        style = self._table.decimals
        if style == "icu" and len(fraction) <= MAX_ICU_DECIMALS and len(integer_part + fraction) <= MAX_DIGITS["icu"]:
            if int(integer_part):
                return self.apply_corrections(self._format_with_icu(float(f"{integer_part}.{fraction}")))
            # ICU omits a zero integer part. Format with 5, which takes the same inflection, and substitute 0.
            return self._format_with_icu(float(f"5.{fraction}")).replace(
                self._format_with_icu(5), self._format_with_icu(0), 1
            )
        significant = fraction.lstrip("0")
        if style == "number" and significant and len(fraction) <= 3:
            zeros = fraction.removesuffix(significant)
            after_point = [self._verbalize_digits(zeros), self.verbalize_integer(significant)]
        else:
            after_point = [self._verbalize_digits(fraction)]
        return self._table.gap.join(
            filter(None, [self.verbalize_integer(integer_part), self._get_decimal_point_word(), *after_point])
        )

    def add_minus_word(self, words: str) -> str:
        if self._table.minus:
            return self._table.gap.join([self._table.minus, words])
        self._require_icu_rules()
        # Use ICU's output for -7 as a template for the position of the minus word.
        return self.apply_corrections(self._format_with_icu(-7).replace(self._format_with_icu(7), words))

    def apply_corrections(self, words: str) -> str:
        words = _LINE_BREAK_HINTS.sub("", words)
        for pattern, replacement in self._corrections:
            words = pattern.sub(replacement, words)
        return words

    def _verbalize_digits(self, digits: str, is_phone: bool = False) -> str:
        names = self._table.digits
        if is_phone and self._table.phone_digits:
            names = self._table.phone_digits
        if not names:
            return self._table.gap.join(map(self.verbalize_integer, digits))
        return self._table.gap.join(names[int(digit)] for digit in digits)

    def _get_decimal_point_word(self) -> str:
        if self._table.point:
            return self._table.point
        self._require_icu_rules()
        # Remove the two numbers from ICU's output for 7.5, such as "seven point five".
        point = self._format_with_icu(7.5).removeprefix(self._format_with_icu(7)).removesuffix(self._format_with_icu(5))
        return self.apply_corrections(point).strip()

    def _require_icu_rules(self) -> None:
        if self._library == "indic":  # ICU would fall back to English
            raise VerbalizationError

    def _format_with_icu(self, number: float, form: str = "") -> str:
        return _get_formatter(self._locale, form).format({"number": number})


@cache
def _get_formatter(locale: str, form: str) -> Any:
    from icu4py.messageformat import MessageFormat

    return MessageFormat(f"{{number, spellout,%spellout-{form or 'numbering'}}}", locale)


def parse_roman_numeral(numeral: str) -> int:
    values = [_ROMAN_VALUES[letter] for letter in numeral.upper()]
    total = 0
    for value, following in pairwise([*values, 0]):
        total += -value if value < following else value
    return total

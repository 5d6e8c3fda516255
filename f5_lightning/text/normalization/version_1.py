"""Number verbalization for `text.readings=1`.

Checkpoints were trained on exactly this output, including its errors, so it must never change.
"""

import re
from contextlib import suppress
from datetime import date
from decimal import Decimal
from functools import cache

MAX_DIGITS = 15  # a longer number is treated as a code and verbalized digit by digit
CURRENCIES = {"$": "USD", "€": "EUR", "£": "GBP", "₹": "INR", "₽": "RUB", "₩": "KRW", "₺": "TRY", "₴": "UAH"}
YEN_SIGN_CURRENCIES = {"ja": "JPY", "zh": "CNY"}
# CLDR returns the % sign instead of a word in these languages.
PERCENT_TEMPLATES = {"zh": "百分之{}", "ja": "{}パーセント", "ko": "{} 퍼센트"}
# In these languages unicode_rbnf's integers differ from ICU's beyond spelling: in Lithuanian, 100000 becomes 100.
EXCLUDED_LANGUAGES = ("bg", "ca", "ga", "lt")
_ANY_DIGIT = re.compile("[0-9]")


def expand_numbers(text: str, language: str) -> str:
    """`language` is a code such as en, pt-BR or zh. `text` is returned unchanged if CLDR has no rules for it."""
    verbalizer = _get_verbalizer(language) if _ANY_DIGIT.search(text) else None
    return verbalizer.pattern.sub(verbalizer.replace_match, text) if verbalizer else text


@cache
def _get_verbalizer(language: str) -> "_LegacyVerbalizer | None":
    from unicode_rbnf import RbnfEngine

    supported_codes = {
        code.lower(): code for code in RbnfEngine.get_supported_languages() if code not in EXCLUDED_LANGUAGES
    }
    code = language.lower().replace("-", "_")
    rules = supported_codes.get(code) or supported_codes.get(code.partition("_")[0])
    return _LegacyVerbalizer(code, rules) if rules else None


class _VerbalizationError(Exception):
    pass


class _LegacyVerbalizer:
    def __init__(self, code: str, rules: str) -> None:
        from babel import Locale, UnknownLocaleError, numbers
        from unicode_rbnf import RbnfEngine

        self.engine = RbnfEngine.for_language(rules)
        self.language = rules.partition("_")[0]
        try:
            self.locale = Locale.parse(code)
        except (UnknownLocaleError, ValueError):
            self.locale = Locale.parse(rules)
        self.word_separator = "" if self.language in ("zh", "ja", "yue") else " "
        self.decimal_separator = numbers.get_decimal_symbol(self.locale)
        self.currencies = CURRENCIES | (
            {"¥": YEN_SIGN_CURRENCIES[self.language]} if self.language in YEN_SIGN_CURRENCIES else {}
        )
        group = re.escape(re.sub(r"\s", " ", numbers.get_group_symbol(self.locale)))
        grouped = rf"[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}}"  # the second is Indian grouping
        signs = re.escape("".join(self.currencies))
        scales = "thousand|million|billion|trillion" if self.language == "en" else "(?!)"
        self.pattern = re.compile(
            rf"(?<![A-Za-z\d_])(?<!\d[.,:/])(?<![\s({signs}+-][.,])(?<!^[.,])"  # not the suffix of a longer token
            r"(?:(?P<date>\d{4}-\d\d-\d\d)"
            r"|(?P<code>\d+(?:-\d+){2,}|\d{3}-\d{4})|(?P<hour>[012]?\d):(?P<minute>[0-5]\d)"
            rf"|(?P<minus>(?<![^\s(])[-−])?(?:(?P<before>[{signs}]) ?)?(?P<whole>{grouped}|\d+)"
            rf"(?:{re.escape(self.decimal_separator)}(?P<fraction>\d+))?(?(before)(?P<scale> (?:{scales}))?)"
            rf"(?:(?P<ordinal>{'st|nd|rd|th' if self.language == 'en' else '(?!)'})| ?(?P<after>[%{signs}](?! ?\d)))?"
            r")(?![A-Za-z\d_]|[.,:/]\d)",
            re.ASCII,
        )

    def replace_match(self, match: re.Match[str]) -> str:
        try:
            return self._verbalize_match(match)
        except _VerbalizationError:
            return match[0]

    def _verbalize_match(self, match: re.Match[str]) -> str:
        if match["date"]:
            return self._verbalize_date(match["date"])
        if match["code"]:  # a telephone number, or a date in some order
            return match[0]
        if match["hour"]:
            return self._verbalize_time(int(match["hour"]), match["minute"])
        integer_part = re.sub(r"\D", "", match["whole"])
        fraction = match["fraction"]
        sign = match["before"] or match["after"]
        if len(integer_part) > MAX_DIGITS or (len(integer_part) > 1 and integer_part[0] == "0"):
            return re.sub("[0-9]+", lambda digits: self._verbalize_digits(digits[0]), match[0])
        if self.language == "zh" and len(match[0]) == 4 and match.string.startswith("年", match.end()):
            return self._verbalize_digits(integer_part)
        if match["ordinal"] and not fraction:
            return self._verbalize_number(int(integer_part), "spellout-ordinal")
        if self.language == "en" and match[0] == integer_part and 1100 <= int(integer_part) < 2100:
            return self._verbalize_number(int(integer_part), "spellout-numbering-year")
        words = self._verbalize_number(int(integer_part))
        if match["minus"]:
            words = self._verbalize_number(-1).replace(self._verbalize_number(1), words)
        if fraction:
            words = self.word_separator.join([words, self._get_decimal_point_word(), self._verbalize_digits(fraction)])
        amount = Decimal(1000 if match["scale"] else f"{integer_part}.{fraction or ''}")  # chooses the plural form
        return self._add_unit(words + (match["scale"] or ""), amount, sign) if sign else words

    def _add_unit(self, words: str, amount: Decimal, sign: str) -> str:
        from babel import numbers, units

        if sign != "%":
            return self.word_separator.join(
                [words, numbers.get_currency_name(self.currencies[sign], amount, self.locale)]
            )
        if self.language in PERCENT_TEMPLATES:
            return PERCENT_TEMPLATES[self.language].format(words)
        return re.sub(r"\d+", words, units.format_unit(amount, "concentr-percent", format="0", locale=self.locale))

    def _verbalize_date(self, iso_date: str) -> str:
        from babel import dates

        try:
            day = date.fromisoformat(iso_date)
        except ValueError:
            return iso_date
        ordinals = {"en": "spellout-ordinal", "de": "spellout-ordinal-r"}
        year = self._verbalize_number(day.year, "spellout-numbering-year" if self.language in ordinals else "")
        words = {
            "d": self._verbalize_number(day.day, ordinals.get(self.language, "")),
            "M": self._verbalize_number(day.month),
            "y": self._verbalize_digits(str(day.year)) if self.language == "zh" else year,
        }
        # The month's name is left to Babel. A dot after the day only marks it as an ordinal.
        fields = r"'[^']*'|M{3,}|(d)d?\.?|(M)M?|(y)+"

        def verbalize_field(field: re.Match[str]) -> str:
            if not field.lastindex:
                return field[0]
            letter = field[field.lastindex]
            literal = words[letter].replace("'", "’")
            return f"'{literal}'"

        pattern = re.sub(fields, verbalize_field, dates.get_date_format("long", self.locale).pattern)
        return re.sub(r"\s", " ", dates.format_date(day, pattern, self.locale))

    def _verbalize_time(self, hour: int, minute: str) -> str:
        if self.language == "en" and minute[0] == "0":
            minute_words = "o'clock" if minute == "00" else f"oh {self._verbalize_number(int(minute))}"
        else:
            minute_words = self._verbalize_digits(minute) if minute[0] == "0" else self._verbalize_number(int(minute))
        return f"{self._verbalize_number(hour)} {minute_words}"

    def _get_decimal_point_word(self) -> str:
        """Extract only the word: in some languages unicode_rbnf verbalizes the fractional digits incorrectly."""
        three = re.escape(self._verbalize_number(3))
        zero = re.escape(self._verbalize_number(0))
        five = re.escape(self._verbalize_number(5))
        for rules in ("", "spellout-cardinal-masculine"):
            words = self._verbalize_number(Decimal("3.5"), rules)
            match = re.fullmatch(rf"{three}{self.word_separator}(\S+){self.word_separator}(?:{five}|{zero})", words)
            if match:
                return match[1]
        raise _VerbalizationError

    def _verbalize_digits(self, digits: str) -> str:
        return self.word_separator.join(self._verbalize_number(int(digit)) for digit in digits)

    def _verbalize_number(self, number: int | Decimal, rules: str = "") -> str:
        from unicode_rbnf.engine import NoRuleForNumberError

        for name in (rules, "spellout-cardinal", "spellout-numbering", "spellout-cardinal-masculine"):
            if name in self.engine.rulesets:
                with suppress(NoRuleForNumberError):
                    return self.engine.format_number(number, ruleset_names=[name]).text
        raise _VerbalizationError

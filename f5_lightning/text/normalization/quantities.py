"""Verbalization of quantities: numbers with an optional sign, fraction, range, scale, and currency or unit."""

from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import NamedTuple

import regex
from babel import numbers

from f5_lightning.text.normalization.language import LanguageRules, Match, MatchContext, RewriteStep
from f5_lightning.text.normalization.language_table import ContextPattern
from f5_lightning.text.normalization.number_verbalizer import VerbalizationError
from f5_lightning.text.normalization.unit_names import UnitNames
from f5_lightning.text.patterns import build_alternation

# After a scale, a unit has the plural form of this amount.
PLURAL_AMOUNT = Decimal(1000)
MAX_AMOUNT_DIGITS = 15
UnitTemplateGetter = Callable[[Decimal], str]
"""Maps an amount to its unit's template in the matching plural form, such as "{} dollars"."""


class ParsedNumber(NamedTuple):
    integer_part: str
    decimal_digits: str = ""
    fraction: tuple[str, ...] = ()
    """The numerator and the denominator."""
    is_amount: bool = True
    """Whether the number is certainly a quantity, and so neither a year nor a code."""

    @property
    def amount(self) -> Decimal:
        """The value that selects the unit's plural form."""
        if self.fraction:
            return Decimal("2.5") if self.integer_part else Decimal(1)
        return Decimal(f"{self.integer_part[-MAX_AMOUNT_DIGITS:]}.{self.decimal_digits[:MAX_AMOUNT_DIGITS]}")


def build_quantity_step(language: LanguageRules) -> RewriteStep:
    verbalizer = _QuantityVerbalizer(language)
    return language.build_step(verbalizer.build_pattern(), verbalizer.verbalize_match)


class _QuantityVerbalizer:
    def __init__(self, language: LanguageRules) -> None:
        self._language = language
        self._table = language.table
        self._unit_names = UnitNames(language)
        self._million_suffix_regex = language.compile_pattern("<million>$")
        attributive = self._table.attributive
        self._is_attributive = language.compile_predicate(attributive) if attributive else lambda *_: False
        self._is_genitive = language.compile_predicate(ContextPattern(before=self._table.genitive_after))
        self._decimal_separator = "," if numbers.get_decimal_symbol(language.locale) == "," else "."
        self._number_regex = regex.compile(self._build_number_pattern(named=True))

    def build_pattern(self) -> str:
        """Return the pattern for one amount or a range from `first` to `last`. `verbalize_match` reads its groups."""
        table = self._table
        number = self._build_number_pattern(named=False)
        currency = build_alternation(self._unit_names.currency_signs)
        money_scale = rf"(?:{build_alternation(table.money_scales)})(?(before)|(?= ?(?:{currency})<end>))"
        scale = rf"(?:{build_alternation(table.scales)}|{money_scale})<end>(?!(?<=[A-Za-z])\d)"

        minus = r"(?P<minus><minus>)?"
        currency_before = rf"(?:<start>(?P<before>{currency}) ?(?P<minus>[-−])?)?"
        first = rf"<start>(?P<first>{number})(?: ?(?P<first_scale>{scale}))?(?: ?(?:{currency}|%|°[CF]?))?"
        dash = rf"(?P<dash>-| ?[–~〜～] ?)(?:(?:{currency}) ?)?(?P<last_minus>[-−](?<!--))?"
        last = rf"(?P<last>{number})(?: ?(?P<scale>{scale}))?"
        currency_code = rf"(?: (?P<code>{currency})(?<=[A-Z]{{3}})<end>)?"  # as in "$5 USD"
        currency_after = rf" ?(?P<after>{currency})<end>(?! ?\d)"
        unit_end = r"(?:(?<!\p{L})|<end>(?!['’]\p{L}|\d)(?:\.(?= \p{Ll}))?)"
        unit = rf" ?(?P<unit>{build_alternation(table.unit_signs)}){unit_end}"
        ending = rf"(?(before){currency_code}|(?:{currency_after}|{unit})?)"
        return f"{minus}{currency_before}(?:{first}{dash})?{last}{ending}"

    def _build_number_pattern(self, named: bool) -> str:
        group = "[.]" if self._decimal_separator == "," else ","
        grouped = [
            rf"[1-9]\d{{0,2}}(?:{group}\d{{3}}){{1,6}}",
            r"[1-9]\d{0,2}(?:[ '’]\d{3}){1,6}",
            r"[1-9]\d{0,2}(?:,\d{3}){2,6}|[1-9]\d{0,2}(?:\.\d{3}){2,6}",  # unambiguous in any locale
            r"[1-9]\d?(?:,\d\d){1,6},\d{3}",  # Indian digit grouping
        ]
        point = "[,.]" if self._decimal_separator == "," else "[.]"
        usual_denominator = r"(?=(?:[2-9]|10|16|32|64|100)(?!\d))"  # other numbers with a slash are seldom fractions
        fraction = rf"(?<!\d/)(?P<over>[1-9]\d?)(?:⁄|/{usual_denominator})(?P<under>[1-9]\d{{0,2}})(?![\d/])"
        mixed_fraction = rf"(?:(?P<whole>\d{{1,3}}) )?{fraction}"
        integer_part = rf"(?P<whole>(?:{'|'.join(grouped)})(?!\d)|\d++)"
        decimal = rf"{integer_part}(?:{point}(?P<decimals>\d++))?"
        without_zero = r"(?<![\w.)])\.(?P<decimals>\d++)"
        pattern = rf"(?<!\d)(?:{mixed_fraction}|{decimal}|{without_zero})"
        return pattern if named else regex.sub(r"\(\?P<\w+>", "(?:", pattern)

    def verbalize_match(self, match: Match) -> str:
        context = MatchContext.from_match(match)
        sign = match["code"] or match["before"] or match["after"]
        if sign:
            get_template = partial(self._unit_names.get_currency_template, sign)
        elif match["unit"]:
            get_template = partial(self._unit_names.get_unit_template, match["unit"])
        else:
            get_template = None
        try:
            return self._verbalize_quantity(match, get_template, sign, context)
        except VerbalizationError:
            if not get_template:
                raise
            parts = [
                match["before"],
                self._verbalize_quantity(match, None, None, context),
                match["after"],
                match["unit"],
            ]
            return " ".join(filter(None, parts))

    def _verbalize_quantity(
        self, match: Match, get_template: UnitTemplateGetter | None, currency: str | None, context: MatchContext
    ) -> str:
        verbalizer = self._language.verbalizer
        has_unit = bool(get_template or match["scale"])
        last = self._parse_number(match["last"], has_unit)
        if get_template and self._is_attributive("", context):
            get_template = partial(_get_singular_template, get_template)
        if get_template and self._is_genitive("", context):
            get_template = partial(_get_genitive_template, get_template)
        if currency and get_template and not (match["first"] or match["scale"]):
            words = self._verbalize_money(last, currency, get_template, context)
            return verbalizer.add_minus_word(words) if match["minus"] else words

        template = self._build_unit_template(get_template, last, match["scale"], context)
        unit_context = _add_unit_to_context(context, template)
        words = self._verbalize_with_scale(last, match["scale"], unit_context)
        if match["last_minus"]:
            words = verbalizer.add_minus_word(words)
        if not match["first"]:
            words = verbalizer.apply_corrections(template.format(words))
            return verbalizer.add_minus_word(words) if match["minus"] else words

        first = self._parse_number(match["first"], has_unit)
        start = self._verbalize_with_scale(first, match["first_scale"], unit_context)
        if match["minus"]:
            start = verbalizer.add_minus_word(start)
        is_range = match["dash"] != "-" or get_template or first.amount < last.amount or len(first.integer_part) == 4
        joined = self._table.range if is_range else "{}-{}"
        words = joined.format(start, words)
        return verbalizer.apply_corrections(template.format(words))

    def _build_unit_template(
        self, get_template: UnitTemplateGetter | None, number: ParsedNumber, scale: str | None, context: MatchContext
    ) -> str:
        if get_template is None:
            return "{}"
        template = get_template(PLURAL_AMOUNT if scale else number.amount)
        before, _, name = template.partition("{} ")
        if name and self._million_suffix_regex.search(self._verbalize_with_scale(number, scale, context)):
            return f"{before}{{}} {self._table.after_million.format(name)}"
        return template

    def _verbalize_money(
        self, number: ParsedNumber, currency: str, get_template: UnitTemplateGetter, context: MatchContext
    ) -> str:
        cents = ParsedNumber(number.decimal_digits.ljust(2, "0").lstrip("0") or "0")
        get_minor_template = partial(self._unit_names.get_minor_unit_template, currency)
        if cents.integer_part == "0" or len(number.decimal_digits) > 2 or get_minor_template(cents.amount) is None:
            return self._verbalize_with_unit(
                number._replace(decimal_digits=number.decimal_digits.rstrip("0")), get_template, context
            )
        named_cents = self._verbalize_with_unit(cents, lambda amount: get_minor_template(amount) or "{}", context)
        if not number.integer_part.strip("0"):
            return named_cents
        major_unit_words = self._verbalize_with_unit(ParsedNumber(number.integer_part), get_template, context)
        bare_cents = self._language.verbalizer.verbalize_integer(cents.integer_part)
        return self._table.money.format(whole=major_unit_words, cents=named_cents, bare=bare_cents)

    def _verbalize_with_unit(
        self, number: ParsedNumber, get_template: UnitTemplateGetter, context: MatchContext
    ) -> str:
        template = self._build_unit_template(get_template, number, None, context)
        words = self._verbalize_number(number, _add_unit_to_context(context, template))
        return self._language.verbalizer.apply_corrections(template.format(words))

    def _verbalize_with_scale(self, number: ParsedNumber, scale: str | None, context: MatchContext) -> str:
        if not scale:
            return self._verbalize_number(number, context)
        forms = self._table.scales.get(scale) or self._table.money_scales[scale]
        name = self._table.gap + self._unit_names.select_plural_form(forms, number.amount)
        return self._verbalize_number(number, MatchContext(context.before, name + context.after)) + name

    def _verbalize_number(self, number: ParsedNumber, context: MatchContext) -> str:
        verbalizer = self._language.verbalizer
        if number.fraction:
            words = self._verbalize_fraction(*number.fraction)
            return (
                self._table.mixed_fraction.format(verbalizer.verbalize_integer(number.integer_part), words)
                if number.integer_part
                else words
            )
        if not number.integer_part:  # as in ".5", which is verbalized without a leading zero
            return (
                verbalizer.verbalize_decimal("0", number.decimal_digits)
                .removeprefix(verbalizer.verbalize_integer("0"))
                .strip()
            )
        if number.decimal_digits:
            return verbalizer.verbalize_decimal(number.integer_part, number.decimal_digits)
        if number.integer_part.startswith("0") and len(number.integer_part) > 1:
            return verbalizer.verbalize_integer(number.integer_part, "digits")
        return self._language.verbalize_in_context(number.integer_part, context, number.is_amount)

    def _verbalize_fraction(self, numerator: str, denominator: str) -> str:
        for key in (f"{numerator}/{denominator}", f"*/{denominator}", f"{numerator}/*", "*/*"):
            if key in self._table.fractions:
                return self._language.render_template(self._table.fractions[key], numerator, denominator)
        raise VerbalizationError

    def _parse_number(self, text: str, has_unit: bool) -> ParsedNumber:
        parts = self._number_regex.fullmatch(text)
        assert parts
        integer_part = regex.sub(r"\D", "", parts["whole"] or "")
        fraction = (parts["over"], parts["under"]) if parts["over"] else ()
        is_grouped = integer_part != parts["whole"]
        return ParsedNumber(integer_part, parts["decimals"] or "", fraction, is_amount=has_unit or is_grouped)


def _add_unit_to_context(context: MatchContext, template: str) -> MatchContext:
    """Return `context` with the unit's name after the number, because the unit may determine the number's gender."""
    _, _, name = template.partition("{}")
    return MatchContext(context.before, name + context.after)


def _get_singular_template(get_template: UnitTemplateGetter, _: Decimal) -> str:
    return get_template(Decimal(1))


def _get_genitive_template(get_template: UnitTemplateGetter, amount: Decimal) -> str:
    """In Russian, the genitive singular is the form after 2, and the genitive plural the form after 1000."""
    is_singular = amount % 1 or (amount % 10 == 1 and amount % 100 != 11)
    return get_template(Decimal(2) if is_singular else PLURAL_AMOUNT)

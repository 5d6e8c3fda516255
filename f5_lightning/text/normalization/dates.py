"""Rewrites numeric dates in the locale's long format, which the language's rules then verbalize."""

from datetime import date
from functools import partial

import regex
from babel import dates

from f5_lightning.text.normalization.language import LanguageRules, Match, RewriteStep
from f5_lightning.text.normalization.number_verbalizer import VerbalizationError

_DATE = (
    r"(?<![\d./-])(?:(?P<year>[12]\d{3})(?P<mark>[-/.])(?P<first>\d\d?)(?P=mark)(?P<second>\d\d?)"
    r"|(?P<first>\d\d?)(?P<mark>[-/]|\. ?)(?P<second>\d\d?)(?P=mark)(?P<year>[12]\d{3})"
    r"|(?P<first>\d\d?)/(?P<second>\d\d?)/(?P<year>\d\d)"
    r"|(?P<first>\d\d)\.(?P<second>\d\d)\.(?P<year>\d\d))(?![-/.]?\d)"
)
TWO_DIGIT_YEAR_PIVOT = 50  # 50 is 2050, and 51 is 1951


def build_date_step(language: LanguageRules) -> RewriteStep:
    return language.build_step(_DATE, partial(_expand_date, language))


def _expand_date(language: LanguageRules, match: Match) -> str:
    year = int(match["year"])
    if year < 100:
        year += 2000 if year <= TWO_DIGIT_YEAR_PIVOT else 1900
    first = int(match["first"])
    second = int(match["second"])
    local_order = dates.get_date_format("short", language.locale).pattern
    is_month_first = local_order.index("M") < local_order.index("d") and "." not in match[0]
    is_year_first = match.start("year") == match.start()
    if is_year_first or (is_month_first and first <= 12) or second > 12:
        month = first
        day = second
    else:
        day = first
        month = second
    try:
        formatted = dates.format_date(date(year, month, day), "long", language.locale)
    except ValueError:
        raise VerbalizationError from None
    return regex.sub(r"\s", " ", formatted)

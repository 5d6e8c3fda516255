"""Compiles the patterns and renders the templates of a `LanguageTable`."""

from collections.abc import Callable
from typing import NamedTuple

import regex
from babel import Locale

from f5_lightning.text.normalization.language_table import ContextPattern, NumberLibrary, load_language_table
from f5_lightning.text.normalization.number_verbalizer import NumberVerbalizer, VerbalizationError, parse_roman_numeral
from f5_lightning.text.patterns import build_alternation

CONTEXT_CHARACTERS = 40
NOMINAL_FORMS = ("numbering-year", "digits")
_NAMED_PATTERN = regex.compile(r"(?<!\(\?P?)<([a-z_]+)>")
_FIELD = regex.compile(r"\{(\d)(?::([a-z0-9-]+))?\}")
_SPACED_LETTER = regex.compile(r"[\p{Latin}\p{Cyrillic}\p{Greek}\p{Devanagari}\d]")

type Match = regex.Match[str]
RewriteStep = Callable[[str], str]


class MatchContext(NamedTuple):
    """The text on each side of a match."""

    before: str
    after: str

    @classmethod
    def from_match(cls, match: Match) -> "MatchContext":
        start, end = match.span()
        before = match.string[max(0, start - CONTEXT_CHARACTERS) : start]
        after = match.string[end : end + CONTEXT_CHARACTERS]
        return cls(before, after)


class LanguageRules:
    def __init__(self, locale: Locale, library: NumberLibrary) -> None:
        self.locale = locale
        self.table = load_language_table(locale)
        self.verbalizer = NumberVerbalizer(locale, library, self.table)
        months = [name for names in locale.months.values() for name in names["wide"].values()]
        self._patterns = {"month": f"(?i:{build_alternation(set(months))})", **self.table.patterns}
        self._forms = [(self.compile_predicate(form), form.say) for form in self.table.forms]

    def compile_pattern(self, pattern: str) -> regex.Pattern[str]:
        """Each `<name>` in `pattern` expands to the table's pattern of that name."""
        while _NAMED_PATTERN.search(pattern):
            pattern = _NAMED_PATTERN.sub(lambda match: f"(?:{self._patterns[match[1]]})", pattern)
        return regex.compile(pattern)

    def compile_predicate(self, context: ContextPattern) -> Callable[[str, MatchContext], bool]:
        number = self.compile_pattern(context.number)
        before = self.compile_pattern(f"(?r)(?:{context.before})")  # matched backwards, from the end
        after = self.compile_pattern(context.after)

        def match_context(digits: str, surroundings: MatchContext) -> bool:
            return bool(
                number.fullmatch(digits) and after.match(surroundings.after) and before.match(surroundings.before)
            )

        return match_context

    def verbalize_in_context(self, digits: str, context: MatchContext, is_amount: bool) -> str:
        """Verbalize `digits` in the first form that matches `context`. `is_amount` excludes `NOMINAL_FORMS`."""
        for predicate, form in self._forms:
            if not (is_amount and form in NOMINAL_FORMS) and predicate(digits, context):
                return self.verbalizer.verbalize_integer(digits, form)
        return self.verbalizer.verbalize_integer(digits)

    def render_template(self, template: str, *groups: str | None) -> str:
        """`{1}` is a group as written, `{1:value}` its plain digits, and `{1:ordinal}` its words in that form."""

        def render_field(match: Match) -> str:
            number, form = match.groups()
            group_text = groups[int(number) - 1] or ""
            if not (form and group_text):
                return group_text
            digits = group_text if group_text.isdigit() else str(parse_roman_numeral(group_text))
            if form == "value":
                return digits.lstrip("0") or "0"
            return self.verbalizer.verbalize_integer(digits, form)

        return self.verbalizer.apply_corrections(_FIELD.sub(render_field, template))

    def build_step(self, pattern: str, verbalize: Callable[[Match], str]) -> RewriteStep:
        """Return a step that replaces each match with the result of `verbalize`, keeping adjacent words separated."""
        compiled = self.compile_pattern(pattern)

        def replace_match(match: Match) -> str:
            try:
                words = verbalize(match)
            except VerbalizationError:
                return match[0]
            context = MatchContext.from_match(match)
            return self._get_separator(context.before, words) + words + self._get_separator(words, context.after)

        return lambda text: compiled.sub(replace_match, text)

    def compile_rule(self, pattern: str, template: str) -> RewriteStep:
        return self.build_step(pattern, lambda match: self.render_template(template, *match.groups()))

    def _get_separator(self, left: str, right: str) -> str:
        return " " if _SPACED_LETTER.match(left[-1:]) and _SPACED_LETTER.match(right[:1]) else ""

"""Expansion of abbreviations and symbols."""

import regex

from f5_lightning.text.normalization.language import LanguageRules, Match, MatchContext, RewriteStep
from f5_lightning.text.patterns import build_alternation

_SENTENCE_BOUNDARY = regex.compile(r"[\"'”’»)]*(?:\s*$|\s+[\"'“‘«(]*\p{Lu})")


def build_abbreviation_step(language: LanguageRules) -> RewriteStep:
    table = language.table
    # An abbreviation such as "Mr." precedes another word, so its period never ends the sentence.
    leading = _generate_variants(table.abbreviations)
    words = leading | _generate_variants(table.final_abbreviations)

    def expand_abbreviation(match: Match) -> str:
        after = MatchContext.from_match(match).after
        ends_sentence = match[0].endswith(".") and match[0] not in leading and _SENTENCE_BOUNDARY.match(after)
        return words[match[0]] + ("." if ends_sentence else "")

    # The lookahead rejects most words before the alternation is tried.
    candidate = r"(?<![\w.'’-])(?=[\p{L}&]{1,6}[./]|\p{Lu}|vs)"
    return language.build_step(
        rf"{candidate}(?:{build_alternation(words)})(?:(?<=[./])|(?![\w'’]))", expand_abbreviation
    )


def build_symbol_step(language: LanguageRules) -> RewriteStep:
    symbols = language.table.symbols
    separator = language.table.gap

    def expand_symbols(match: Match) -> str:
        return separator.join(symbols[sign] for sign in match[0])

    return language.build_step(f"(?:{build_alternation(symbols)})+", expand_symbols)


def _generate_variants(abbreviations: dict[str, str]) -> dict[str, str]:
    """Return each abbreviation as given, without spaces, and capitalized. Titles also get an uppercase variant."""
    spellings = {}
    for abbreviation, words in abbreviations.items():
        for spelling in (abbreviation, abbreviation.replace(" ", "")):
            if len(spelling) > 2:
                spellings[spelling[0].upper() + spelling[1:]] = words[0].upper() + words[1:]
                if spelling.istitle() and spelling.endswith("."):
                    spellings[spelling.upper()] = words.upper()
            spellings[spelling] = words
    return spellings | abbreviations

"""Verbalization of identifiers: telephone numbers, version numbers, URLs and email addresses."""

from functools import partial

import regex

from f5_lightning.text.normalization.language import LanguageRules, Match, RewriteStep
from f5_lightning.text.normalization.number_verbalizer import VerbalizationError

_VERSION = r"(?<![\d.])(?!\d{1,3}(?:\.\d{3})+(?!\.?\d))\d{1,5}(?:\.\d{1,5}){2,5}(?!\d)"
_HOST = r"(?:[A-Za-z0-9-]{1,63}\.){1,6}"
_PATH = r"(?::\d{1,5})?(?:[/?#][!-;=?-~]{0,2000}(?<![.,;:!?'\")\]]))?"
_ADDRESS = (
    r"(?<![A-Za-z0-9@._+-])(?:"
    rf"(?:mailto:)?[A-Za-z0-9._+-]{{1,64}}@{_HOST}[A-Za-z]{{2,24}}"
    rf"|(?:https?://|www\.)[A-Za-z0-9.-]{{0,250}}[A-Za-z0-9]{_PATH}"
    rf"|{_HOST}<domain>(?![A-Za-z0-9]){_PATH})"
)
_ADDRESS_PREFILTER = regex.compile(r"\.[A-Za-z]{2}|://")


def build_phone_number_step(language: LanguageRules) -> RewriteStep:
    return language.build_step("<phone>", partial(_verbalize_phone_number, language))


def build_version_step(language: LanguageRules) -> RewriteStep:
    dot = language.table.address.get(".", ",")
    separator = language.table.gap
    return language.build_step(_VERSION, lambda match: match[0].replace(".", f"{separator}{dot}{separator}"))


def build_address_step(language: LanguageRules) -> RewriteStep:
    step = language.build_step(_ADDRESS, partial(_verbalize_address, language))
    return lambda text: step(text) if _ADDRESS_PREFILTER.search(text) else text


def _verbalize_phone_number(language: LanguageRules, match: Match) -> str:
    table = language.table

    def verbalize_group(digits: str) -> str:
        is_pair = table.phone_in_pairs and len(digits) == 2 and not digits.startswith("0")
        return language.verbalizer.verbalize_integer(digits, "" if is_pair else "phone")

    words = ", ".join(map(verbalize_group, regex.findall(r"\d+", match[0])))
    plus = table.symbols.get("+") if "+" in match[0] else None
    return f"{plus}{table.gap}{words}" if plus else words


def _verbalize_address(language: LanguageRules, match: Match) -> str:
    """The URL's scheme and query are omitted."""
    names = language.table.address
    if not names:
        raise VerbalizationError
    address = regex.sub(r"^(?:https?://|mailto:)|[?#].*", "", match[0]).rstrip("/")
    address = regex.sub(r"^www\b", "w w w", address)
    address = regex.sub(
        r"\d{3,}", lambda digits: f" {language.verbalizer.verbalize_integer(digits[0], 'digits')} ", address
    )
    address = regex.sub(r"[^\w ]|_", lambda mark: f" {names.get(mark[0], '')} ", address)
    return " ".join(address.split())

"""The built-in cleaners: functions from text to text."""

import re
import unicodedata
from collections.abc import Callable
from functools import cache
from typing import Any

from f5_lightning.errors import import_extra
from f5_lightning.text.tacotron import tacotron

_NON_ASCII_SPACES = re.compile("[\u00a0\u1680\u2000-\u200a\u202f\u205f\u3000]")
# Soft hyphen, zero-width space, word joiner and byte order mark. ZWJ and ZWNJ affect spelling, so they are kept.
_INVISIBLE_CHARACTERS = re.compile("[\u00ad\u200b\u2060\ufeff]")
_WHITESPACE = re.compile(r"\s{2,}|[^\S ]")


def standardize_unicode(text: str) -> str:
    """Apply NFC, replace non-ASCII spaces with U+0020, and remove invisible formatting characters."""
    if text.isascii():
        return text
    text = _INVISIBLE_CHARACTERS.sub("", text)
    text = _NON_ASCII_SPACES.sub(" ", text)
    return nfc_normalize(text)


def collapse_whitespace(text: str) -> str:
    # Fast path: this check is much cheaper than the regex, and most transcripts pass it.
    if text.isprintable() and "  " not in text:
        return text
    return _WHITESPACE.sub(" ", text)


def strip_text(text: str) -> str:
    return text.strip()


def lower(text: str) -> str:
    return text.lower()


def nfc_normalize(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def jaconv(text: str) -> str:
    from jaconv import normalize

    return normalize(text)


def whisper_basic(text: str) -> str:
    return _load_whisper_normalizer("basic", "BasicTextNormalizer")(text)


def whisper_en(text: str) -> str:
    return _load_whisper_normalizer("english", "EnglishTextNormalizer", compat="whisper")(text)


@cache
def _load_whisper_normalizer(module_name: str, class_name: str, **options: str) -> Any:
    module = import_extra(f"whisper_normalizer.{module_name}", "whisper-cleaners")
    return getattr(module, class_name)(**options)


# The keys are config values, and checkpoints store them.
CLEANERS: dict[str, Callable[[str], str]] = {
    "collapse_whitespace": collapse_whitespace,
    "strip_text": strip_text,
    "lower": lower,
    "nfc_normalize": nfc_normalize,
    "tacotron": tacotron,
    "jaconv": jaconv,
    "whisper_basic": whisper_basic,
    "whisper_en": whisper_en,
}

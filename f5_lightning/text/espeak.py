"""IPA from espeak-ng, through phonemizer. Both are GPL, so they are an extra."""

import logging
import threading
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

from tqdm import tqdm

from f5_lightning.errors import InputError, format_suggestion, import_extra

PREFIX = "espeak_ng"
WORDS_PER_BATCH = 1000
# ESPnet's names, and the language codes that espeak spells differently.
LANGUAGE_NAMES = {
    "arabic": "ar",
    "german": "de",
    "french": "fr-fr",
    "spanish": "es",
    "russian": "ru",
    "greek": "el",
    "finnish": "fi",
    "hungarian": "hu",
    "dutch": "nl",
    "hindi": "hi",
    "italian": "it",
    "ukrainian": "uk",
    "polish": "pl",
    "english-us-vits": "en-us",
    "en": "en-us",
    "fr": "fr-fr",
    "no": "nb",
    "zh": "cmn",
}
# Carrier phrases for testing a word in context. A consonant follows each placeholder,
# so that liaison with the next word does not change the pronunciation of a name.
ENGLISH_CARRIER_PHRASES = ("we have {} books", "we want to {} books", "see the {} books", "give them {} book")
_LOCK = threading.Lock()  # espeak keeps its state in globals


def is_espeak(g2p: Any) -> bool:
    return isinstance(g2p, str) and (g2p == PREFIX or g2p.startswith(f"{PREFIX}_"))


def resolve_language_name(g2p: str, language: str | None) -> str:
    """`espeak_ng_de` specifies its language; plain `espeak_ng` uses `language`."""
    name = g2p.removeprefix(PREFIX).lstrip("_") or language
    if not name:
        raise InputError("espeak_ng needs a language. Set text.language, or give the manifest a language column.")
    name = name.lower().replace("_", "-")
    return LANGUAGE_NAMES.get(name, name)


def phonemize_words(words: Sequence[str], language: str, stress: bool) -> dict[str, str]:
    """Return each word's IPA in isolation. A word for which espeak returns no IPA maps to itself."""
    entries: dict[str, str] = {}
    starts: Iterable[int] = range(0, len(words), WORDS_PER_BATCH)
    if len(words) > WORDS_PER_BATCH:
        starts = tqdm(starts, f"Phonemes ({language})", unit="word", unit_scale=WORDS_PER_BATCH, delay=1, disable=None)
    for start in starts:
        batch = words[start : start + WORDS_PER_BATCH]
        transcriptions = phonemize_clauses(batch, language, stress)
        entries |= {word: ipa or word for word, ipa in zip(batch, transcriptions, strict=True)}
    return entries


def phonemize_clauses(clauses: Sequence[str], language: str, stress: bool) -> list[str]:
    with _LOCK:
        transcriptions = _load_backend(language, stress).phonemize(list(clauses), strip=True)
    return [" ".join(ipa.split()) for ipa in transcriptions]


def find_context_dependent_words(words: Sequence[str], language: str, stress: bool) -> set[str]:
    """Return the English function words and homographs in `words`: those whose IPA changes in a carrier phrase."""
    if not language.startswith("en"):
        return set()
    isolated_ipa = phonemize_words(words, language, stress)
    context_dependent = set()
    for carrier_phrase in ENGLISH_CARRIER_PHRASES:
        transcriptions = phonemize_clauses([carrier_phrase.format(word) for word in words], language, stress)
        context_dependent |= {
            word for word, ipa in zip(words, transcriptions, strict=True) if f" {isolated_ipa[word]} " not in ipa
        }
    return context_dependent


@cache
def _load_backend(language: str, stress: bool) -> Any:
    loader = import_extra("espeakng_loader", "espeak")
    backends = import_extra("phonemizer.backend", "espeak")
    # The wheel's library rather than the system's, so that every machine gives the same phonemes.
    wrapper = import_extra("phonemizer.backend.espeak.wrapper", "espeak").EspeakWrapper
    wrapper.set_library(loader.get_library_path())
    wrapper.set_data_path(loader.get_data_path())
    supported = sorted(backends.EspeakBackend.supported_languages())
    primary = language.partition("-")[0]
    name = language if language in supported else LANGUAGE_NAMES.get(primary, primary)
    if name not in supported:
        raise InputError(
            f"espeak has no language '{language}'.{format_suggestion(language, supported)} "
            f"Known: {', '.join(supported)}."
        )
    # Suppress phonemizer's warning for every clause in which espeak merges two words.
    error_logger = logging.Logger("phonemizer", logging.ERROR)
    return backends.EspeakBackend(name, with_stress=stress, language_switch="remove-flags", logger=error_logger)

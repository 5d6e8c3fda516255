"""Language identification, for a model that was trained without a language label."""

import logging
from functools import cache, lru_cache
from typing import Any

from f5_lightning.text.normalization.text_verbalizer import can_verbalize

SAMPLE_CHARACTERS = 4000
MIN_PROBABILITY = 0.7
log = logging.getLogger(__name__)


def identify_language(text: str) -> str | None:
    """Return the language code, or None if it is below `MIN_PROBABILITY` or the language has no verbalizer."""
    start = max(0, (len(text) - SAMPLE_CHARACTERS) // 2)  # a book's first pages are not typical
    return _classify_sample(text[start : start + SAMPLE_CHARACTERS])


@lru_cache(16)
def _classify_sample(sample: str) -> str | None:
    language, probability = _load_identifier().classify(sample.encode(errors="replace").decode())
    if probability < MIN_PROBABILITY or not can_verbalize(language):
        return None
    _log_language(language)
    return language


@cache
def _log_language(language: str) -> None:
    log.info("The model has no language setting, so numbers are read as '%s'. --language overrides that.", language)


@cache
def _load_identifier() -> Any:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)

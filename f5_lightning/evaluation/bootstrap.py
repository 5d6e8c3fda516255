"""Aggregates utterance scores into metrics and paired differences, with 95% confidence intervals."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import NonNegativeInt

from f5_lightning.settings import Settings

RESAMPLE_COUNT = 2000


class UtteranceScores(Settings):
    name: str = ""
    audio: str | None = None
    language: str
    heard: str | None = None
    """None if the audio is missing or cannot be read. Every word then counts as an error."""
    word_errors: NonNegativeInt
    words: NonNegativeInt
    character_errors: NonNegativeInt
    characters: NonNegativeInt
    similarity: float | None = None
    voice_match: bool | None = None
    """Whether the most similar of all prompts belongs to the target speaker."""
    mos: float | None = None

    @property
    def wer(self) -> float:
        return self.word_errors / max(self.words, 1)


class Estimate(Settings):
    value: float
    low: float
    high: float


class Metric(NamedTuple):
    """A ratio of two sums over utterances. `get_ratio_terms` returns one utterance's numerator and denominator."""

    title: str
    get_ratio_terms: Callable[[UtteranceScores], tuple[float | None, float]]
    lower_is_better: bool


METRICS = {
    "wer": Metric("WER", lambda row: (row.word_errors, row.words), lower_is_better=True),
    "mean_wer": Metric("Mean WER", lambda row: (row.wer, 1), lower_is_better=True),
    "cer": Metric("CER", lambda row: (row.character_errors, row.characters), lower_is_better=True),
    "similarity": Metric("Similarity", lambda row: (row.similarity, 1), lower_is_better=False),
    "voice_match": Metric("Voice match", lambda row: (row.voice_match, 1), lower_is_better=False),
    "mos": Metric("MOS", lambda row: (row.mos, 1), lower_is_better=False),
}


def estimate_metrics(rows: Sequence[UtteranceScores]) -> dict[str, Estimate]:
    """Estimate each metric for which `rows` have scores, with an interval from a bootstrap over utterances."""
    estimates = {}
    for name, metric in METRICS.items():
        terms = _collect_ratio_terms(rows, metric)
        terms = terms[~np.isnan(terms[:, 0])]
        if len(terms):
            estimates[name] = _build_estimate(_resample_ratios(terms))
    return estimates


def estimate_paired_differences(
    rows: Sequence[UtteranceScores], baseline: Sequence[UtteranceScores]
) -> dict[str, Estimate]:
    """Estimate the metrics of `rows` minus those of `baseline`, which has the same utterances in the same order.

    Both use the same resamples, so per-text difficulty cancels out, which narrows the interval.
    """
    estimates = {}
    for name, metric in METRICS.items():
        system_terms = _collect_ratio_terms(rows, metric)
        baseline_terms = _collect_ratio_terms(baseline, metric)
        in_both = ~np.isnan(system_terms[:, 0] + baseline_terms[:, 0])
        if in_both.any():
            estimates[name] = _build_estimate(
                _resample_ratios(system_terms[in_both]) - _resample_ratios(baseline_terms[in_both])
            )
    return estimates


def _collect_ratio_terms(rows: Sequence[UtteranceScores], metric: Metric) -> NDArray[np.float64]:
    """[utterances, 2], with NaN for a score that is missing."""
    return np.array([metric.get_ratio_terms(row) for row in rows], np.float64).reshape(-1, 2)


def _resample_ratios(terms: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the observed ratio, then those of the resamples. Resampling depends only on the utterance count."""
    random = np.random.default_rng(0)
    count = len(terms)
    sums = np.empty((1 + RESAMPLE_COUNT, 2))
    sums[0] = terms.sum(axis=0)
    for resample in range(1, 1 + RESAMPLE_COUNT):
        sample_counts = np.bincount(random.integers(count, size=count), minlength=count)
        sums[resample] = sample_counts @ terms
    return sums[:, 0] / np.maximum(sums[:, 1], 1)


def _build_estimate(ratios: NDArray[np.float64]) -> Estimate:
    low, high = np.quantile(ratios[1:], [0.025, 0.975])
    return Estimate(value=float(ratios[0]), low=float(low), high=float(high))

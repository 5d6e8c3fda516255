"""Energy-based voice activity detection and segmentation."""

import numpy as np
from numpy.typing import NDArray

from f5_lightning.audio.io import Waveform

STEP_SECONDS = 0.01
BELOW_SPEECH_DB = 35
ABOVE_FLOOR_DB = 8
MIN_CONTRAST_DB = 15
SILENCE_DB = -80
MARGIN_STEPS = 15
LONG_PAUSE_STEPS = 150
MIN_PAUSE_STEPS = 8
KEPT_MARGIN_STEPS = 20
CLICK_STEPS = 5
StepIndices = NDArray[np.intp]


def get_step_samples(sample_rate: int) -> int:
    return round(STEP_SECONDS * sample_rate)


def compute_levels(waveform: Waveform, sample_rate: int) -> NDArray[np.float32]:
    """Return the level of each step in dB."""
    size = get_step_samples(sample_rate)
    steps = waveform[: len(waveform) // size * size].reshape(-1, size)
    return 10 * np.log10(np.einsum("ij,ij->i", steps, steps) / size + 1e-12)


def is_speech(decibels: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Mask the steps near the speech level and, if the contrast is sufficient, above the noise floor."""
    audible = decibels > SILENCE_DB
    if not audible.any():
        return audible
    noise_floor = float(np.quantile(decibels, 0.05))
    speech_level = float(np.quantile(decibels[audible], 0.95))
    noise_threshold = min(noise_floor + ABOVE_FLOOR_DB, speech_level - MIN_CONTRAST_DB)
    return decibels > max(SILENCE_DB, speech_level - BELOW_SPEECH_DB, noise_threshold)


def find_speech_bounds(waveform: Waveform, sample_rate: int) -> tuple[int, int]:
    """Return the start (inclusive) and end (exclusive) sample indices of the speech."""
    speech_steps = np.flatnonzero(is_speech(compute_levels(waveform, sample_rate)))
    if not len(speech_steps):
        return 0, 0
    size = get_step_samples(sample_rate)
    return int(speech_steps[0]) * size, (int(speech_steps[-1]) + 1) * size


def trim_long_pauses(waveform: Waveform, sample_rate: int) -> Waveform:
    """Shorten each silence, including isolated clicks, to the length of a pause between sentences."""
    size = get_step_samples(sample_rate)
    keep_mask = np.zeros(len(waveform), bool)
    for segment in _find_speech_segments(compute_levels(waveform, sample_rate), 2 * KEPT_MARGIN_STEPS):
        if len(segment) > CLICK_STEPS:
            start = max(0, segment[0] - KEPT_MARGIN_STEPS)
            stop = segment[-1] + 1 + KEPT_MARGIN_STEPS
            keep_mask[start * size : stop * size] = True
    return waveform[keep_mask] if keep_mask.any() else waveform


def split_at_pauses(
    waveform: Waveform, sample_rate: int, min_seconds: float, max_seconds: float
) -> list[tuple[int, int]]:
    """Return the start and end samples of segments that cover all speech and last at most `max_seconds`.

    Each ends at the longest pause in range, or else at the step with the lowest level. Only speech isolated between
    long pauses produces a segment shorter than `min_seconds`.
    """
    decibels = compute_levels(waveform, sample_rate)
    size = get_step_samples(sample_rate)
    min_steps = int(min_seconds * sample_rate / size)
    max_steps = int(max_seconds * sample_rate / size)
    spans = []
    for segment in _find_speech_segments(decibels, LONG_PAUSE_STEPS):
        start = max(0, segment[0] - MARGIN_STEPS)
        stop = min(len(decibels), segment[-1] + 1 + MARGIN_STEPS)
        while stop - start > max_steps:
            earliest = start + max(1, min_steps)
            latest = max(earliest, min(start + max_steps, stop - min_steps))
            end, next_start = _find_split_point(segment, decibels, earliest, latest)
            spans.append((start, end))
            start = next_start
        spans.append((start, stop))
    return [(int(start) * size, int(end) * size) for start, end in spans]


def _find_speech_segments(decibels: NDArray[np.float32], max_gap_steps: int) -> list[StepIndices]:
    """Return the indices of the speech steps, split wherever two are more than `max_gap_steps` apart."""
    speech_steps = np.flatnonzero(is_speech(decibels))
    if not len(speech_steps):
        return []
    return np.split(speech_steps, np.flatnonzero(np.diff(speech_steps) > max_gap_steps) + 1)


def _find_split_point(
    segment: StepIndices, decibels: NDArray[np.float32], earliest: int, latest: int
) -> tuple[int, int]:
    """Return the end step of one segment and the start step of the next."""
    first, last = segment[:-1].searchsorted([earliest, latest - MARGIN_STEPS])
    speech_steps = segment[first : last + 1]
    pauses = np.diff(speech_steps) - 1
    if pauses.max(initial=0) < MIN_PAUSE_STEPS:
        min_level_step = latest - int(decibels[earliest : latest + 1][::-1].argmin())
        return min_level_step, min_level_step
    pause_index = int(pauses.argmax())
    margin = min(MARGIN_STEPS, pauses[pause_index] // 2)
    return speech_steps[pause_index] + 1 + margin, speech_steps[pause_index + 1] - margin

"""Sample-level operations: validation, downmixing, peak limiting and fades. The ONNX runner needs it without torch."""

import numpy as np
from numpy.typing import NDArray

from f5_lightning.errors import InputError

Channels = NDArray[np.float32]  # [channels, S]
MAX_PEAK = 16.0  # floats may overshoot full scale, but not by 24 dB
INTEGER_SCALE = 32768.0
INTEGER_PEAKS = (256.0, 2 * INTEGER_SCALE)
MIN_OFFSET = 0.01
MIN_VARIATION = 3e-4
INVERTED_CORRELATION = -0.5
FADE_SECONDS = 0.005


def validate_samples(samples: Channels, name: str) -> Channels:
    """Return `samples` with full scale at 1, or raise `InputError` with a message that starts with `name`."""
    peak = float(max(samples.max(initial=0), -samples.min(initial=0)))
    if not np.isfinite(peak):
        raise InputError(f"{name} holds samples that are not numbers")
    if peak > MAX_PEAK:
        are_integers = bool((samples == samples.round()).all())
        if peak > INTEGER_PEAKS[1] or (peak < INTEGER_PEAKS[0] and not are_integers):
            raise InputError(f"{name} has samples of up to {peak:.0f}, where full scale is 1. Scale it down")
        samples = samples / np.float32(INTEGER_SCALE)
    offset = float(np.abs(samples.mean(axis=1)).max()) if samples.size else 0.0
    if offset > MIN_OFFSET and samples.std(axis=1).max() < MIN_VARIATION:
        raise InputError(f"{name} holds no sound, only a constant value of {offset:.2f}")
    return samples


def downmix_channels(samples: Channels) -> NDArray[np.float32]:
    """Return the mean of the channels, after correcting inverted polarity and removing a large DC offset."""
    if len(samples) == 1:
        mixed = samples[0]
    else:
        signs = detect_polarities(samples)
        mixed = (samples * signs[:, None] if signs.min() < 0 else samples).mean(axis=0, dtype=np.float32)
    offset = mixed.mean() if len(mixed) else 0.0
    return mixed - offset if abs(offset) > MIN_OFFSET else mixed


def detect_polarities(samples: Channels) -> NDArray[np.float32]:
    """Return -1 for each channel that is anticorrelated with the loudest channel, and 1 for the others."""
    means = samples.mean(axis=1)
    covariances = samples @ samples.T / samples.shape[1] - np.outer(means, means)
    deviations = np.sqrt(covariances.diagonal().clip(min=0))
    loudest = deviations.argmax()
    is_inverted = covariances[loudest] < INVERTED_CORRELATION * deviations[loudest] * deviations
    return np.where(is_inverted, np.float32(-1), np.float32(1))


def apply_fades(waveform: NDArray[np.float32], sample_rate: int) -> NDArray[np.float32]:
    """Fade both ends of `waveform`, so that concatenation causes no clicks."""
    positions = np.arange(1, len(waveform) + 1, dtype=np.float32)
    edge_distances = np.minimum(positions, positions[::-1])
    return waveform * np.minimum(1, edge_distances / (FADE_SECONDS * sample_rate))


def apply_peak_limit_and_fades(waveform: NDArray[np.float32], sample_rate: int) -> NDArray[np.float32]:
    """Scale `waveform` down if its peak exceeds full scale, and fade both ends."""
    return apply_fades(waveform / np.abs(waveform).max(initial=1.0), sample_rate)

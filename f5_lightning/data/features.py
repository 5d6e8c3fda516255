"""Computes a clip's log-mel and measurements. The mel store and the data loader share this code path."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from f5_lightning.audio.io import compute_rms, decode_audio
from f5_lightning.audio.mel import LogMel

MAX_CLIP_SECONDS = 700.0  # a little more than the longest mel that a model takes
FULL_SCALE = 0.999


class Features(NamedTuple):
    mel: NDArray[np.float16]  # [T, M]
    seconds: float
    loudness: float
    clipped_share: float
    missing_seconds: float


def compute_features(audio: str, transform: LogMel) -> Features:
    recording = decode_audio(audio, MAX_CLIP_SECONDS)
    waveform = recording.to_mono(transform.settings.fs)
    at_limit = np.abs(recording.samples) >= FULL_SCALE  # an isolated full-scale sample is only a normalized peak
    clipped = np.count_nonzero(at_limit[:, 1:] & at_limit[:, :-1]) / at_limit.size
    mel = transform.transform_waveform(torch.from_numpy(waveform)).half().numpy()
    seconds = recording.samples.shape[1] / recording.sample_rate
    return Features(mel, seconds, compute_rms(waveform), clipped, recording.missing_seconds)

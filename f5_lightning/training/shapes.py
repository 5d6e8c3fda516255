"""Padding of GPU batches to a small set of shapes, because GPU libraries plan their kernels for each new shape."""

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from f5_lightning.data.dataset import Batch

FRAME_STEPS_PER_OCTAVE = 8
MIN_FRAME_STEP = 16
# Tokens are much cheaper than frames, so they use coarser padding.
TOKEN_STEPS_PER_OCTAVE = 2
MIN_TOKEN_STEP = 32


def round_frame_counts(frame_counts: NDArray[np.int32], batch_frames: int) -> NDArray[np.int32]:
    """Clips of 1 to 30 seconds get 37 lengths in all, which adds about 4% to their frames."""
    rounded = _round_up_counts(frame_counts, FRAME_STEPS_PER_OCTAVE, MIN_FRAME_STEP)
    return np.minimum(rounded, batch_frames)


def pad_to_bucket_shape(lengths: NDArray[np.int32], batch: Batch) -> Batch:
    """Pad `batch` to the maximum of its clips' `lengths`, the result of `round_frame_counts` for the dataset."""
    if not batch.plan.indices:
        return batch
    frames = int(lengths[batch.plan.indices].max())
    tokens = int(_round_up_counts(np.array(batch.token_counts), TOKEN_STEPS_PER_OCTAVE, MIN_TOKEN_STEP).max())
    utterances = batch.utterances
    utterances = utterances._replace(
        mel=_resize_sequence(utterances.mel, frames),
        ids=_resize_sequence(utterances.ids, tokens),
        durations=None if utterances.durations is None else _resize_sequence(utterances.durations, tokens),
    )
    units = None if batch.units is None else _resize_sequence(batch.units, frames)
    return batch._replace(utterances=utterances, units=units)


def _round_up_counts(counts: NDArray[np.int32], steps_per_octave: int, min_step: int) -> NDArray[np.int32]:
    octave_starts = 1 << np.log2(counts).astype(np.int32)
    steps = np.maximum(octave_starts // steps_per_octave, min_step)
    return (counts + -counts % steps).astype(np.int32)


def _resize_sequence(values: Tensor, length: int) -> Tensor:
    """Pad or truncate `values` to [B, `length`, ...]. Only padding is ever truncated."""
    trailing_padding = (0, 0) * (values.ndim - 2)
    return functional.pad(values, (*trailing_padding, 0, length - values.shape[1]))

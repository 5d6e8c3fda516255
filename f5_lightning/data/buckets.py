"""Batches of clips of similar length, within a budget of padded frames."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_PADDING = 0.03
BUCKET_RATIO = 1.02
# The maximum relative length difference within a batch. The last value keeps every clip's padding under MAX_PADDING.
LENGTH_TOLERANCES = (1.0, 0.3, 0.2, 0.15, 0.1, 0.07, 0.05, 0.03, 0.0)
Indices = NDArray[np.int32]


class Epoch(Sequence[Indices]):
    def __init__(self, ordered: Indices, boundaries: NDArray[np.int64], batch_order: NDArray[np.int64]) -> None:
        self._ordered_indices = ordered
        self._boundaries = boundaries
        self._batch_order = batch_order

    def __len__(self) -> int:
        return len(self._batch_order)

    def __getitem__(self, index: Any) -> Any:
        batch = self._batch_order[index]
        return self._ordered_indices[self._boundaries[batch] : self._boundaries[batch + 1]]


class Buckets:
    """Every epoch has the same batch count and batch sizes; only the batch composition and order vary.

    The batch at any position is therefore determined by the seed, without replaying earlier epochs. An epoch makes
    `passes[g]` passes over the clips whose entry in `groups` is g.
    """

    def __init__(
        self,
        frame_counts: NDArray[Any],
        batch_frames: int,
        groups: NDArray[Any] | int = 0,
        passes: Sequence[float] = (1,),
    ) -> None:
        if frame_counts.max() > batch_frames:
            raise ValueError(f"a clip of {frame_counts.max()} frames does not fit a batch of {batch_frames}")
        self.frame_counts = frame_counts
        # Clips in a bucket are interchangeable, so each counts as the bucket's maximum length. Bucket 0 is the longest.
        max_lengths, bucket_by_length = build_bucket_table(frame_counts)
        # A cell contains the clips of one bucket and one group.
        cell_count = len(max_lengths) * len(passes)
        cell_type = np.min_scalar_type(cell_count)
        first_cell_by_length = (bucket_by_length * len(passes)).astype(cell_type)
        cells = first_cell_by_length[frame_counts] + np.asarray(groups, cell_type)
        sizes = np.bincount(cells, minlength=cell_count)
        by_cell = cells.argsort(kind="stable").astype(np.int32)
        self._cell_indices = np.split(by_cell, sizes.cumsum()[:-1])
        self._sample_counts = _compute_sample_counts(sizes.reshape(-1, len(passes)), passes)

        ends = self._sample_counts.sum(axis=1).cumsum()
        unpadded_frames = 0.0
        for clip_indices, count in zip(self._cell_indices, self._sample_counts.flat, strict=True):
            if count:
                unpadded_frames += frame_counts[clip_indices].mean() * count
        # Use the largest tolerance that meets MAX_PADDING. Only corpora with sparse lengths need underfilled batches.
        for tolerance in LENGTH_TOLERANCES:
            self._boundaries = _compute_batch_boundaries(max_lengths, ends, batch_frames, tolerance)
            longest = max_lengths[ends.searchsorted(self._boundaries[:-1], side="right")]
            batch_sizes = np.diff(self._boundaries)
            padded = longest * batch_sizes
            if 1 - unpadded_frames / padded.sum() < MAX_PADDING:
                break
        # Attention cost grows with length, so the first of the nearly full batches needs the most memory.
        largest_index = int(np.argmax(padded >= 0.95 * padded.max()))
        self._largest_shape = (int(longest[largest_index]), int(batch_sizes[largest_index]))

    def __len__(self) -> int:
        return len(self._boundaries) - 1

    def build_epoch(self, seed: int, epoch: int) -> Epoch:
        """Return the batches of clip indices for `epoch`."""
        rng = np.random.default_rng([seed, epoch])
        ordered = np.empty(self._boundaries[-1], np.int32)
        position = 0
        for bucket, counts in enumerate(self._sample_counts):
            start = position
            for cell, count in enumerate(counts.tolist(), start=bucket * len(counts)):
                clip_indices = self._cell_indices[cell]
                if count != len(clip_indices):  # epochs cycle through one permutation, for uniform sampling
                    cyclic_indices = np.arange(epoch * count, (epoch + 1) * count) % len(clip_indices)
                    clip_indices = np.random.default_rng(cell).permutation(clip_indices)[cyclic_indices]
                ordered[position : position + count] = clip_indices
                position += count
            rng.shuffle(ordered[start:position])
        return Epoch(ordered, self._boundaries, rng.permutation(len(self)))

    def get_largest_batch(self) -> Indices:
        """Return a batch with the peak memory requirement."""
        frames, size = self._largest_shape
        return np.resize(np.flatnonzero(self.frame_counts == frames), size).astype(np.int32)


def build_bucket_table(frame_counts: NDArray[Any]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return each bucket's maximum length, and a lookup table from frame count to bucket index."""
    lengths = np.flatnonzero(np.bincount(frame_counts))[::-1]
    levels = np.log(lengths) // np.log(BUCKET_RATIO)
    _, first_indices, buckets = np.unique(-levels, return_index=True, return_inverse=True)
    bucket_by_length = np.zeros(lengths[0] + 1, np.int64)
    bucket_by_length[lengths] = buckets
    return lengths[first_indices], bucket_by_length


def _compute_sample_counts(sizes: NDArray[np.int64], passes: Sequence[float]) -> NDArray[np.int64]:
    """Return the number of clips sampled from each cell per epoch. `sizes` is [buckets, groups]."""
    # Rounding the cumulative sum preserves each group's total.
    cumulative_counts = (sizes * passes).cumsum(axis=0).round()
    sample_counts = np.diff(cumulative_counts, axis=0, prepend=0)
    return np.maximum(sample_counts, sizes > 0).astype(np.int64)  # sample every non-empty cell at least once


def _compute_batch_boundaries(
    max_lengths: NDArray[Any], ends: NDArray[Any], batch_frames: int, tolerance: float
) -> NDArray[np.int64]:
    """Return each batch's start offset, then the last batch's end, in a clip sequence whose buckets end at `ends`."""
    boundaries = []
    start = 0
    for longest, end in zip(max_lengths.tolist(), ends.tolist(), strict=True):
        if start < end:
            batch_size = batch_frames // longest
            boundaries.append(np.arange(start, end, batch_size))
            tolerance_end = ends[np.count_nonzero(max_lengths >= longest * (1 - tolerance)) - 1]
            start = int(min(boundaries[-1][-1] + batch_size, tolerance_end))
    return np.concatenate([*boundaries, ends[-1:]])


class RepeatedBatches(Buckets):
    """For overfitting: repeats the first `amount` batches of `source_buckets`. An int is a count, a float a ratio."""

    def __init__(self, source_buckets: Buckets, amount: int | float, seed: int) -> None:
        count = min(amount, len(source_buckets)) if isinstance(amount, int) else math.ceil(amount * len(source_buckets))
        epoch = source_buckets.build_epoch(seed, 0)
        batches = [epoch[index] for index in range(count)]
        boundaries = np.cumsum([0, *map(len, batches)])
        self._epoch = Epoch(np.concatenate(batches), boundaries, np.arange(count))
        self._source_buckets = source_buckets

    def __len__(self) -> int:
        return len(self._epoch)

    def build_epoch(self, seed: int, epoch: int) -> Epoch:
        return self._epoch

    def get_largest_batch(self) -> Indices:
        return self._source_buckets.get_largest_batch()

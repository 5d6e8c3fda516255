"""Which of a corpus's clips are held out, and how often each is used."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from f5_lightning.data.clip_list import hash_dataset_name
from f5_lightning.errors import InputError

HELD_OUT_FRACTION = 0.02
MAX_HELD_OUT = 200
MIN_WEIGHTED_EPOCH_CLIPS = 1_000_000


def compute_held_out_count(clip_count: int) -> int:
    return min(max(2, round(HELD_OUT_FRACTION * clip_count)), MAX_HELD_OUT, clip_count // 2)


def select_lowest_hashes(id_hashes: NDArray[np.uint64], count: int) -> NDArray[np.bool_]:
    """Return a mask of the `count` lowest `id_hashes`, which is independent of the manifest order."""
    count = min(count, len(id_hashes))
    if count <= 0:
        return np.zeros(len(id_hashes), bool)
    return id_hashes <= np.partition(id_hashes, count - 1)[count - 1]


def compute_weighted_passes(
    weights: Mapping[str, float], labels: list[str], codes: NDArray[np.uint32], frame_counts: NDArray[np.int32]
) -> tuple[NDArray[np.uint16], list[float]]:
    """Return each clip's group, and the passes per group that make epoch fractions proportional to `weights`."""
    if set(weights) != set(labels):
        raise InputError(
            f"data.weights names {', '.join(weights)}, but the manifest's dataset column holds "
            f"{', '.join(label or '(nothing)' for label in labels)}. Label every row, and give each label a weight."
        )
    groups = np.zeros(len(codes), np.uint16)
    for group, label in enumerate(labels):
        groups[codes == hash_dataset_name(label)] = group
    frames = np.bincount(groups, frame_counts, len(labels))
    if not frames.all():
        raise InputError(f"data.weights: no training clip is left of '{labels[frames.argmin()]}'.")
    fractions = np.array([weights[label] for label in labels]) / sum(weights.values())
    passes = fractions * frames.sum() / frames
    # Scale the epoch to include every clip, unless that would make it far longer than the corpus.
    max_scale = max(1, MIN_WEIGHTED_EPOCH_CLIPS / len(codes))
    scale = min(1 / passes.min(), max_scale)
    return groups, (passes * scale).tolist()

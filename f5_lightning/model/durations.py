"""Scaling of predicted token durations. The ONNX runner uses it, so it imports no torch."""

from collections.abc import Sequence
from itertools import accumulate, pairwise


def scale_durations(
    predicted: Sequence[float], target: slice, prompt_frames: int, speed: float = 1.0, target_frames: int | None = None
) -> list[int]:
    """Return integer frame counts for the tokens `predicted[target]`.

    The other tokens are the prompt, whose audio has `prompt_frames`. The target gets the prompt's speaking rate times
    `speed`, or a total of `target_frames` if that is given.
    """
    durations = predicted[target]
    if not durations:
        return []
    if target_frames is None:
        scale = prompt_frames / max(sum(predicted) - sum(durations), 1) / speed
    else:
        scale = target_frames / sum(durations)
    # Rounding the end positions, not the durations, keeps the rounding errors from accumulating.
    ends = [max(1, round(end * scale)) for end in accumulate(durations)]
    return [end - start for start, end in pairwise([0, *ends])]

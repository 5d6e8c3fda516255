"""Monotonic alignment search: the highest-scoring in-order assignment of frames to tokens."""

import torch
from torch import Tensor
from torch.nn import functional

# A custom operator, so that the compiler does not unroll the loop for every text length. `custom_op` would
# import the compiler at every start.
_OPERATOR_NAME = "f5_lightning::search_durations"
torch.library.define(_OPERATOR_NAME, "(Tensor scores, Tensor token_counts, Tensor frame_counts) -> Tensor")
search_durations = torch.ops.f5_lightning.search_durations


@torch.library.impl(_OPERATOR_NAME, "default")
def _search_durations(scores: Tensor, token_counts: Tensor, frame_counts: Tensor) -> Tensor:
    """Frames [B, L] for each token on the best monotonic path through `scores` [B, L, T]; each gets at least one.

    A token that covers frames s to t scores a difference of two cumulative sums, so its best start for every t is a
    cumulative maximum. The loop is therefore over tokens, not frames, and never reads a value back to the host.
    """
    batch_size, token_count, frame_count = scores.shape
    cumulative_scores = functional.pad(scores.cumsum(dim=-1), (1, 0))  # before each frame boundary
    best_scores = scores.new_full(
        (batch_size, frame_count + 1), -torch.inf
    )  # of the tokens so far, ending at each boundary
    best_scores[:, 0] = 0
    starts = []
    for token in range(token_count):
        gain, start = (best_scores - cumulative_scores[:, token])[:, :-1].cummax(dim=-1)
        best_scores = functional.pad(gain + cumulative_scores[:, token, 1:], (1, 0), value=-torch.inf)
        starts.append(start)

    durations = token_counts.new_zeros(batch_size, token_count)
    end = frame_counts
    for token in reversed(range(token_count)):
        last_frame = (end - 1).clamp(min=0)
        start = starts[token].gather(1, last_frame[:, None])[:, 0]
        start = start.where(token < token_counts, end)
        durations[:, token] = end - start
        end = start
    return durations


@torch.library.register_fake(_OPERATOR_NAME)
def _allocate_fake_durations(scores: Tensor, token_counts: Tensor, frame_counts: Tensor) -> Tensor:
    return token_counts.new_empty(scores.shape[:2])

"""Masks exclude padding without changing a tensor's shape, which would force a host-device synchronization."""

import torch
from torch import Tensor


def build_length_mask(lengths: Tensor, size: int) -> Tensor:
    """[B, size], True at the first `lengths` [B] positions."""
    return torch.arange(size, device=lengths.device) < lengths[:, None]


def apply_mask(values: Tensor, mask: Tensor) -> Tensor:
    """`values` [B, T, C] where `mask` [B, T] is True and zero elsewhere, even where they were not finite."""
    return values.where(mask[..., None], 0.0)


def compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """The mean of all `values` where `mask` of the same shape is True, or zero if it never is."""
    return values.where(mask, 0.0).sum() / mask.sum().clamp(min=1)


def compute_mean_frame(frames: Tensor, mask: Tensor) -> Tensor:
    """Each utterance's mean [B, 1, C] over those of its `frames` [B, T, C] where `mask` [B, T] is True."""
    return apply_mask(frames, mask).sum(dim=1, keepdim=True) / mask.sum(dim=1).clamp(min=1)[:, None, None]


def compute_weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """Each row's mean [B, 1] of `values` [B, T] under `weights` [B, T], or zero if those are all zero."""
    return (values * weights).sum(dim=1, keepdim=True) / weights.sum(dim=1, keepdim=True).clamp(min=1e-3)

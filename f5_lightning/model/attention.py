"""Self-attention with rotary positions."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from f5_lightning.model.architecture import ModelConfig
from f5_lightning.model.block_operations import (
    BlockOperations,
    EagerOperations,
    RotaryEmbedding,
    apply_rotary_embedding,
)

NORM_EPSILON = 1e-6


class AttentionMask(NamedTuple):
    """Which keys each non-padding query attends to, in both dense and variable-length form."""

    mask: Tensor  # [B, 1 or N, N]
    cu_seqlens: Tensor  # [2B + 1]: the start offsets of each row and of its padding in the flattened batch
    window_radius: int | None

    @classmethod
    def from_padding_mask(cls, padding_mask: Tensor, window_radius: int | None) -> "AttentionMask":
        """Attend to the keys in `padding_mask` [B, N] (True if valid) within `window_radius`. Padding must trail."""
        counts = padding_mask.sum(dim=1)
        lengths = torch.stack([counts, padding_mask.shape[1] - counts], dim=1).flatten()
        cu_seqlens = functional.pad(lengths.cumsum(dim=0), (1, 0)).int()
        if window_radius is None:
            return cls(padding_mask[:, None], cu_seqlens, None)
        positions = torch.arange(padding_mask.shape[1], device=padding_mask.device)
        distances = (positions[:, None] - positions).abs()
        # A padding query still attends to itself, since a softmax over a fully masked row is NaN.
        mask = (padding_mask[:, None] & (distances <= window_radius)) | (distances == 0)
        return cls(mask, cu_seqlens, window_radius)


AttentionKernel = Callable[[Tensor, Tensor, Tensor, AttentionMask], Tensor | None]
"""A faster implementation of `compute_attention`. It returns None for unsupported inputs."""


def compute_attention(query: Tensor, key: Tensor, value: Tensor, attention_mask: AttentionMask) -> Tensor:
    """All are [B, heads, N, head size]."""
    return functional.scaled_dot_product_attention(query, key, value, attn_mask=attention_mask.mask[:, None])


def compute_position_angles(length: int, size: int, device: torch.device) -> Tensor:
    """Return [length, size / 2]: each position times each of the geometrically spaced frequencies."""
    frequencies = 1.0 / 10_000 ** (torch.arange(0, size, 2, device=device).float() / size)
    return torch.arange(length, device=device).float()[:, None] * frequencies


def compute_rotary_embedding(length: int, architecture: ModelConfig, device: torch.device) -> RotaryEmbedding:
    """Cosines and signed sines [length, 1, heads, head size]. Heads without rotary encoding have angle zero."""
    angles = compute_position_angles(length, architecture.attention_head_size, device)[:, None, None, :]
    heads = torch.arange(architecture.attention_heads, device=device)[:, None]
    rotary_head_count = architecture.rotary_attention_heads
    if rotary_head_count is None:
        rotary_head_count = architecture.attention_heads
    angles = angles * (heads < rotary_head_count)
    cosines = angles.cos().repeat_interleave(2, dim=-1)
    sines = torch.stack([-angles.sin(), angles.sin()], dim=-1).flatten(-2)
    return cosines, sines


class Attention(nn.Module):
    def __init__(self, architecture: ModelConfig) -> None:
        super().__init__()
        self.heads = architecture.attention_heads
        head_size = architecture.attention_head_size
        self.query_key_value = nn.Linear(architecture.hidden_size, 3 * self.heads * head_size)
        normalized = architecture.query_key_normalization is not None
        self.query_norm = nn.RMSNorm(head_size, eps=NORM_EPSILON) if normalized else None
        self.key_norm = nn.RMSNorm(head_size, eps=NORM_EPSILON) if normalized else None
        self.output = nn.Linear(self.heads * head_size, architecture.hidden_size)
        self.kernel: AttentionKernel | None = None
        self.operations: BlockOperations = EagerOperations()

    def forward(self, hidden: Tensor, attention_mask: AttentionMask, rotary_embedding: RotaryEmbedding) -> Tensor:
        query, key, value = (heads.transpose(1, 2) for heads in self._project_heads(hidden, rotary_embedding))
        attended = None if self.kernel is None else self.kernel(query, key, value, attention_mask)
        if attended is None:
            attended = compute_attention(query, key, value, attention_mask)
        return self.output(attended.transpose(1, 2).flatten(2))

    def _project_heads(self, hidden: Tensor, rotary_embedding: RotaryEmbedding) -> tuple[Tensor, ...]:
        """The query, the key and the value [B, N, heads, head size]."""
        if self.query_norm is None or self.key_norm is None:
            return self.operations.project_rotary(self.query_key_value, hidden, rotary_embedding)
        query, key, value = self.query_key_value(hidden).unflatten(-1, (3, self.heads, -1)).unbind(2)
        query_key = torch.stack([self.query_norm(query.float()), self.key_norm(key.float())], dim=2)
        return *apply_rotary_embedding(query_key.to(value.dtype), rotary_embedding).unbind(2), value

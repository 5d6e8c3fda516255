"""Attention with no mask, which lets a GPU use its flash kernel. Importing this module imports the compiler."""

import torch
from torch import Tensor
from torch.nn.attention.varlen import varlen_attn

from f5_lightning.model.attention import AttentionMask

UNLIMITED_WINDOW = (-1, -1)


def compute_varlen_attention(query: Tensor, key: Tensor, value: Tensor, attention_mask: AttentionMask) -> Tensor | None:
    """All are [B, heads, N, head size]. A row's frames and its padding are packed as separate sequences."""
    if value.dtype == torch.float32:
        return None
    batch_size, _, length, _ = value.shape
    window = (
        UNLIMITED_WINDOW
        if attention_mask.window_radius is None
        else (attention_mask.window_radius, attention_mask.window_radius)
    )
    attended = varlen_attn(
        _pack_sequences(query),
        _pack_sequences(key),
        _pack_sequences(value),
        attention_mask.cu_seqlens,
        attention_mask.cu_seqlens,
        length,
        length,
        window_size=window,
    )
    assert isinstance(attended, Tensor)
    return attended.unflatten(0, (batch_size, length)).transpose(1, 2)


def _pack_sequences(values: Tensor) -> Tensor:
    """Return contiguous [B x N, heads, head size], the only layout that the kernels and the compiler both assume."""
    return values.transpose(1, 2).flatten(0, 1).contiguous()

"""The elementwise operations of a DiT block, grouped so that a GPU can replace each group with one kernel."""

from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional

EPSILON = 1e-6
RotaryEmbedding = tuple[Tensor, Tensor]


def apply_modulation(hidden: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    normalized = functional.layer_norm(hidden, hidden.shape[-1:], eps=EPSILON)
    return torch.addcmul(shift, normalized, 1 + scale)


def apply_rotary_embedding(values: Tensor, rotary_embedding: RotaryEmbedding) -> Tensor:
    """Apply the rotary embedding to each adjacent channel pair of `values` [B, N, 2, heads, head size]."""
    cosine, sine = rotary_embedding
    first, second = values.unflatten(-1, (-1, 2)).unbind(-1)
    swapped = torch.stack([second, first], dim=-1).flatten(-2)
    return torch.addcmul(values * cosine, swapped, sine).to(values.dtype)


class BlockOperations(Protocol):
    """`hidden` is the residual stream [B, N, D], and `gate`, `scale` and `shift` are [B or 1, 1, D].

    `next_layer` is the layer that reads the modulated output, which may be returned in that layer's dtype.
    """

    def modulate_input(self, hidden: Tensor, scale: Tensor, shift: Tensor, next_layer: nn.Linear) -> tuple[Tensor, ...]:
        """`hidden`, unchanged, and its adaptive layer norm. One kernel can then sum the gradients of both."""

    def project_rotary(self, layer: nn.Linear, inputs: Tensor, rotary_embedding: RotaryEmbedding) -> tuple[Tensor, ...]:
        """The rotated query, the rotated key and the value [B, N, heads, head size] from `layer(inputs)`."""

    def add_and_modulate(
        self,
        hidden: Tensor,
        branch: Tensor,
        dropout: nn.Dropout,
        gate: Tensor,
        scale: Tensor,
        shift: Tensor,
        next_layer: nn.Linear,
    ) -> tuple[Tensor, ...]:
        """`hidden + gate * dropout(branch)`, and its adaptive layer norm."""

    def project_gelu(self, layer: nn.Linear, inputs: Tensor, approximate: str, dropout: nn.Dropout) -> Tensor:
        """`dropout(gelu(layer(inputs)))`."""

    def add_projection(self, hidden: Tensor, layer: nn.Linear, inputs: Tensor, gate: Tensor) -> Tensor:
        """`hidden + gate * layer(inputs)`."""


class EagerOperations:
    """The reference implementation of `BlockOperations`, for every device and for export."""

    def modulate_input(self, hidden: Tensor, scale: Tensor, shift: Tensor, next_layer: nn.Linear) -> tuple[Tensor, ...]:
        return hidden, apply_modulation(hidden, scale, shift)

    def project_rotary(self, layer: nn.Linear, inputs: Tensor, rotary_embedding: RotaryEmbedding) -> tuple[Tensor, ...]:
        query_key, value = layer(inputs).unflatten(-1, (3, *rotary_embedding[0].shape[-2:])).split([2, 1], dim=2)
        return *apply_rotary_embedding(query_key, rotary_embedding).unbind(2), value.squeeze(2)

    def add_and_modulate(
        self,
        hidden: Tensor,
        branch: Tensor,
        dropout: nn.Dropout,
        gate: Tensor,
        scale: Tensor,
        shift: Tensor,
        next_layer: nn.Linear,
    ) -> tuple[Tensor, ...]:
        hidden = torch.addcmul(hidden, gate, dropout(branch))
        return hidden, apply_modulation(hidden, scale, shift)

    def project_gelu(self, layer: nn.Linear, inputs: Tensor, approximate: str, dropout: nn.Dropout) -> Tensor:
        return dropout(functional.gelu(layer(inputs), approximate=approximate))

    def add_projection(self, hidden: Tensor, layer: nn.Linear, inputs: Tensor, gate: Tensor) -> Tensor:
        return torch.addcmul(hidden, gate, layer(inputs))

"""The layers of F5's diffusion transformer."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from f5_lightning.model.architecture import POSITION_GROUPS, ModelConfig
from f5_lightning.model.attention import Attention, AttentionMask
from f5_lightning.model.block_operations import BlockOperations, EagerOperations, RotaryEmbedding
from f5_lightning.model.masks import apply_mask


def zero_initialize(layer: nn.Linear) -> nn.Linear:
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def apply_convolution(layer: Any, hidden: Tensor) -> Tensor:
    """Apply `layer` along the frames of `hidden` [B, T, C], as a channels-last 2D convolution with no copy."""
    # Through `flatten`, a depthwise weight's gradient gets the weight's own strides, which DDP's buckets require.
    weight = layer.weight.flatten().view(layer.out_channels, -1, 1, layer.kernel_size[0])
    padding = (0, layer.kernel_size[0] // 2)
    image = hidden[:, None].permute(0, 3, 1, 2)
    if not torch.is_autocast_enabled(hidden.device.type):
        image = image.to(weight.dtype)
    convolved = functional.conv2d(image, weight, layer.bias, padding=padding, groups=layer.groups)
    return convolved.permute(0, 2, 3, 1)[:, 0]


class TimeEmbedding(nn.Module):
    FREQUENCY_COUNT = 128

    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.input = nn.Linear(2 * self.FREQUENCY_COUNT, hidden_size)
        self.output = nn.Linear(hidden_size, hidden_size)

    def forward(self, time: Tensor) -> Tensor:
        """Flow times [..., B] to [..., B, 1, D]."""
        exponents = torch.arange(self.FREQUENCY_COUNT, device=time.device) * (
            -math.log(10_000) / (self.FREQUENCY_COUNT - 1)
        )
        angles = 1000 * time[..., None, None] * exponents.exp()
        sinusoids = torch.cat([angles.sin(), angles.cos()], dim=-1)
        return self.output(functional.silu(self.input(sinusoids)))


class ConvolutionalPosition(nn.Module):
    KERNEL_SIZE = 31

    def __init__(self, size: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Conv1d(size, size, self.KERNEL_SIZE, padding=self.KERNEL_SIZE // 2, groups=POSITION_GROUPS)
            for _ in range(2)
        )

    def forward(self, hidden: Tensor, mask: Tensor) -> Tensor:
        for layer in self.layers:
            hidden = functional.mish(apply_convolution(layer, apply_mask(hidden, mask)))
        return hidden


class DiTBlock(nn.Module):
    """Attention and a feed-forward layer, each scaled, shifted and gated by the flow time."""

    def __init__(self, architecture: ModelConfig) -> None:
        super().__init__()
        size = architecture.hidden_size
        inner_size = int(size * architecture.feed_forward_multiplier)
        self.modulation = zero_initialize(nn.Linear(size, 6 * size))
        self.attention = Attention(architecture)
        self.expand = nn.Linear(size, inner_size)
        self.contract = nn.Linear(inner_size, size)
        self.dropout = nn.Dropout(architecture.dropout)
        self.operations: BlockOperations = EagerOperations()
        self.depthwise = None
        kernel_size = architecture.block_kernel_size
        if kernel_size:
            self.depthwise = nn.Conv1d(size, size, kernel_size, padding=kernel_size // 2, groups=size)
            # This design receives its text through the blocks, so it converges faster with nonzero initial gates.
            _, _, gate, _, _, feed_gate = self.modulation.bias.detach().chunk(6)
            gate.fill_(0.5)
            feed_gate.fill_(1.0)

    def forward(
        self,
        hidden: Tensor,
        modulation: Tensor,
        mask: Tensor,
        attention_mask: AttentionMask,
        rotary_embedding: RotaryEmbedding,
    ) -> Tensor:
        """`modulation` [B or 1, 1, 6D] comes from `self.modulation`, and `mask` [B, N] is False in the padding."""
        shift, scale, gate, feed_shift, feed_scale, feed_gate = modulation.chunk(6, dim=-1)
        operations = self.operations
        hidden, modulated = operations.modulate_input(hidden, scale, shift, self.attention.query_key_value)
        attended = self.attention(modulated, attention_mask, rotary_embedding)
        hidden, modulated = operations.add_and_modulate(
            hidden, attended, self.dropout, gate, feed_scale, feed_shift, self.expand
        )
        approximate = "tanh"
        if self.depthwise is not None:
            modulated = modulated + apply_convolution(self.depthwise, apply_mask(modulated, mask))
            approximate = "none"  # no published weights need the approximation, which is three times slower on a CPU
        expanded = operations.project_gelu(self.expand, modulated, approximate, self.dropout)
        return operations.add_projection(hidden, self.contract, expanded, feed_gate)

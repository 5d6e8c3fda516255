"""Faster CPU replacements for torch's layers, applied to a model that is already built."""

import os

import torch
from torch import Tensor, nn

from f5_lightning.model.attention import AttentionMask

MAX_TRAINING_LENGTH = 1536
MAX_SCORES_PER_CHUNK = 2**22
# For a long depthwise convolution over fewer channels, oneDNN never finishes building its bfloat16 kernel.
MIN_BFLOAT16_CONVOLUTION_WIDTH = 32


def compute_chunked_attention(
    query: Tensor, key: Tensor, value: Tensor, attention_mask: AttentionMask
) -> Tensor | None:
    """All are [B, heads, N, head size]. bfloat16 speeds up plain matmuls, but not torch's fused kernel."""
    _, heads, length, head_size = value.shape
    if not value.is_cpu or value.dtype != torch.bfloat16 or torch.compiler.is_compiling():
        return None
    if value.requires_grad and length > MAX_TRAINING_LENGTH:  # training would store all scores
        return None
    query = query * head_size**-0.5
    # Centering the keys gives the same weights from smaller logits, which lose less precision in bfloat16.
    key = key - key.mean(dim=2, keepdim=True)
    bias = attention_mask.mask.to(value.dtype).log().repeat_interleave(heads, dim=0)
    heads_per_chunk = max(1, MAX_SCORES_PER_CHUNK // length**2)
    groups = [tensor.flatten(0, -3).split(heads_per_chunk) for tensor in (bias, query, key, value)]
    parts = []
    for biases, queries, keys, values in zip(*groups, strict=True):
        parts.append(torch.baddbmm(biases, queries, keys.mT).softmax(dim=-1) @ values)
    return torch.cat(parts).view(value.shape)


class PackedDropout(nn.Dropout):
    """CPU random number generation is serial, so each 64-bit sample supplies the mask of four values."""

    def forward(self, input: Tensor) -> Tensor:
        if not (self.training and self.p and input.is_cpu):
            return super().forward(input)
        channels = input.shape[-1]
        random_values = torch.randint(-(2**63), 2**63 - 1, (*input.shape[:-1], -(-channels // 4))).view(torch.int16)
        threshold = min(round(self.p * 2**16), 2**16 - 1) - 2**15
        keep_mask = random_values[..., :channels] >= threshold
        return input * keep_mask.to(input.dtype).div_(1 - self.p)


def enable_packed_dropout(model: nn.Module) -> None:
    for name, layer in list(model.named_modules()):
        if type(layer) is nn.Dropout:
            model.set_submodule(name, PackedDropout(layer.p).train(layer.training))


def disable_autocast(layer: nn.Module) -> None:
    layer.forward = torch.autocast("cpu", enabled=False)(layer.forward)


def enlarge_kernel_cache() -> None:
    """oneDNN caches 1024 kernels by default, fewer than an epoch's shapes need, which causes repeated rebuilds."""
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "8192")

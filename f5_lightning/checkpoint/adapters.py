"""Merging LoRA adapters, with peft's parameter names, into the base weights."""

from collections.abc import Mapping

import torch
import xxhash
from torch import Tensor

from f5_lightning.checkpoint.spec import Adapters

EMBEDDING_KEY = "flow.text_encoder.embedding.weight"
BASE_DIRECTORY = "base"
"""The subdirectory of a LoRA run that contains the exported base model."""
_LORA_A_SUFFIX = ".lora_A.default.weight"
_LORA_B_SUFFIX = ".lora_B.default.weight"
_TOKEN_DELTA_SUFFIX = ".trainable_tokens_delta.default"


def compute_weights_checksum(weights: Mapping[str, Tensor]) -> str:
    digest = xxhash.xxh3_64()
    for name in sorted(weights):
        values = weights[name].detach().float().cpu().contiguous().numpy()
        digest.update(values.reshape(-1).data)
    return digest.hexdigest()


def merge_adapters(weights: dict[str, Tensor], adapters: Mapping[str, Tensor], settings: Adapters) -> None:
    """Merge `adapters` into the base model's `weights` in place. The file on disk is not modified."""
    weights[EMBEDDING_KEY] = weights[EMBEDDING_KEY][: settings.kept_tokens + 1]
    for name, tensor in adapters.items():
        if name.endswith(_LORA_A_SUFFIX):
            target = name.replace(_LORA_A_SUFFIX, ".weight")
            lora_b = adapters[name.replace(_LORA_A_SUFFIX, _LORA_B_SUFFIX)]
            scale = settings.alpha / settings.rank
            weights[target] = weights[target].float().addmm_(lora_b, tensor, alpha=scale)
        elif name.endswith(_TOKEN_DELTA_SUFFIX):
            weights[EMBEDDING_KEY] = torch.cat([weights[EMBEDDING_KEY].float(), tensor])
        elif not name.endswith(_LORA_B_SUFFIX):
            weights[name] = tensor

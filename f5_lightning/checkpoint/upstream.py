"""Mappings to SWivid/F5-TTS's parameter names and config keys. No other module uses those names."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from f5_lightning.checkpoint.spec import ModelSpec
from f5_lightning.errors import InputError
from f5_lightning.model.architecture import ModelConfig
from f5_lightning.model.attention import compute_position_angles
from f5_lightning.text.pinyin import F5_G2P_NAMES, get_tokenizer_rule

VOCABULARY_FILE = "vocab.txt"
PINYIN_TEXT_CONFIG = {"token_type": "phn", "g2p": "f5_pinyin"}
_VARIANT_FLAGS = {
    "v1": {"text_mask_padding": True, "rotary_attention_heads": None},
    "v0": {"text_mask_padding": False, "rotary_attention_heads": 1},
}
VARIANTS: dict[str, dict[str, Any]] = {
    name + suffix: {"architecture": flags, "mel": {"kind": kind}, "text": {"config": PINYIN_TEXT_CONFIG}}
    for suffix, kind in (("", "vocos"), ("-bigvgan", "bigvgan"))
    for name, flags in _VARIANT_FLAGS.items()
}
"""Settings that cannot be inferred from the weights' shapes, as fields of a `ModelSpec`."""
ARCH_KEYS = {
    "dim": "hidden_size",
    "depth": "depth",
    "heads": "attention_heads",
    "dim_head": "attention_head_size",
    "ff_mult": "feed_forward_multiplier",
    "dropout": "dropout",
    "text_dim": "text_embedding_size",
    "text_mask_padding": "text_mask_padding",
    "qk_norm": "query_key_normalization",
    "conv_layers": "convolution_layers",
    "pe_attn_head": "rotary_attention_heads",
    "long_skip_connection": "long_skip_connection",
}
_IGNORED_ARCH_KEYS = (
    *("attn_backend", "attn_mask_enabled", "checkpoint_activations", "torch_compile"),
    *("mel_dim", "text_num_embeds"),  # the shapes of the weights determine these
)
# These change the output but no shape, so the check of the weights would not detect them.
_UNSUPPORTED_ARCH_KEYS = ("text_embedding_average_upsampling",)
_MEL_KEYS = {
    "target_sample_rate": "fs",
    "n_mel_channels": "n_mels",
    "hop_length": "hop_length",
    "win_length": "win_length",
    "n_fft": "n_fft",
    "mel_spec_type": "kind",
}
# `tokenizer_rule` is our addition, which upstream ignores. The first choice is the default.
_CHOICES = {"backbone": ("DiT",), "tokenizer": ("pinyin", "char", "custom"), "tokenizer_rule": tuple(F5_G2P_NAMES)}

# Each pattern is matched at the start of the parameter name. The first match applies.
_RENAMES = (
    (r"text_encoder\.embedding", "text_embed.text_embed"),
    (r"text_encoder\.blocks\.(\d+)\.depthwise", r"text_embed.text_blocks.\1.dwconv"),
    (r"text_encoder\.blocks\.(\d+)\.norm", r"text_embed.text_blocks.\1.norm"),
    (r"text_encoder\.blocks\.(\d+)\.expand", r"text_embed.text_blocks.\1.pwconv1"),
    (r"text_encoder\.blocks\.(\d+)\.contract", r"text_embed.text_blocks.\1.pwconv2"),
    (r"text_encoder\.blocks\.(\d+)\.response_scale", r"text_embed.text_blocks.\1.grn.gamma"),
    (r"text_encoder\.blocks\.(\d+)\.response_shift", r"text_embed.text_blocks.\1.grn.beta"),
    (r"dit\.time_embedding\.input", "time_embed.time_mlp.0"),
    (r"dit\.time_embedding\.output", "time_embed.time_mlp.2"),
    (r"dit\.input", "input_embed.proj"),
    (r"dit\.position\.layers\.0", "input_embed.conv_pos_embed.conv1d.0"),
    (r"dit\.position\.layers\.1", "input_embed.conv_pos_embed.conv1d.2"),
    (r"dit\.blocks\.(\d+)\.modulation", r"transformer_blocks.\1.attn_norm.linear"),
    (r"dit\.blocks\.(\d+)\.attention\.query_key_value", r"transformer_blocks.\1.attn.to_{}"),
    (r"dit\.blocks\.(\d+)\.attention\.query_norm", r"transformer_blocks.\1.attn.q_norm"),
    (r"dit\.blocks\.(\d+)\.attention\.key_norm", r"transformer_blocks.\1.attn.k_norm"),
    (r"dit\.blocks\.(\d+)\.attention\.output", r"transformer_blocks.\1.attn.to_out.0"),
    (r"dit\.blocks\.(\d+)\.expand", r"transformer_blocks.\1.ff.ff.0.0"),
    (r"dit\.blocks\.(\d+)\.contract", r"transformer_blocks.\1.ff.ff.2"),
    (r"dit\.long_skip", "long_skip_connection"),
    (r"dit\.output_modulation", "norm_out.linear"),
    (r"dit\.output", "proj_out"),
)
# The EMA's counters, and buffers that are derived from the settings.
_NON_WEIGHT_KEYS = re.compile(r"initted|step|mel_spec\..*|transformer\.rotary_embed\.inv_freq")
log = logging.getLogger(__name__)


def map_to_upstream_names(name: str) -> list[str]:
    """Return the names of the upstream tensors whose concatenation along axis 0 is the parameter `name`."""
    for pattern, replacement in _RENAMES:
        renamed, match_count = re.subn(rf"^flow\.{pattern}\b", f"transformer.{replacement}", name)
        if match_count:
            return [renamed.format(part) for part in "qkv"] if "{}" in renamed else [renamed]
    return [name]


def from_upstream(tensors: Mapping[str, Tensor], expected: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Rename upstream's `tensors` to the keys of `expected`. Unexpected keys are kept, so that validation fails."""
    remaining = {name.removeprefix("ema_model."): tensor for name, tensor in tensors.items()}
    weights = {}
    for name in expected:
        sources = map_to_upstream_names(name)
        if all(source in remaining for source in sources):
            parts = [remaining.pop(source) for source in sources]
            weights[name] = torch.cat(parts) if len(parts) > 1 else parts[0]
    return weights | {name: tensor for name, tensor in remaining.items() if not _NON_WEIGHT_KEYS.fullmatch(name)}


def to_upstream(weights: Mapping[str, Tensor], architecture: ModelConfig, step: int) -> dict[str, Tensor]:
    """Return the tensors in the layout of a published `.safetensors` file."""
    frequencies = compute_position_angles(2, architecture.attention_head_size, torch.device("cpu"))[1]
    tensors = {"transformer.rotary_embed.inv_freq": frequencies}
    for name, tensor in weights.items():
        names = map_to_upstream_names(name)
        tensors |= {
            upstream_name: part.clone() for upstream_name, part in zip(names, tensor.chunk(len(names)), strict=True)
        }
    counters = {"initted": torch.tensor(True), "step": torch.tensor(step)}
    return {f"ema_model.{name}": tensor for name, tensor in tensors.items()} | counters


def infer_model_sizes(tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    """Return the architecture's sizes, `n_mels` and `token_count`. Raises `LookupError` if `tensors` is not a DiT."""
    shapes = {name.removeprefix("transformer."): tensor.shape for name, tensor in tensors.items()}

    def count_keys(pattern: str) -> int:
        return sum(bool(re.fullmatch(pattern, name)) for name in shapes)

    bins, width = shapes["proj_out.weight"]
    head_size = 2 * shapes.get("rotary_embed.inv_freq", [32])[0]
    return {
        "n_mels": bins,
        "token_count": shapes["text_embed.text_embed.weight"][0] - 1,
        "hidden_size": width,
        "depth": count_keys(r"transformer_blocks\.\d+\.attn_norm\.linear\.weight"),
        "attention_heads": shapes["transformer_blocks.0.attn.to_q.weight"][0] // head_size,
        "attention_head_size": head_size,
        "feed_forward_multiplier": shapes["transformer_blocks.0.ff.ff.0.0.weight"][0] / width,
        "text_embedding_size": shapes["text_embed.text_embed.weight"][1],
        "convolution_layers": count_keys(r"text_embed\.text_blocks\.\d+\.dwconv\.weight"),
        "query_key_normalization": "rms_norm" if count_keys(r".*\.q_norm\.weight") else None,
        "long_skip_connection": "long_skip_connection.weight" in shapes,
    }


def read_config(config: Mapping[str, Any], source: Path) -> dict[str, Any]:
    """Return the fields of a `ModelSpec` from upstream's YAML `config`."""
    model = config["model"]
    arch = dict(model["arch"])
    mel = model.get("mel_spec") or {}
    unsupported = [key for key in _UNSUPPORTED_ARCH_KEYS if arch.get(key)]
    unsupported += [model[key] for key, choices in _CHOICES.items() if model.get(key, choices[0]) not in choices]
    if unsupported:
        raise InputError(f"{source}: this model uses {', '.join(map(str, unsupported))}, which is not supported.")
    unknown_keys = [str(key) for key in arch if arch[key] and key not in [*ARCH_KEYS, *_IGNORED_ARCH_KEYS]]
    if unknown_keys:
        log.warning(
            "%s: ignoring the unknown model.arch keys %s. If they change the network, the output will be wrong.",
            source,
            ", ".join(unknown_keys),
        )
    # A config from before v1 has neither flag.
    flags = VARIANTS[parse_variant_name(str(model.get("name"))) or "v1"]["architecture"]
    pinyin = (
        PINYIN_TEXT_CONFIG | {"g2p": F5_G2P_NAMES[model["tokenizer_rule"]]}
        if "tokenizer_rule" in model
        else PINYIN_TEXT_CONFIG
    )
    return {
        "architecture": flags
        | {field_name: arch[upstream_key] for upstream_key, field_name in ARCH_KEYS.items() if upstream_key in arch},
        "mel": {field_name: mel[upstream_key] for upstream_key, field_name in _MEL_KEYS.items() if upstream_key in mel},
        "text": {"config": {"token_type": "char"} if model.get("tokenizer") == "char" else pinyin},
    }


def write_config(spec: ModelSpec) -> dict[str, Any]:
    """Return the config for upstream's `--model_cfg`."""
    architecture = spec.architecture.to_dict()
    mel = spec.mel.to_dict()
    rule = get_tokenizer_rule(spec.text.config.get("g2p"))
    return {
        "model": {
            "name": "F5TTS_exported",
            "tokenizer": "char" if spec.text.config.get("token_type", "char") == "char" else "custom",
            "tokenizer_path": VOCABULARY_FILE,
            **({"tokenizer_rule": rule} if rule else {}),
            "backbone": "DiT",
            "arch": {upstream_key: architecture[field_name] for upstream_key, field_name in ARCH_KEYS.items()},
            "mel_spec": {upstream_key: mel[field_name] for upstream_key, field_name in _MEL_KEYS.items()},
            "vocoder": {"is_local": False, "local_path": None},
        }
    }


def parse_variant_name(name: str) -> str | None:
    """The variant of an official model's name, or of the directory that upstream's trainer names after it."""
    match = re.fullmatch(r"F5TTS_(v1_)?(?:Base|Small)(?:_no_zero_init|_(vocos|bigvgan)(?:_.+)?)?", name)
    if match is None:
        return None
    version = "v1" if match[1] else "v0"
    return f"{version}-bigvgan" if match[2] == "bigvgan" else version

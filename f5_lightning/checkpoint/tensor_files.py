"""Reading tensors and their token order from disk. No code in a file is executed."""

import json
import pickle
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import load_file

from f5_lightning.checkpoint.spec import FORMAT_VERSION, SPEC_KEY, VERSION_KEY, ModelSpec
from f5_lightning.errors import InputError, check_format_version

METADATA_KEY = "f5_lightning_tokens"


class CorruptCheckpointError(InputError):
    pass


def read_tensor_file(path: Path, mapped: bool = True) -> dict[str, Any]:
    """With `mapped`, the file is memory-mapped, so a tensor uses no memory until it is accessed."""
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        content = torch.load(path, map_location="cpu", weights_only=True, mmap=mapped)
    except pickle.UnpicklingError as error:
        raise CorruptCheckpointError(
            f"{path}: this file is damaged, or holds Python objects that could run code, so it was not opened."
        ) from error
    except PermissionError as error:
        raise InputError(f"{path}: cannot read the checkpoint: {error.strerror}.") from error
    except Exception as error:  # unpickling damaged bytes can raise anything
        raise CorruptCheckpointError(
            f"{path}: this file is damaged or is not a checkpoint. Copy it again, or use an earlier one."
        ) from error
    if not isinstance(content, dict):
        raise InputError(f"{path}: this file holds no weights.")
    return content


def read_checkpoint(path: Path, mapped: bool = True) -> dict[str, Any]:
    """Read a Lightning checkpoint that f5_lightning wrote."""
    checkpoint = read_tensor_file(path, mapped)
    if VERSION_KEY not in checkpoint:
        raise InputError(f"{path}: this is not a checkpoint of an f5_lightning run. To start from it, use init_from.")
    check_format_version(path, checkpoint[VERSION_KEY], FORMAT_VERSION)
    return checkpoint


def read_spec(checkpoint: Mapping[str, Any], path: Path) -> ModelSpec:
    return ModelSpec.from_dict(checkpoint.get(SPEC_KEY), f"the model description in {path}", stored=True)


def build_token_metadata(tokens: Sequence[str]) -> dict[str, str]:
    """Return the safetensors header metadata that stores `tokens` with the weights."""
    return {METADATA_KEY: json.dumps(list(tokens))}


def read_token_metadata(weights: Path) -> list[str] | None:
    """Return None for a file without token metadata, such as upstream's or an export of version 0.1.0."""
    if weights.suffix != ".safetensors":
        return None
    with safe_open(weights, "pt") as file:
        serialized = (file.metadata() or {}).get(METADATA_KEY)
    try:
        tokens = json.loads(serialized) if serialized else None
    except ValueError:
        tokens = serialized
    if tokens is not None and not isinstance(tokens, list):
        raise InputError(f"{weights}: this file is damaged. Copy it again.")
    return tokens


def check_token_order(actual_tokens: Sequence[str], trained_tokens: Sequence[str], source: str, weights: Path) -> None:
    """Compare the common prefix only. `check_weights_match_spec` reports a length mismatch."""
    for line_number, (token, expected) in enumerate(zip(actual_tokens, trained_tokens, strict=False), start=1):
        if token != expected:
            raise InputError(
                f"Line {line_number} of {source} is {token!r}, but {weights} was trained with {expected!r} there, and "
                "would produce unintelligible speech. Restore its original token list, or omit --token-list."
            )

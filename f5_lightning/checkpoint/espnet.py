"""Parsing ESPnet3's `config.yaml`, which describes the checkpoints in its directory."""

import base64
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from f5_lightning.checkpoint.locate import MAX_BUNDLE_DEPTH, CheckpointLocation
from f5_lightning.checkpoint.upstream import PINYIN_TEXT_CONFIG, VARIANTS
from f5_lightning.errors import InputError
from f5_lightning.files import read_lines
from f5_lightning.text.subwords import read_bpe
from f5_lightning.text.vocabulary import read_token_list

_TEXT_KEYS = {"token_type": "token_type", "g2p_type": "g2p", "space_symbol": "space_symbol", "delimiter": "delimiter"}
BUNDLE_CONFIG = "conf/training.yaml"
_REFERENCE = re.compile(r"\$\{([\w.]+)\}")
# These limits bound the recursion depth and memory use of circular references.
MAX_REFERENCE_DEPTH = 8
MAX_REFERENCE_CHARACTERS = 1000
MAX_VALUE_CHARACTERS = 4000


def find_bundle_configs(location: CheckpointLocation) -> list[Path]:
    """Return the training config at the root of the ESPnet bundle that contains `location`, if any."""
    for levels_up in range(MAX_BUNDLE_DEPTH + 1):
        path = location.find_sibling_file("../" * levels_up + BUNDLE_CONFIG)
        if path:
            return [path]
    return []


def read_config(config: Mapping[str, Any], source: Path, location: CheckpointLocation) -> dict[str, Any]:
    """Return the fields of a `ModelSpec`. Only references to other keys are resolved; no `_target_` is imported."""
    model = {
        key: value for key, value in _resolve_references(config["model"], config).items() if not key.startswith("_")
    }
    dataset = config.get("dataset") or {}
    processor = _resolve_references(dataset.get("preprocessor") or {}, config)
    if not (processor.get("vocab_file") or processor.get("token_type")):
        raise InputError(
            f"{source}: dataset.preprocessor has no vocab_file or token_type. Use the run's own config file."
        )
    text = _read_text_fields(processor, source, location)
    tokens = model.pop("token_list", None) or processor.get("vocab_file") or processor.get("token_list") or "tokens.txt"
    if isinstance(tokens, str):
        tokens = read_token_list(_find_file(tokens, source, location))
    mel = model.pop("feats_extract_config", None) or {}
    return {"mel": mel, "architecture": VARIANTS["v1"]["architecture"] | model, "text": text, "tokens": tokens}


def _read_text_fields(processor: Mapping[str, Any], source: Path, location: CheckpointLocation) -> dict[str, Any]:
    if processor.get("vocab_file"):
        return {"config": PINYIN_TEXT_CONFIG}
    cleaners = processor.get("text_cleaner") or []
    if isinstance(cleaners, str):
        cleaners = [cleaners]
    tags = processor.get("non_linguistic_symbols") or []
    if isinstance(tags, str):
        tags = [line for _, line in read_lines(_find_file(tags, source, location), "list of symbols") if line]
    config = {
        field_name: processor[espnet_key] for espnet_key, field_name in _TEXT_KEYS.items() if processor.get(espnet_key)
    }
    config["cleaners"] = cleaners
    config["non_linguistic_symbols"] = tags
    fields: dict[str, Any] = {"config": config}
    if processor["token_type"] == "bpe":
        bpe_model = read_bpe(_find_file(str(processor.get("bpemodel")), source, location))
        fields["bpe_model"] = base64.b64encode(bpe_model).decode()
    return fields


def _find_file(name: str, source: Path, location: CheckpointLocation) -> Path:
    """`name` is relative to the recipe directory, an ancestor of the checkpoint, so try every path suffix."""
    path = Path(name)
    parts = path.relative_to(path.anchor).parts
    for first_part in range(len(parts)):
        path_suffix = "/".join(parts[first_part:])
        for levels_up in range(MAX_BUNDLE_DEPTH + 1):
            candidate = location.find_sibling_file("../" * levels_up + path_suffix)
            if candidate:
                return candidate
    if path.is_file():
        return path
    raise InputError(f"{source} names {name}, which does not exist. Put {path.name} beside the checkpoint.")


def _resolve_references(value: Any, config: Mapping[str, Any], depth: int = 0) -> Any:
    """Return `value` with each `${key}` replaced by the value of `key` in `config`."""
    if isinstance(value, Mapping):
        return {str(key): _resolve_references(item, config, depth) for key, item in value.items()}
    if not isinstance(value, str) or depth > MAX_REFERENCE_DEPTH:
        return value

    def resolve_reference(reference: re.Match[str]) -> Any:
        target = config
        try:
            for key in reference[1].split("."):
                target = target[key]
        except (LookupError, TypeError):
            return reference[0]
        return _resolve_references(target, config, depth + 1)

    full_match = _REFERENCE.fullmatch(value)
    if full_match:
        return resolve_reference(full_match)
    text = _REFERENCE.sub(lambda reference: str(resolve_reference(reference))[:MAX_REFERENCE_CHARACTERS], value)
    return text[:MAX_VALUE_CHARACTERS]

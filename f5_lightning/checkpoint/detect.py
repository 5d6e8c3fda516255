"""Infers the `ModelSpec` of upstream and ESPnet3 checkpoints from shapes, sibling files and the directory name."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from f5_lightning.checkpoint import espnet, upstream
from f5_lightning.checkpoint.locate import OFFICIAL_FILES, CheckpointLocation
from f5_lightning.checkpoint.spec import PUBLISHED_LICENSE, ModelSpec
from f5_lightning.errors import InputError
from f5_lightning.files import read_lines
from f5_lightning.settings import read_mapping
from f5_lightning.text.vocabulary import trim_token

# torch.compile adds `_orig_mod.` wherever it wraps a module, and DDP adds `module.` in front.
_WRAPPER_PREFIXES = re.compile(r"^(?:(?:ema_model|cfm|module|_orig_mod)\.)+|(?<=\.)_orig_mod\.")
_STATE_DICT_KINDS = {"ema_model_state_dict": "ema", "model_state_dict": "live", "state_dict": "live"}


def extract_state_dicts(content: Mapping[str, Any]) -> dict[str, dict[str, Tensor]]:
    """Return the "ema" and "live" state dicts in `content`, with upstream's parameter names."""
    state_dicts = {
        kind: content[key] for key, kind in _STATE_DICT_KINDS.items() if isinstance(content.get(key), Mapping)
    }
    if not state_dicts:  # `content` is a bare state dict
        is_ema = any("ema_model." in str(name) for name in content)
        state_dicts = {"ema" if is_ema else "live": content}
    return {kind: _strip_wrapper_prefixes(entries) for kind, entries in state_dicts.items()}


def infer_model_spec(
    location: CheckpointLocation, tensors: Mapping[str, Tensor], variant: str | None, arguments: Mapping[str, Any]
) -> tuple[ModelSpec, str]:
    """Return the spec and the name of its token list. `arguments` are those of `F5TTS`, and take precedence."""
    try:
        sizes = upstream.infer_model_sizes(tensors)
    except (LookupError, ValueError, ZeroDivisionError):
        raise InputError(f"{location.weights_path}: these are not the weights of an F5-TTS DiT.") from None
    if variant not in (None, *upstream.VARIANTS):
        raise InputError(f"Unknown variant '{variant}'. Choose from: {', '.join(upstream.VARIANTS)}.")
    token_count = sizes.pop("token_count")
    overrides = dict(arguments)
    token_list = overrides.pop("token_list", None)
    mel_overrides = dict(overrides.pop("feats_extract_config", None) or {})
    config_path, fields = _resolve_spec_fields(location, variant, has_overrides=bool(overrides))
    is_official = OFFICIAL_FILES.get(location.directory_name, "").partition(".")[0] == location.weights_path.stem
    tokens = token_list or fields.get("tokens") or _find_vocabulary_file(location, is_official)
    tokens_name = "the token list"
    if isinstance(tokens, str | Path):
        tokens_name = str(tokens)
        tokens = read_upstream_vocabulary(Path(tokens), token_count)
    values = fields | {
        "mel": {"n_mels": sizes.pop("n_mels")} | fields["mel"] | mel_overrides,
        "architecture": sizes | fields["architecture"] | overrides,
        "tokens": tokens,
        "lineage": {"licence": PUBLISHED_LICENSE if is_official else _read_license(location)},
    }
    spec = ModelSpec.from_dict(values, str(config_path or f"the description of {location.weights_path}"), stored=True)
    return spec, tokens_name


def _strip_wrapper_prefixes(entries: Mapping[str, Any]) -> dict[str, Tensor]:
    return {_WRAPPER_PREFIXES.sub("", str(name)): entry for name, entry in entries.items() if isinstance(entry, Tensor)}


def _resolve_spec_fields(
    location: CheckpointLocation, variant: str | None, has_overrides: bool
) -> tuple[Path | None, dict[str, Any]]:
    """Return the config path, if any, and the settings that cannot be inferred from the weights' shapes."""
    if variant:
        return None, upstream.VARIANTS[variant]
    sibling_config = _read_sibling_config(location)
    if sibling_config:
        return sibling_config
    inferred_variant = upstream.parse_variant_name(location.directory_name) or location.listed_variant
    if inferred_variant:
        return None, upstream.VARIANTS[inferred_variant]
    if has_overrides:  # the other arguments then have the defaults of F5TTS
        return None, upstream.VARIANTS["v1"]
    raise InputError(
        f"{location.weights_path}: cannot infer which variant these weights are, and a wrong variant produces "
        "unintelligible speech. Put their YAML config beside them, or pass --variant v1 (trained or fine-tuned from "
        "F5TTS_v1_Base), v0 (from F5TTS_Base, as was everything before March 2025) or v0-bigvgan. In training the "
        "key is init_variant, and in Python variant."
    )


def _read_sibling_config(location: CheckpointLocation) -> tuple[Path, dict[str, Any]] | None:
    """Return the sibling config's path and fields. A config with the weights file's stem takes precedence."""
    fields_by_path = {}
    for path in location.find_yaml_files() or espnet.find_bundle_configs(location):
        config = read_mapping(path)
        model = config.get("model")
        if not isinstance(model, Mapping):
            continue
        if isinstance(model.get("arch"), Mapping):
            fields_by_path[path] = upstream.read_config(config, path)
        elif "_target_" in model or "token_list" in model:
            fields_by_path[path] = espnet.read_config(config, path, location)
    if not fields_by_path:
        return None
    paths = [path for path in fields_by_path if path.stem == location.weights_path.stem] or list(fields_by_path)
    fields = fields_by_path[paths[0]]
    if any(fields_by_path[path] != fields for path in paths):
        names = " and ".join(path.name for path in paths)
        raise InputError(f"{location.weights_path}: {names} describe different models. Keep one, or pass --variant.")
    return paths[0], fields


def _find_vocabulary_file(location: CheckpointLocation, is_official: bool) -> Path:
    directories = [".", ".."]
    if is_official:  # the published models share one vocabulary
        directories += [f"../{name}" for name in OFFICIAL_FILES]
    for directory in directories:
        path = location.find_sibling_file(f"{directory}/{upstream.VOCABULARY_FILE}")
        if path:
            return path
    candidates = location.find_siblings("vocab*.txt")
    if len(candidates) == 1:
        return candidates[0]
    raise InputError(
        f"{location.weights_path}: there is no {upstream.VOCABULARY_FILE} beside these weights. Put the one that "
        "they were trained with there, or pass --token-list (init_token_list in training)."
    )


def _read_license(location: CheckpointLocation) -> str | None:
    """Return the `license` field of the model card's front matter."""
    card = location.find_sibling_file("README.md") or location.find_sibling_file("../README.md")
    if card is None:
        return None
    try:
        text = card.read_text("utf-8-sig", "replace")
    except OSError:
        return None
    front_matter = re.match(r"---\r?\n(.*?)\n---", text, re.DOTALL)
    if front_matter is None:
        return None
    match = re.search(r"(?m)^license: *[\"']?([\w.+-]+)", front_matter[1])
    return match[1] if match else None


def read_upstream_vocabulary(path: Path, token_count: int) -> list[str]:
    """Return the tokens at the ids that upstream assigns, for an embedding of `token_count` tokens.

    A token's id is the index of its last line, and a row that no token maps to gets a placeholder. Upstream sizes the
    embedding by the distinct lines. If `token_count` does not match the file, neither does the length of the result.
    """
    lines = [line for _, line in read_lines(path, "token list")]
    # A line with trailing whitespace defines its token only if no line has the exact token.
    ids = {trim_token(line): index for index, line in enumerate(lines) if line}
    ids |= {line: index for index, line in enumerate(lines) if line and line == trim_token(line)}
    tokens_by_id = {index: token for token, index in ids.items()}
    used_line_count = max((index + 1 for index, line in enumerate(lines) if line), default=0)
    is_matching = token_count == len(set(lines)) or used_line_count <= token_count <= len(lines)
    length = token_count if is_matching else used_line_count
    return [tokens_by_id.get(index, f"<unused_{index}>") for index in range(length)]

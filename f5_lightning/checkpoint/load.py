"""The single entry point for loading a model from a checkpoint file."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from f5_lightning.checkpoint import detect
from f5_lightning.checkpoint.adapters import BASE_DIRECTORY, EMBEDDING_KEY, compute_weights_checksum, merge_adapters
from f5_lightning.checkpoint.locate import EXPORTED_WEIGHTS, CheckpointLocation, resolve_checkpoint, resolve_local_file
from f5_lightning.checkpoint.spec import (
    EMA_KEY,
    EXPORT_KEY,
    EXPORT_VERSION,
    FORMAT_VERSION,
    SPEC_KEY,
    VERSION_KEY,
    ModelSpec,
)
from f5_lightning.checkpoint.tensor_files import check_token_order, read_spec, read_tensor_file, read_token_metadata
from f5_lightning.checkpoint.upstream import VOCABULARY_FILE, from_upstream
from f5_lightning.errors import InputError, check_format_version, format_list
from f5_lightning.f5tts import F5TTS
from f5_lightning.hub import HubRequestError
from f5_lightning.plugins import check_plugin_allowed
from f5_lightning.settings import read_mapping
from f5_lightning.text.pinyin import F5_G2P_NAMES, get_tokenizer_rule
from f5_lightning.text.vocabulary import read_token_list

BLOCKS_PREFIX = "flow.dit.blocks."
EXPORT_CONFIG = "config.json"
TOKEN_FILES = {"f5_lightning": "tokens.txt", "upstream": VOCABULARY_FILE}
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LoadedCheckpoint:
    """A checkpoint's contents. `weights` has this package's parameter names, and its shapes match `spec`."""

    spec: ModelSpec
    weights: dict[str, Tensor]
    location: CheckpointLocation
    kind: str
    weights_kind: str
    """"ema" or "live"."""
    step: int | None = None

    def build_model(self, allow_plugins: bool = False) -> F5TTS:
        block = self.spec.architecture.block
        if block is None:
            model = build_empty_model(self.spec)
        else:
            check_plugin_allowed(block.target, "block", allow_plugins)
            # Not on the meta device, because the block may have tensors that its state dict omits.
            model = F5TTS(**get_constructor_arguments(self.spec))
            _check_shapes(self.weights, model.state_dict(), self.location.weights_path)
        model.load_state_dict({name: tensor.float() for name, tensor in self.weights.items()}, assign=True)
        return model.eval()


def load_model(path: str | Path, *, allow_plugins: bool = False, **constructor_arguments: Any) -> F5TTS:
    """Load a model in eval mode. `path` is any value that `--checkpoint` accepts.

    `constructor_arguments` are those of `F5TTS`, which only bare weights need, or `variant`, `weights`
    and `tokenizer_rule`. `allow_plugins` imports a custom block that the checkpoint names.
    """
    return open_checkpoint(path, **constructor_arguments).build_model(allow_plugins)


def open_checkpoint(
    source: str | Path,
    weights: str | None = None,
    variant: str | None = None,
    tokenizer_rule: str | None = None,
    **arguments: Any,
) -> LoadedCheckpoint:
    """`weights` is "ema" or "live"; by default the EMA, if there is one. `tokenizer_rule` is for bare weights."""
    if tokenizer_rule not in (None, *F5_G2P_NAMES):
        raise InputError(f"Unknown tokenizer_rule {tokenizer_rule!r}. Choose from: {', '.join(F5_G2P_NAMES)}.")
    location = resolve_checkpoint(source)
    path = location.weights_path
    token_list = arguments.pop("token_list", None)
    if token_list is not None:
        arguments["token_list"] = resolve_local_file(token_list) if isinstance(token_list, str | Path) else token_list
    content = read_tensor_file(path)
    export_config = None if VERSION_KEY in content else _read_export_config(location)
    if VERSION_KEY in content:
        checkpoint = _load_run_checkpoint(content, location, weights)
        tokens_name = "the token list"
    elif export_config:
        checkpoint, tokens_name = _load_export(content, location, export_config, weights)
    else:
        checkpoint, tokens_name = _load_external_checkpoint(content, location, weights, variant, arguments)
        arguments = {}  # already applied to `checkpoint.spec`
    if tokenizer_rule:
        checkpoint = _apply_tokenizer_rule(
            checkpoint, tokenizer_rule, is_recorded=VERSION_KEY in content or bool(export_config)
        )
    trained_tokens = read_token_metadata(path) or checkpoint.spec.tokens
    if arguments:
        checkpoint = replace(checkpoint, spec=_apply_overrides(checkpoint.spec, arguments))
    if "token_list" in arguments:
        token_source = arguments["token_list"]
        tokens_name = str(token_source) if isinstance(token_source, Path) else "the token list"
    check_weights_match_spec(checkpoint.weights, checkpoint.spec, path, tokens_name)
    check_token_order(checkpoint.spec.tokens, trained_tokens, tokens_name, path)
    return checkpoint


def get_constructor_arguments(spec: ModelSpec) -> dict[str, Any]:
    return {"token_list": spec.tokens, "feats_extract_config": spec.mel.to_dict(), **spec.architecture.to_dict()}


def build_empty_model(spec: ModelSpec) -> F5TTS:
    return _build_on_meta_device(get_constructor_arguments(spec))


def _build_on_meta_device(arguments: Mapping[str, Any]) -> F5TTS:
    """The model has the standard block instead of a custom one, so building it imports no user code."""
    standard_arguments: dict[str, Any] = {**arguments, "block": None}
    with torch.device("meta"):  # skips weight initialization
        return F5TTS(**standard_arguments)


def check_weights_match_spec(weights: Mapping[str, Tensor], spec: ModelSpec, path: Path, tokens_name: str) -> None:
    expected = build_empty_model(spec).state_dict()
    if EMBEDDING_KEY in weights and len(weights[EMBEDDING_KEY]) != len(expected[EMBEDDING_KEY]):
        raise InputError(
            f"{path}: these weights are for {len(weights[EMBEDDING_KEY]) - 1} tokens, but {tokens_name} has "
            f"{len(spec.tokens)}. Use the list that they were trained with."
        )
    if (
        spec.architecture.block
    ):  # `LoadedCheckpoint.build_model` checks a custom block's weights after importing its class
        expected = {name: tensor for name, tensor in expected.items() if not name.startswith(BLOCKS_PREFIX)}
        weights = {name: tensor for name, tensor in weights.items() if not name.startswith(BLOCKS_PREFIX)}
    _check_shapes(weights, expected, path)


def _check_shapes(weights: Mapping[str, Tensor], expected: Mapping[str, Tensor], path: Path) -> None:
    problems = []
    for name, tensor in expected.items():
        if name not in weights:
            problems.append(f"{name} is not in the file")
        elif weights[name].shape != tensor.shape:
            problems.append(f"{name} is {list(weights[name].shape)} in the file, but {list(tensor.shape)} in the model")
    problems += [f"{name} has no place in the model" for name in weights if name not in expected]
    if problems:
        raise InputError(f"{path}: the weights do not fit the model. Check its config.\n{format_list(problems)}")


def open_base_checkpoint(spec: ModelSpec, path: Path) -> LoadedCheckpoint:
    """Open the base model of the adapters at `path`: the copy in the run directory, or else the one on the hub."""
    assert spec.adapters
    copies = [directory / BASE_DIRECTORY for directory in path.absolute().parents[:3]]
    sources = [str(copy) for copy in copies if copy.is_dir()]
    if spec.lineage.base and spec.lineage.base.startswith("hf://"):
        sources.append(spec.lineage.base)
    for source in sources:
        try:
            base = open_checkpoint(source)
        except HubRequestError as error:
            raise HubRequestError(f"{path} holds only LoRA adapters, and no copy of their base. {error}") from error
        except InputError:
            continue
        if base.spec.adapters is None and compute_weights_checksum(base.weights) == spec.adapters.base_checksum:
            return base
    raise InputError(
        f"{path} holds only LoRA adapters for {spec.lineage.base}, and those weights were not found. Put the run's "
        f"{BASE_DIRECTORY}/ directory beside it. To share one self-contained model, use `f5-lightning export`."
    )


def _load_run_checkpoint(
    content: Mapping[str, Any], location: CheckpointLocation, requested_kind: str | None
) -> LoadedCheckpoint:
    check_format_version(location.weights_path, content[VERSION_KEY], FORMAT_VERSION)
    spec = read_spec(content, location.weights_path)
    state_items = content["state_dict"].items()  # the auxiliary heads' weights are used only in training
    live_weights = {name.removeprefix("model."): tensor for name, tensor in state_items if name.startswith("model.")}
    state_dicts = {"ema": dict(content[EMA_KEY]), "live": live_weights}
    weights_kind = _select_weights_kind(state_dicts, requested_kind, location.weights_path)
    weights = state_dicts[weights_kind]
    kind = "f5_lightning checkpoint"
    if spec.adapters:
        weights = open_base_checkpoint(spec, location.weights_path).weights
        merge_adapters(weights, state_dicts[weights_kind], spec.adapters)
        kind += f" of rank-{spec.adapters.rank} LoRA adapters"
        spec = spec.model_copy(update={"adapters": None})
    return LoadedCheckpoint(spec, weights, location, kind, weights_kind, content["global_step"])


def _read_export_config(location: CheckpointLocation) -> dict[str, Any] | None:
    path = location.find_sibling_file(EXPORT_CONFIG) if location.weights_path.name == EXPORTED_WEIGHTS else None
    if path is None:
        return None
    export_config = read_mapping(path)
    if EXPORT_KEY not in export_config:
        return None
    check_format_version(path, export_config[EXPORT_KEY], EXPORT_VERSION)
    return export_config


def _load_export(
    content: dict[str, Any], location: CheckpointLocation, export_config: dict[str, Any], requested_kind: str | None
) -> tuple[LoadedCheckpoint, str]:
    """Return the loaded export and the name of its token list."""
    layout = str(export_config.get("layout"))
    token_file = location.find_sibling_file(TOKEN_FILES.get(layout, "tokens.txt"))
    if token_file is None:
        raise InputError(f"{location.weights_path}: this export's token list is missing. Copy the entire directory.")
    fields = {**export_config.get(SPEC_KEY, {}), "tokens": read_token_list(token_file)}
    spec = read_spec({SPEC_KEY: fields}, location.weights_path.with_name(EXPORT_CONFIG))
    weights_kind = _select_weights_kind(
        {str(export_config.get("weights")): content}, requested_kind, location.weights_path
    )
    weights = from_upstream(content, build_empty_model(spec).state_dict()) if layout == "upstream" else content
    checkpoint = LoadedCheckpoint(
        spec, weights, location, f"export in {layout}'s layout", weights_kind, export_config.get("step")
    )
    return checkpoint, str(token_file)


def _load_external_checkpoint(
    content: dict[str, Any],
    location: CheckpointLocation,
    requested_kind: str | None,
    variant: str | None,
    arguments: Mapping[str, Any],
) -> tuple[LoadedCheckpoint, str]:
    """Return the loaded upstream or ESPnet3 checkpoint and the name of its token list."""
    state_dicts = detect.extract_state_dicts(content)
    weights_kind = _select_weights_kind(state_dicts, requested_kind, location.weights_path)
    spec, tokens_name = detect.infer_model_spec(location, state_dicts[weights_kind], variant, arguments)
    weights = from_upstream(state_dicts[weights_kind], build_empty_model(spec).state_dict())
    kind = "ESPnet3 checkpoint" if "state_dict" in content else "upstream checkpoint"
    step = next((content[key] for key in ("update", "global_step", "step") if key in content), None)
    checkpoint = LoadedCheckpoint(spec, weights, location, kind, weights_kind, None if step is None else int(step))
    return checkpoint, tokens_name


def _apply_tokenizer_rule(checkpoint: LoadedCheckpoint, rule: str, is_recorded: bool) -> LoadedCheckpoint:
    """Set the `rule` of external pinyin weights. A tokenizer that `is_recorded` in the checkpoint takes precedence."""
    text = checkpoint.spec.text
    current_rule = get_tokenizer_rule(text.config.get("g2p"))
    if current_rule == rule:
        return checkpoint
    if is_recorded or current_rule is None:
        log.warning(
            "Ignoring the tokenizer rule %s: %s specifies its own tokenizer.", rule, checkpoint.location.weights_path
        )
        return checkpoint
    text = text.model_copy(update={"config": text.config | {"g2p": F5_G2P_NAMES[rule]}})
    return replace(checkpoint, spec=checkpoint.spec.model_copy(update={"text": text}))


def _select_weights_kind(state_dicts: Mapping[str, Any], requested_kind: str | None, path: Path) -> str:
    if requested_kind:
        if requested_kind not in state_dicts:
            raise InputError(f"{path} has no {requested_kind} weights, only {' and '.join(state_dicts)}.")
        return requested_kind
    if "ema" in state_dicts:
        return "ema"
    log.info("%s has no EMA, so its live weights are used.", path)
    return next(iter(state_dicts))


def _apply_overrides(spec: ModelSpec, arguments: Mapping[str, Any]) -> ModelSpec:
    merged = get_constructor_arguments(spec) | dict(arguments)
    if isinstance(merged["token_list"], Path):
        merged["token_list"] = str(merged["token_list"])
    model = _build_on_meta_device(merged)
    architecture = model.architecture.from_dict(model.architecture.to_dict() | {"block": merged["block"]}, "the block")
    changes = {"architecture": architecture, "mel": model.log_mel.settings, "tokens": tuple(model.tokens)}
    return spec.model_copy(update=changes)

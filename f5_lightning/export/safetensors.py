"""Exports a directory with weights, configuration, tokens and a model card."""

import json
import logging
from pathlib import Path

import yaml
from safetensors.torch import save_file

from f5_lightning.checkpoint import upstream
from f5_lightning.checkpoint.adapters import EMBEDDING_KEY
from f5_lightning.checkpoint.load import EXPORT_CONFIG, TOKEN_FILES, LoadedCheckpoint
from f5_lightning.checkpoint.locate import EXPORTED_WEIGHTS
from f5_lightning.checkpoint.spec import EXPORT_KEY, EXPORT_VERSION, SPEC_KEY
from f5_lightning.checkpoint.tensor_files import build_token_metadata
from f5_lightning.errors import InputError
from f5_lightning.export.model_card import CardDetails, render_model_card
from f5_lightning.export.privacy import remove_corpus_words
from f5_lightning.export.upstream import check_upstream_compatibility, list_text_differences, move_space_token_first
from f5_lightning.files import write_atomically, write_text
from f5_lightning.outputs import OverwriteGuard
from f5_lightning.text.vocabulary import write_token_list

MODEL_CARD_FILE = "README.md"
UPSTREAM_CONFIG = "config.yaml"
log = logging.getLogger(__name__)


def export_safetensors(
    checkpoint: LoadedCheckpoint,
    directory: Path,
    layout: str = "f5_lightning",
    overwrite: bool = False,
    card: CardDetails | None = None,
) -> None:
    names = [EXPORTED_WEIGHTS, EXPORT_CONFIG, MODEL_CARD_FILE, TOKEN_FILES[layout]]
    if layout == "upstream":
        names.append(UPSTREAM_CONFIG)
    # An export may be the only copy of a model, so it is never recorded as replaceable.
    OverwriteGuard("export", overwrite).check_paths(directory / name for name in names)
    spec = checkpoint.spec.model_copy(update={"text": remove_corpus_words(checkpoint.spec.text)})
    weights = {name: tensor.float() for name, tensor in checkpoint.weights.items()}
    for name, tensor in weights.items():
        # One non-finite value makes the sum non-finite, and summing is much faster than testing each value.
        if not tensor.sum().isfinite():
            raise InputError(f"{checkpoint.location.weights_path}: {name} is not finite. Export an earlier checkpoint.")
    notes = []
    if layout == "upstream":
        check_upstream_compatibility(spec)
        spec, weights[EMBEDDING_KEY] = move_space_token_first(spec, weights[EMBEDDING_KEY])
        weights = upstream.to_upstream(weights, spec.architecture, checkpoint.step or 0)
        notes = list_text_differences(spec)
        write_text(directory / UPSTREAM_CONFIG, yaml.safe_dump(upstream.write_config(spec), sort_keys=False))
    for note in notes:
        log.warning("%s", note)
    metadata = {
        EXPORT_KEY: EXPORT_VERSION,
        "layout": layout,
        "weights": checkpoint.weights_kind,
        "step": checkpoint.step,
        SPEC_KEY: spec.model_dump(mode="json", exclude={"tokens"}),
    }
    with write_atomically(directory / EXPORTED_WEIGHTS) as partial:
        save_file(
            {name: tensor.contiguous() for name, tensor in weights.items()}, partial, build_token_metadata(spec.tokens)
        )
        # Delete the old weights first, so that an interruption never leaves them with the new configuration.
        (directory / EXPORTED_WEIGHTS).unlink(missing_ok=True)
        write_token_list(directory / TOKEN_FILES[layout], spec.tokens)
        write_text(directory / EXPORT_CONFIG, json.dumps(metadata, ensure_ascii=False, indent=1) + "\n")
        write_text(
            directory / MODEL_CARD_FILE,
            render_model_card(checkpoint, directory.absolute().name, layout, notes, card or CardDetails()),
        )
        partial.chmod((directory / MODEL_CARD_FILE).stat().st_mode)  # safetensors makes its files private

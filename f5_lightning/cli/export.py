"""`f5-lightning export`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from tyro.conf import Positional

from f5_lightning.cli.checkpoint_flags import AllowPlugins, Checkpoint, CheckpointFlags
from f5_lightning.cli.parsing import parse_flags
from f5_lightning.cli.synthesis_flags import VoiceFlags
from f5_lightning.errors import InputError
from f5_lightning.flags import BooleanFlag, DirectoryFlag, OptionalFlag

if TYPE_CHECKING:
    from f5_lightning.checkpoint.load import LoadedCheckpoint


@dataclass(frozen=True)
class OnnxFlags(VoiceFlags):
    """Settings that --format onnx embeds in the export."""

    vocoder: OptionalFlag[str] = None
    """a Vocos directory (default: the published one)"""
    steps: OptionalFlag[int] = None
    """default: the checkpoint's setting"""


@dataclass(frozen=True, kw_only=True)
class Flags:
    """Export a model to a directory for distribution."""

    checkpoint: Positional[Checkpoint]
    output: DirectoryFlag
    """the directory to write"""
    format: Literal["f5_lightning", "upstream", "onnx"] = "f5_lightning"
    """for the Hugging Face hub, for upstream's tools, or for onnxruntime"""
    license: OptionalFlag[str] = None
    """a hub identifier such as mit, for a model that has inherited none"""
    scores: OptionalFlag[Path] = None
    """a scores.json from `evaluate`, for the model card"""
    language: OptionalFlag[str] = None
    """for the model card, such as en; with --format onnx, that of the references"""
    overwrite: BooleanFlag = False
    """replace an earlier export"""
    allow_plugins: AllowPlugins = False
    loading: CheckpointFlags
    onnx: OnnxFlags


def main(arguments: Sequence[str]) -> None:
    flags = parse_flags(Flags, "export", arguments)
    if flags.format == "onnx":
        _export_onnx(flags)
        return
    if any(vars(flags.onnx).values()):
        raise InputError("Voices, --vocoder and --steps require --format onnx.")

    from f5_lightning.checkpoint.load import open_checkpoint
    from f5_lightning.export.model_card import load_card_details
    from f5_lightning.export.safetensors import export_safetensors

    checkpoint = open_checkpoint(flags.checkpoint, **vars(flags.loading))
    if flags.license:
        checkpoint = _apply_license(checkpoint, flags.license)
    card = load_card_details(checkpoint, flags.scores, flags.language)
    export_safetensors(checkpoint, flags.output, flags.format, flags.overwrite, card)
    print(f"Wrote the {'EMA' if checkpoint.weights_kind == 'ema' else 'live'} weights to {flags.output}")


def _apply_license(checkpoint: "LoadedCheckpoint", license_id: str) -> "LoadedCheckpoint":
    provenance = checkpoint.spec.lineage
    if provenance.licence not in (None, license_id):
        raise InputError(f"These weights have the license {provenance.licence}, which --license cannot override.")
    provenance = provenance.from_dict(provenance.to_dict() | {"licence": license_id}, "--license")
    return replace(checkpoint, spec=checkpoint.spec.model_copy(update={"lineage": provenance}))


def _export_onnx(flags: Flags) -> None:
    onnx = flags.onnx
    if flags.scores:
        raise InputError("--scores is for a model card, which --format onnx does not write.")
    if not (onnx.ref_audio or onnx.voices) or flags.license or flags.overwrite:
        raise InputError("--format onnx needs --ref-audio or --voices, and takes neither --license nor --overwrite.")

    from f5_lightning.export.onnx import export_onnx
    from f5_lightning.synthesis.synthesizer import Synthesizer

    synthesizer = Synthesizer.from_checkpoint(
        flags.checkpoint, onnx.vocoder, "cpu", quality="best", allow_plugins=flags.allow_plugins, **vars(flags.loading)
    )
    request = {"steps": onnx.steps, "language": flags.language}
    voices = onnx.load_voices(synthesizer, request)
    difference = export_onnx(synthesizer.engine, voices, synthesizer.resolve_options(steps=onnx.steps), flags.output)
    print(f"Wrote {flags.output}. It differs from PyTorch by {difference:.1e}, relative to the output.")

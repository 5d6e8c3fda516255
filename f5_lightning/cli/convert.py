"""`f5-lightning convert`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from f5_lightning.cli.checkpoint_flags import AllowPlugins, Checkpoint, CheckpointFlags
from f5_lightning.cli.parsing import parse_flags
from f5_lightning.cli.synthesis_flags import ModelFlags, SamplingFlags
from f5_lightning.flags import OptionalFlag, OverwriteFlag


@dataclass(frozen=True, kw_only=True)
class Flags:
    """Convert a recording to another voice, with a model that was trained on speech units."""

    checkpoint: Checkpoint
    source: Path
    """the recording to convert"""
    ref_audio: Path
    """a few seconds of the target voice"""
    output: Path = Path("converted.wav")
    """a .wav, .flac, .mp3 or .opus file"""
    encoder: OptionalFlag[str] = None
    """the path of the unit encoder, if it was loaded from a directory"""
    overwrite: OverwriteFlag = False
    allow_plugins: AllowPlugins = False
    model: ModelFlags
    loading: CheckpointFlags
    sampling: SamplingFlags


def main(arguments: Sequence[str]) -> None:
    flags = parse_flags(Flags, "convert", arguments)

    from f5_lightning.audio.io import check_output_path
    from f5_lightning.audio.location import get_audio_file
    from f5_lightning.outputs import OverwriteGuard
    from f5_lightning.synthesis.synthesizer import Synthesizer

    check_output_path(flags.output)
    overwrite_guard = OverwriteGuard("convert", flags.overwrite)
    overwrite_guard.check_paths([flags.output], [get_audio_file(flags.source), get_audio_file(flags.ref_audio)])
    synthesizer = Synthesizer.from_checkpoint(
        flags.checkpoint,
        encoder=flags.encoder,
        allow_plugins=flags.allow_plugins,
        **vars(flags.model),
        **vars(flags.loading),
    )
    speech = synthesizer.convert(flags.source, flags.ref_audio, **vars(flags.sampling))
    speech.save(flags.output)
    overwrite_guard.record_files(flags.output)
    print(f"Wrote {speech.seconds:.1f} s to {flags.output}")

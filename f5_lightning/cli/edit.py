"""`f5-lightning edit`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from tyro.conf import arg, create_mutex_group

from f5_lightning.cli.checkpoint_flags import Checkpoint
from f5_lightning.cli.parsing import parse_flags
from f5_lightning.cli.synthesis_flags import PUBLISHED_MODEL, SynthesisFlags
from f5_lightning.cli.text_flags import read_input_text
from f5_lightning.flags import OptionalFlag, OverwriteFlag, RepeatedFlag

TRANSCRIPT_GROUP = create_mutex_group(required=True, title="what the recording says")
CORRECTED_GROUP = create_mutex_group(required=True, title="what it should say")


@dataclass(frozen=True, kw_only=True)
class Flags(SynthesisFlags):
    """Replace words in a recording."""

    audio: Path
    """the recording"""
    transcript: Annotated[OptionalFlag[str], TRANSCRIPT_GROUP] = None
    transcript_file: Annotated[OptionalFlag[Path], TRANSCRIPT_GROUP] = None
    corrected: Annotated[OptionalFlag[str], CORRECTED_GROUP] = None
    corrected_file: Annotated[OptionalFlag[Path], CORRECTED_GROUP] = None
    output: Path
    """with .wav or .flac, samples outside the edits are unchanged"""
    times: Annotated[RepeatedFlag[tuple[float, float]], arg(metavar="START END")]
    """the seconds to replace, once for each change (default: found by alignment)"""
    checkpoint: Checkpoint = PUBLISHED_MODEL
    overwrite: OverwriteFlag = False


def main(arguments: Sequence[str]) -> None:
    flags = parse_flags(Flags, "edit", arguments)
    transcript = read_input_text(flags.transcript, flags.transcript_file)
    corrected = read_input_text(flags.corrected, flags.corrected_file)

    from f5_lightning.audio.io import check_output_path
    from f5_lightning.audio.location import get_audio_file
    from f5_lightning.outputs import OverwriteGuard

    check_output_path(flags.output)
    overwrite_guard = OverwriteGuard("edit", flags.overwrite)
    overwrite_guard.check_paths([flags.output], [get_audio_file(flags.audio)])
    synthesizer = flags.load_synthesizer(flags.checkpoint)
    times = flags.times or None
    edited, changes = synthesizer.edit(flags.audio, transcript, corrected, times, **flags.get_request_options())
    edited.save(flags.output)
    overwrite_guard.record_files(flags.output)
    for change in changes:
        time_range = f"{change.start:.2f} to {change.end:.2f} s"
        print(f"{time_range}: '{change.old}' is now '{change.new}' ({change.seconds:.2f} s)")
    print(f"Wrote {flags.output}")

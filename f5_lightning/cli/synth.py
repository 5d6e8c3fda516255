"""`f5-lightning synth`, or `python synth.py`. It uses plain flags, because Hydra's grammar would alter the text."""

import logging
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from tyro.conf import arg, create_mutex_group

from f5_lightning.audio.location import get_audio_file
from f5_lightning.cli.checkpoint_flags import Checkpoint
from f5_lightning.cli.parsing import parse_flags
from f5_lightning.cli.synthesis_flags import PUBLISHED_MODEL, SynthesisFlags, VoiceFlags
from f5_lightning.cli.text_flags import read_input_text
from f5_lightning.errors import InputError, TextError
from f5_lightning.flags import BooleanFlag, OptionalFlag, OverwriteFlag

if TYPE_CHECKING:
    from f5_lightning.synthesis.synthesizer import Synthesizer

DEFAULT_OUTPUT = Path("speech.wav")
TEXT_SOURCE_GROUP = create_mutex_group(required=True, title="input text")


@dataclass(frozen=True, kw_only=True)
class Flags(SynthesisFlags):
    """Synthesize speech in the voice of a reference recording."""

    text: Annotated[OptionalFlag[str], TEXT_SOURCE_GROUP] = None
    """[pause 1.5] inserts a silence, and [name] selects one of --voices"""
    text_file: Annotated[OptionalFlag[Path], TEXT_SOURCE_GROUP] = None
    """a text, Markdown or EPUB file; run again to resume or update"""
    list: Annotated[OptionalFlag[Path], TEXT_SOURCE_GROUP] = None
    """a TSV of name, prompt text, prompt audio and text"""
    checkpoint: Checkpoint = PUBLISHED_MODEL
    output: Annotated[OptionalFlag[Path], arg(help_behavior_hint=f"(default: {DEFAULT_OUTPUT})")] = None
    """a .wav, .flac, .mp3 or .opus file"""
    subtitles: OptionalFlag[Path] = None
    """an .srt file to write too"""
    output_dir: OptionalFlag[Path] = None
    """where --list writes each <name>.wav"""
    audio_root: OptionalFlag[Path] = None
    """the base directory of the list's prompts (default: the list's directory)"""
    duration: OptionalFlag[float] = None
    """the total duration in seconds, instead of --speed"""
    retries: OptionalFlag[int] = None
    """check each chunk with Whisper, and regenerate it up to this many times"""
    dry_run: BooleanFlag = False
    """print the text, voices and pauses without generating audio"""
    overwrite: OverwriteFlag = False
    voice: VoiceFlags

    def get_request_options(self) -> dict[str, Any]:
        return super().get_request_options() | {"duration": self.duration, "retries": self.retries}


def main(arguments: Sequence[str]) -> None:
    flags = parse_flags(Flags, "synth", arguments)
    if flags.dry_run:  # stdout is reserved for the plan
        logging.getLogger("f5_lightning").handlers = [logging.StreamHandler(sys.stderr)]
    if flags.list:
        _check_list_flags(flags)
        _synthesize_list(flags.list, flags)
        return
    _check_text_flags(flags)
    text = read_input_text(flags.text, flags.text_file)
    try:
        _synthesize_text(text, flags)
    except TextError as error:
        if flags.text_file and error.line_numbers:
            raise InputError(f"{flags.text_file}, {error}") from None
        raise


def _check_list_flags(flags: Flags) -> None:
    has_text_flags = flags.output or flags.subtitles or any(vars(flags.voice).values())
    if has_text_flags or not (flags.output_dir or flags.dry_run):
        raise InputError("--list needs --output-dir, and takes no reference, --voices, --output or --subtitles.")


def _check_text_flags(flags: Flags) -> None:
    needs_reference = flags.voice.ref_text or not (flags.voice.voices or flags.dry_run)
    if flags.output_dir or (needs_reference and not flags.voice.ref_audio):
        raise InputError("A text needs --ref-audio or --voices, and is written to --output, not --output-dir.")


def _load_synthesizer(flags: Flags) -> "Synthesizer":
    if flags.dry_run:  # avoids downloading a vocoder
        return flags.load_synthesizer(flags.checkpoint, vocoder="griffin-lim")
    return flags.load_synthesizer(flags.checkpoint)


def _synthesize_list(path: Path, flags: Flags) -> None:
    from tqdm import tqdm

    from f5_lightning.outputs import OverwriteGuard
    from f5_lightning.synthesis.request_lists import preview_list, read_list, synthesize_list

    requests = read_list(path, flags.output_dir or Path(), flags.audio_root)
    if flags.dry_run:
        print("\n".join(preview_list(_load_synthesizer(flags), requests, flags.get_request_options())))
        return
    overwrite_guard = OverwriteGuard("synth", flags.overwrite)
    prompts = [get_audio_file(request.ref_audio) for request in requests]
    overwrite_guard.check_paths([request.output for request in requests], [path, *prompts])
    synthesizer = _load_synthesizer(flags)
    results = synthesize_list(synthesizer, requests, synthesizer.resolve_options(**flags.get_request_options()))
    for request, _ in zip(tqdm(requests, disable=None), results, strict=True):
        overwrite_guard.record_files(request.output)
    print(f"Wrote {len(requests)} file(s) to {flags.output_dir}")


def _synthesize_text(text: str, flags: Flags) -> None:
    from f5_lightning.audio.io import check_output_path
    from f5_lightning.outputs import OverwriteGuard
    from f5_lightning.synthesis.request_lists import load_voices

    output = flags.output or DEFAULT_OUTPUT
    check_output_path(output)
    overwrite_guard = OverwriteGuard("synth", flags.overwrite)
    inputs = _list_input_paths(flags)
    if not flags.dry_run:
        overwrite_guard.check_paths([output, flags.subtitles], inputs)
    synthesizer = _load_synthesizer(flags)
    voice = flags.voice
    request = flags.get_request_options()
    if voice.voices:
        request["voices"] = load_voices(synthesizer, voice.voices, synthesizer.resolve_options(**request))
    if flags.dry_run:
        print("\n".join(synthesizer.preview(text, voice.ref_audio, voice.ref_text, **request)))
        return
    seconds = synthesizer.write(
        text,
        output,
        voice.ref_audio,
        voice.ref_text,
        subtitles=flags.subtitles,
        chunk_dir=output.with_suffix(".chunks") if flags.text_file else None,
        **request,
    )
    overwrite_guard.record_files(output, flags.subtitles)
    print(f"Wrote {seconds:.1f} s to {output}")


def _list_input_paths(flags: Flags) -> list[Path | None]:
    from f5_lightning.synthesis.request_lists import read_voices

    recordings = [flags.voice.ref_audio]
    if flags.voice.voices:
        recordings += [audio for audio, *_ in read_voices(flags.voice.voices).values()]
    return [flags.text_file, flags.voice.voices, flags.reading.lexicon, *map(get_audio_file, recordings)]

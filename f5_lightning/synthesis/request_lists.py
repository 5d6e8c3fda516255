"""Request lists in the f5_lightning, Seed-TTS or LibriSpeech-PC layout, and tables of named voices."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from f5_lightning.audio.io import check_output_path
from f5_lightning.audio.location import get_audio_file
from f5_lightning.errors import InputError, RowErrors
from f5_lightning.files import read_lines
from f5_lightning.outputs import protect_inputs
from f5_lightning.synthesis.chunk import Chunk, Voice
from f5_lightning.synthesis.options import Options
from f5_lightning.synthesis.script import DEFAULT_VOICE
from f5_lightning.synthesis.speech import Speech
from f5_lightning.synthesis.synthesizer import Synthesizer
from f5_lightning.tables import SNIFFED_LINES, Table

_COLUMNS = {
    "name": ("id", "wav name"),
    "prompt text": ("ref text", "reference text", "prompt transcription"),
    "prompt audio": ("ref audio", "reference audio", "prompt wav"),
    "text": ("gen text", "target text"),
}
LIST_TABLE = Table("list", _COLUMNS, required=4)
SEED_TTS_TABLE = Table("list", {**_COLUMNS, "true audio": ()}, required=4, separator="|", ragged=True)
LIBRISPEECH_TABLE = Table("list", dict.fromkeys(["prompt", "a", "prompt text", "name", "b", "text"], ()), required=6)
VOICE_TABLE = Table(
    "table of voices",
    {"name": ("voice",), "audio": _COLUMNS["prompt audio"], "text": _COLUMNS["prompt text"], "language": ("lang",)},
    required=2,
    ragged=True,
)
_LIBRISPEECH_ROW = re.compile(r"\d+-\d+-\d+\t[\d.]+\t[^\t]*\t\d+-\d+-\d+\t")
PLANNING_BATCH_SIZE = 256


class Request(NamedTuple):
    name: str
    output: Path
    ref_text: str
    ref_audio: Path
    text: str
    source_location: str


def read_list(path: Path, output_dir: Path, audio_root: Path | None = None) -> list[Request]:
    """Prompt paths are relative to `audio_root`, or else to the directory of `path`."""
    root = audio_root or path.parent
    requests = []
    first_lines: dict[str, int] = {}
    for number, row in _detect_layout(path).read_rows(path):
        name = row["name"]
        source_location = f"{path}:{number}"
        if not re.fullmatch(r"[^/\\]+", name) or len(name.encode()) > 200:
            raise InputError(
                f"{source_location}: the name '{name}' cannot be a file's name. Use a short one without / or \\."
            )
        # Names that differ only in case are one file on Windows and macOS.
        first = first_lines.setdefault(name.casefold(), number)
        if first != number:
            raise InputError(f"{source_location}: the name '{name}' is already on line {first}. Give each row its own.")
        if not (row.get("prompt") or row.get("prompt audio")):
            raise InputError(
                f"{source_location}: this row has no prompt audio. Fill it in, or remove the row if it is a title."
            )
        audio = _get_librispeech_path(row["prompt"], root) if row.get("prompt") else root / row["prompt audio"]
        requests.append(
            Request(name, output_dir / f"{name}.wav", row["prompt text"], audio, row["text"], source_location)
        )
    return requests


def _get_librispeech_path(name: str, root: Path) -> Path:
    subset = root / "test-clean" if (root / "test-clean").is_dir() else root
    speaker_and_chapter = name.split("-")[:2]
    return subset.joinpath(*speaker_and_chapter, f"{name}.flac")


def _detect_layout(path: Path) -> Table:
    lines = [line for _, line in islice(read_lines(path, "list"), SNIFFED_LINES)]
    if any(map(_LIBRISPEECH_ROW.match, lines)):
        return LIBRISPEECH_TABLE
    separator = LIST_TABLE.detect_separator(lines)
    is_piped = separator == "|" or (separator is None and not any("\t" in line for line in lines))
    return SEED_TTS_TABLE if is_piped and any("|" in line for line in lines) else LIST_TABLE


def synthesize_list(synthesizer: Synthesizer, requests: Sequence[Request], options: Options) -> Iterator[Speech]:
    """Write each request's output file. All rows are validated before any is synthesized."""
    protect_inputs(
        [request.output for request in requests], [get_audio_file(request.ref_audio) for request in requests]
    )

    @lru_cache(PLANNING_BATCH_SIZE)
    def load_voice(audio: Path, text: str) -> Voice:
        return synthesizer.prepare_request_voice(audio, text, options)

    def plan_request(request: Request) -> list[Chunk]:
        return synthesizer.plan_text(
            request.text, {DEFAULT_VOICE: load_voice(request.ref_audio, request.ref_text)}, options
        )

    errors = RowErrors()
    first_plans: list[list[Chunk]] = []
    for request in requests:
        try:
            check_output_path(request.output)
            chunks = plan_request(request)
            if len(first_plans) < PLANNING_BATCH_SIZE:
                first_plans.append(chunks)
        except InputError as error:
            errors.add_error(f"{request.source_location}: {error}")
    errors.raise_if_any("Nothing was written.")

    def synthesize_requests() -> Iterator[Speech]:
        for start in range(0, len(requests), PLANNING_BATCH_SIZE):
            batch = requests[start : start + PLANNING_BATCH_SIZE]
            plans = list(map(plan_request, batch)) if start else first_plans
            for request, speech in zip(batch, synthesizer.synthesize_plans(plans, options), strict=True):
                speech.save(request.output)
                yield speech

    return synthesize_requests()


def preview_list(synthesizer: Synthesizer, requests: Sequence[Request], options: Mapping[str, Any]) -> list[str]:
    """Return each request's output file name, followed by its preview lines."""
    errors = RowErrors()
    lines = []
    for request in requests:
        try:
            lines.append(request.output.name)
            lines += synthesizer.preview(request.text, request.ref_audio, request.ref_text, **options)
        except InputError as error:
            errors.add_error(f"{request.source_location}: {error}")
    errors.raise_if_any()
    return lines


def read_voices(path: Path) -> dict[str, tuple[Path, str, str, str]]:
    """Each name's audio, transcript, language and line."""
    voices: dict[str, tuple[Path, str, str, str]] = {}
    for number, row in VOICE_TABLE.read_rows(path):
        name = row["name"].strip("[]")
        if not name or name.casefold() in map(str.casefold, voices):
            raise InputError(f"{path}:{number}: each voice needs a name of its own, but this one has '{name}'.")
        if not row["audio"]:
            raise InputError(f"{path}:{number}: this row has no audio. Fill it in, or remove the row if it is a title.")
        voices[name] = (path.parent / row["audio"], row["text"], row["language"], f"{path}:{number}")
    return voices


def load_voices(synthesizer: Synthesizer, path: Path, options: Options) -> dict[str, Voice]:
    voices = {}
    for name, (audio, text, language, source_location) in read_voices(path).items():
        try:
            voices[name] = synthesizer.prepare_request_voice(audio, text, options, language)
        except InputError as error:
            raise InputError(f"{source_location}: {error}") from error
    return voices

"""A Kaldi data directory: `wav.scp` and `text`, and perhaps `segments` and `utt2spk`."""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from f5_lightning.audio.location import Location
from f5_lightning.corpora.source import (
    NO_TRANSCRIPT,
    Entry,
    SourceDirectory,
    list_search_directories,
    resolve_index_path,
)
from f5_lightning.data.manifest import ProblemKind, get_problem_kind, parse_clip_row
from f5_lightning.errors import InputError
from f5_lightning.files import read_lines

NAME = "a Kaldi directory"
_FILE = r"(?P<file>[^-\0][^\0]*)"
_RATE = r"\d+k?"
# For each program, the argument pattern that changes only the format or sample rate. Each argument ends in \0.
_DECODERS = {
    "cat": rf"{_FILE} ",
    "flac": rf"(?:(?:-[cds]+|--(?:stdout|decode|silent|totally-silent)) )+{_FILE} ",
    "sph2pipe": rf"(?:-f (?:wav|rif) |-p |-c (?P<channel>[12]) )*{_FILE} ",
    "sox": rf"(?:-[GRq] |-t (?:wav|flac|mp3|sph) )*{_FILE} "
    rf"(?:-t \.?wav |-r {_RATE} |-b \d+ |-c 1 |-e signed(?:-integer)? )*- (?:rate {_RATE} )?",
    "ffmpeg": r"(?:-(?:nostdin|y|hide_banner) |-(?:v|loglevel) \w+ )*"
    rf"-i {_FILE} (?:-f wav |-(?:ar|ab) {_RATE} |-ac 1 |-vn |-(?:acodec|c:a) pcm_s16le )*(?:-|pipe:1?) ",
}
_SHELL_SYNTAX = re.compile(r"[|;&<>$`*\0]")


def find_inputs(directory: SourceDirectory) -> list[Path]:
    return directory.match_files(r"wav\.scp")


def read_entries(path: Path, directory: SourceDirectory) -> Iterator[Entry]:
    recordings = _read_mapping(path)
    speakers = _read_mapping(directory.find_child("utt2spk"))
    segments = _read_mapping(directory.find_child("segments"))
    text_file = directory.find_child("text")
    directories = list_search_directories(path)
    split = directory.infer_split(path)
    untranscribed = dict(segments or recordings)

    def iter_rows() -> Iterator[tuple[str, str, str]]:
        for row in _read_rows(text_file) if text_file else []:
            untranscribed.pop(row[1], None)
            yield row
        yield from ((f"{directory.path / 'text'}, {name}", name, "") for name in untranscribed)

    for source_location, name, text in iter_rows():
        segment = segments.get(name, "").split()
        span = segment[1:]
        recording = "".join(segment[:1]) if segments else name
        audio = recordings.get(recording, "")
        location = parse_decode_command(audio) if audio.endswith("|") else Location(audio)
        if location:
            location = location._replace(path=resolve_index_path(location.path, *directories))
        row = dict(zip(("start", "end"), span, strict=False))
        row["id"] = directory.qualify_id(name)
        row["audio"] = str(location or "")
        row["text"] = text
        row["speaker"] = speakers.get(name, "")
        clip, problem = parse_clip_row(row, str(directory.path), source_location)
        if not audio or (segments and len(span) < 2):
            problem = "wav.scp and segments have no audio for this id"
        elif not location:
            problem = "its wav.scp entry is a command that does more than decode, and none is run. Pass a file there"
        elif get_problem_kind(problem) is ProblemKind.EMPTY_TEXT:
            problem = NO_TRANSCRIPT
        yield Entry(clip, problem, split)


def _read_rows(path: Path) -> Iterator[tuple[str, str, str]]:
    for number, line in read_lines(path, "Kaldi file"):
        cells = line.split(maxsplit=1)
        if cells:
            yield f"{path}:{number}", cells[0], "".join(cells[1:]).strip()


def _read_mapping(path: Path | None) -> dict[str, str]:
    values: dict[str, str] = {}
    for source_location, key, value in _read_rows(path) if path else []:
        if values.setdefault(key, value) != value:
            raise InputError(f"{source_location}: '{key}' is already on an earlier line, with another value. Keep one.")
    return values


def parse_decode_command(entry: str) -> Location | None:
    """Return the audio location that a command such as `flac -c -d -s FILE |` decodes, or None for other commands.

    The command is only parsed, never run.
    """
    command = entry.removesuffix("|")
    try:
        program, *arguments = shlex.split(command)
    except ValueError:
        return None
    pattern = _DECODERS.get(PurePosixPath(program).name)
    if not pattern or _SHELL_SYNTAX.search(command):
        return None
    match = re.fullmatch(pattern.replace(" ", r"\x00"), "".join(f"{word}\0" for word in arguments))
    if not match or "://" in match["file"]:
        return None
    channel = match.groupdict().get("channel")
    return Location(match["file"], channel=int(channel) - 1 if channel else None)

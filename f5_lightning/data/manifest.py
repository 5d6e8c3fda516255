"""The manifest: one clip a line, as `id`, `audio`, `text` and optionally `speaker`, `language` and `dataset`."""

import math
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from enum import StrEnum
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple, Self

from f5_lightning.audio.location import Location
from f5_lightning.data.audio_keys import normalize_path
from f5_lightning.errors import RowErrors
from f5_lightning.files import write_lines
from f5_lightning.tables import ERROR_KEY, Table, escape_cell

COLUMNS = {
    "id": ("utt id", "utterance id", "utt", "name", "key"),
    "audio": ("audio path", "wav path", "path", "wav", "audio file", "file", "file name", "filename", "audio filepath"),
    "text": ("transcript", "transcription", "sentence"),
    "speaker": ("speaker id", "speaker name", "spk", "client id"),
    "language": ("lang", "locale"),
    "dataset": ("corpus",),
}
SPAN_COLUMNS = {"start": ("start time", "begin", "offset"), "end": ("end time", "stop"), "duration": ()}
MANIFEST = Table("manifest", COLUMNS, required=3, only_by_name=SPAN_COLUMNS)


class ProblemKind(StrEnum):
    """Why a row cannot be used. The values are headings in the report of `prepare`."""

    BAD_ROW = "bad row"
    EMPTY_TEXT = "empty text"
    TRANSCRIPT_MISMATCH = "transcript mismatch"
    REMOVED = "removed by you"


class RowProblem(str):
    """A message about a row, with its `kind`. A plain string has the kind `BAD_ROW`."""

    kind: ProblemKind

    def __new__(cls, message: str, kind: ProblemKind = ProblemKind.BAD_ROW) -> Self:
        problem = super().__new__(cls, message)
        problem.kind = kind
        return problem


def get_problem_kind(problem: str) -> ProblemKind:
    return problem.kind if isinstance(problem, RowProblem) else ProblemKind.BAD_ROW


class Clip(NamedTuple):
    id: str
    audio: str
    """An absolute `Location`."""
    text: str
    speaker: str = ""
    language: str = ""
    dataset: str = ""
    source_location: str = ""
    """The file and line, for messages."""


def parse_clip_row(row: Mapping[str, str], directory: str, source_location: str) -> tuple[Clip, str]:
    """Return the clip in `row` and its error message, or an empty string. Paths are relative to `directory`."""
    audio = os.path.join(directory, row["audio"])  # noqa: PTH118 - pathlib would double the time for a row
    problem = row.get(ERROR_KEY, "")
    if not problem and (row.get("start") or row.get("end")):
        try:
            audio = apply_span(audio, row.get("start", ""), row.get("end", ""), row.get("duration", ""))
        except ValueError as error:
            problem = str(error)
    if not (problem or (row["id"] and row["audio"] and row["text"])):
        column = next(name for name in COLUMNS if not row[name])
        kind = ProblemKind.EMPTY_TEXT if column == "text" else ProblemKind.BAD_ROW
        problem = RowProblem(f"the {column} column is empty", kind)
    labels = (row.get("speaker", ""), row.get("language", ""), row.get("dataset", ""))
    return Clip(row["id"], audio, row["text"], *labels, source_location), problem


def apply_span(audio: str, start: str, end: str, duration: str = "") -> str:
    """An `end` that is empty or -1 means the end of the file."""
    problem = f"the span '{start}' to '{end or duration}' must be two increasing times in seconds, such as 1.5"
    try:
        first = _parse_seconds(start or "0")
        last = _parse_seconds(end or "-1")
        if duration and not end:
            last = first + _parse_seconds(duration)
    except ValueError:
        raise ValueError(problem) from None
    limit = math.inf if last == -1 else last
    if not (0 <= first < limit and math.isfinite(last)):
        raise ValueError(problem)
    return str(Location.from_string(audio)._replace(start=first, end=None if last == -1 else last))


def _parse_seconds(cell: str) -> float:
    """Treat a comma as a decimal separator, unless it could be a thousands separator."""
    number = unicodedata.normalize("NFKC", cell)
    could_be_thousands = re.fullmatch(r"[1-9]\d{0,2},\d{3}", number)
    return float(number if could_be_thousands else number.replace(",", "."))


def read_manifest_rows(path: Path) -> Iterator[tuple[Clip, str]]:
    directory = str(path.absolute().parent)
    name = str(path)
    return (
        parse_clip_row(row, directory, f"{name}:{number}") for number, row in MANIFEST.read_rows(path, lenient=True)
    )


def read_manifest(path: Path) -> Iterator[Clip]:
    """Yield the valid rows, then raise one `InputError` that lists all invalid rows."""
    errors = RowErrors()
    for clip, problem in read_manifest_rows(path):
        if problem:
            errors.add_error(f"{clip.source_location}: {problem}")
        else:
            yield clip
    errors.raise_if_any()


def write_manifest(path: Path, clips: Iterable[Clip], width: int = len(COLUMNS)) -> None:
    write_lines(path, format_manifest_lines(path, clips, width))


def format_manifest_lines(path: Path, clips: Iterable[Clip], column_count: int) -> Iterator[str]:
    """Format the first `column_count` columns. Paths are relative, so the manifest can move together with its audio."""
    start = str(path.absolute().parent)
    get_prefix = lru_cache(maxsize=4096)(partial(_compute_path_prefix, start))

    def format_line(clip: Clip) -> str:
        directory, name = os.path.split(normalize_path(clip.audio))
        row = clip._replace(audio=get_prefix(directory) + name)
        return "\t".join(map(escape_cell, row[:column_count]))

    return map(format_line, clips)


def _compute_path_prefix(start: str, directory: str) -> str:
    """Return the path prefix for files in `directory`, as written in a manifest located in `start`."""
    real_directory = os.path.realpath(directory)
    for origin, target in ((start, directory), (os.path.realpath(start), real_directory)):
        relative_path = os.path.relpath(target or ".", origin)
        resolves_to_directory = os.path.realpath(Path(start, relative_path)) == real_directory  # symlinks affect `..`
        # A path that shares only the root with the manifest, such as /usr/share, does not move with it.
        if resolves_to_directory and Path(origin).parts[:2] == Path(target).parts[:2]:
            return "" if relative_path == "." else relative_path + os.sep
    return os.path.join(directory, "")  # noqa: PTH118

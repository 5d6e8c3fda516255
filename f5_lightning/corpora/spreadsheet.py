"""LJSpeech's metadata file as a spreadsheet saves it, with semicolons, tabs or commas instead of '|'."""

from collections.abc import Iterator
from pathlib import Path

from f5_lightning.corpora import ljspeech
from f5_lightning.corpora.source import Entry, SourceDirectory, read_first_lines
from f5_lightning.tables import find_separators

NAME = "a metadata file"


def find_inputs(directory: SourceDirectory) -> list[Path]:
    return [
        path
        for path in directory.list_index_candidates(r"metadata\.(csv|tsv|txt)")
        if _detect_separator(path, directory)
    ]


def read_entries(path: Path, directory: SourceDirectory) -> Iterator[Entry]:
    return ljspeech.read_entries(path, directory, _detect_separator(path, directory))


def _detect_separator(path: Path, directory: SourceDirectory) -> str:
    """Return the separator that yields a header, or a first column that names audio files."""

    def matches_layout(rows: list[list[str]]) -> bool:
        return any(
            ljspeech.TABLE.parse_header(cells) or (cells[1:] and ljspeech.has_audio(cells[0], directory))
            for cells in rows
        )

    return next(find_separators(read_first_lines(path), "\t;,", matches_layout), "")

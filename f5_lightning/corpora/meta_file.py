"""The 8-column meta file of Multilingual_Text_to_Speech: id|speaker|language|audio|mel|linear|text|phonemes."""

import os
from collections.abc import Iterator
from pathlib import Path

from f5_lightning.corpora.source import Entry, SourceDirectory, read_first_lines
from f5_lightning.data.manifest import Clip, parse_clip_row
from f5_lightning.errors import InputError
from f5_lightning.files import is_audio
from f5_lightning.tables import Table

NAME = "an 8-column meta file"
DEFAULT_LANGUAGE = "en-us"
_COLUMNS = ("id", "speaker", "language", "audio", "mel", "linear", "text", "phonemes")
TABLE = Table("meta file", dict.fromkeys(_COLUMNS, ()), required=7, separator="|", ragged=True)


def find_inputs(directory: SourceDirectory) -> list[Path]:
    paths = directory.list_index_candidates(r"(meta|train|val)\.txt|metadata\.csv")
    return [path for path in paths if _is_meta_file(read_first_lines(path))]


def _is_meta_file(lines: list[str]) -> bool:
    if any(line.count("|") == len(_COLUMNS) - 1 for line in lines):
        return True
    # Spreadsheet export: only the numeric first column distinguishes it from other tables of this width.
    rows = TABLE.parse_first_rows(lines)
    return bool(rows) and all(map(_is_numbered_row, rows))


def _is_numbered_row(cells: list[str]) -> bool:
    has_eight_cells = len(cells) >= len(_COLUMNS) and not any(cells[len(_COLUMNS) :])
    return has_eight_cells and cells[0].isdecimal() and is_audio(cells[_COLUMNS.index("audio")])


def read_entries(path: Path, directory: SourceDirectory) -> Iterator[Entry]:
    split = directory.infer_split(path)
    for number, row in TABLE.read_rows(path, lenient=True):
        row["id"] = directory.qualify_id(f"{path.stem}_{row['id']}")  # ids restart at 0 in each file
        yield Entry(*parse_clip_row(row, str(directory.path), f"{path}:{number}"), split)


def format_meta_line(number: int, clip: Clip, directory: Path, phonemes: str, mel: str = "", linear: str = "") -> str:
    """Format a row of a meta file. The audio path is relative to `directory`."""
    audio = Path(os.path.relpath(clip.audio, directory)).as_posix()
    cells = [f"{number:06d}", clip.speaker, clip.language or DEFAULT_LANGUAGE, audio, mel, linear, clip.text, phonemes]
    if any("|" in cell for cell in cells):
        raise InputError(f"{clip.source_location}: a meta file cannot contain a '|'. Remove it from this row.")
    return "|".join(cells)

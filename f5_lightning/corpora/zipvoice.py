"""ZipVoice's TSV: id, text and audio, and perhaps a start and an end."""

from collections.abc import Iterator
from pathlib import Path

from f5_lightning.corpora.source import (
    Entry,
    SourceDirectory,
    list_search_directories,
    read_first_lines,
    resolve_index_path,
)
from f5_lightning.data.manifest import COLUMNS, SPAN_COLUMNS, parse_clip_row
from f5_lightning.files import is_audio
from f5_lightning.tables import Table

NAME = "a ZipVoice TSV"
_COLUMNS = {name: (COLUMNS | SPAN_COLUMNS)[name] for name in ("id", "text", "audio", "start", "end")}
TABLE = Table("ZipVoice TSV", _COLUMNS, required=3, ragged=True)


def find_inputs(directory: SourceDirectory) -> list[Path]:
    return [
        path
        for path in directory.list_index_candidates(r".*\.tsv")
        if any(map(_is_row, TABLE.parse_first_rows(read_first_lines(path))[:1]))
    ]


def read_entries(path: Path, directory: SourceDirectory) -> Iterator[Entry]:
    directories = list_search_directories(path)
    split = directory.infer_split(path)
    for number, row in TABLE.read_rows(path, lenient=True):
        row["id"] = directory.qualify_id(row["id"])
        row["audio"] = row["audio"] and resolve_index_path(row["audio"], *directories)
        yield Entry(*parse_clip_row(row, str(directory.path), f"{path}:{number}"), split)


def _is_row(cells: list[str]) -> bool:
    cells = cells[:3] + [cell for cell in cells[3:] if cell]
    return len(cells) in (3, 5) and is_audio(cells[2]) and not is_audio(cells[1])

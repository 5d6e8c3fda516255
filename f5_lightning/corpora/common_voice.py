"""Mozilla Common Voice: `clips/` and TSV files whose columns vary by release."""

from collections.abc import Iterator
from pathlib import Path

from f5_lightning.corpora.source import Entry, SourceDirectory, read_first_lines
from f5_lightning.data.manifest import parse_clip_row
from f5_lightning.tables import Table

NAME = "Common Voice"
SPEAKER_ID_LENGTH = 16  # a prefix of the 128-character hash
_COLUMNS = {"audio": ("path",), "text": ("sentence",), "speaker": ("client id",), "language": ("locale",)}
TABLE = Table("Common Voice table", _COLUMNS, required=3)


def find_inputs(directory: SourceDirectory) -> list[Path]:
    tables = [path for path in directory.list_index_candidates(r"(validated|train|dev|test)\.tsv") if _has_header(path)]
    if not directory.find_child("clips"):
        return []
    return [path for path in tables if path.stem.lower() == "validated"] or tables  # a superset of the other three


def read_entries(path: Path, directory: SourceDirectory) -> Iterator[Entry]:
    split_by_audio: dict[str, str] = {}
    default_split = directory.infer_split(path)
    for held_out in filter(None, map(directory.find_child, ("dev.tsv", "test.tsv"))):
        split = directory.infer_split(held_out)
        split_by_audio |= {row["audio"]: split for _, row in TABLE.read_rows(held_out, may_be_empty=True, lenient=True)}
    clips = str(directory.find_child("clips"))
    for number, row in TABLE.read_rows(path, may_be_empty=True, lenient=True):
        row["id"] = row["audio"].removesuffix(".mp3")
        row["speaker"] = row["speaker"][:SPEAKER_ID_LENGTH]
        yield Entry(*parse_clip_row(row, clips, f"{path}:{number}"), split_by_audio.get(row["audio"], default_split))


def _has_header(path: Path) -> bool:
    return any(map(TABLE.parse_header, TABLE.parse_first_rows(read_first_lines(path))))

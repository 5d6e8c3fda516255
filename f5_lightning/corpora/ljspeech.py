"""LJSpeech and similar layouts: `metadata.csv` with id, raw text and normalized text, and the audio under `wavs/`."""

import os
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Literal

import regex
from rapidfuzz import fuzz

from f5_lightning.corpora.source import Entry, SourceDirectory, read_first_lines, resolve_audio_name
from f5_lightning.data.manifest import COLUMNS, MANIFEST, parse_clip_row
from f5_lightning.errors import InputError
from f5_lightning.files import strip_audio_suffix
from f5_lightning.tables import CSV_SEPARATORS, Table, split_cells

NAME = "LJSpeech"
MIN_SIMILARITY = 60  # percent
ColumnOrder = Literal["raw, normalised", "speaker, text", "text, romanised"]
_AUDIO = ("id", "name", *COLUMNS["audio"])
_LABELS = {name: COLUMNS[name] for name in ("speaker", "language")}
TABLE = Table(
    "metadata file",
    {"audio": _AUDIO, "text": ("raw", "raw text", *COLUMNS["text"]), "normalized": ("normalized text", "normalised")},
    required=2,
    only_by_name=_LABELS,
    separator="|",
    ragged=True,
)


def find_inputs(directory: SourceDirectory) -> list[Path]:
    paths = [path for path in directory.list_index_candidates(r"metadata\.(csv|txt)") if count_columns(path) >= 3]
    return [path for path in paths if not _is_manifest(path)]


def _is_manifest(path: Path) -> bool:
    """Whether its second column is the audio."""
    lines = read_first_lines(path)
    return MANIFEST.detect_separator(lines) == "|" and not TABLE.parse_header(split_cells(lines[0], "|"))


def count_columns(path: Path) -> int:
    """Return the most common number of '|'-separated cells, or 0 if most lines contain tabs."""
    lines = read_first_lines(path)
    if not lines or sum("\t" in line for line in lines) > len(lines) / 2:
        return 0
    counts = [line.rstrip("| ").count("|") + 1 for line in lines]
    while counts[0] == 1 and len(counts) > max(1, len(lines) / 2 - 1):  # a title may come first
        del counts[0]
    return max(counts, key=lambda count: (counts.count(count), count))


def read_entries(path: Path, directory: SourceDirectory, separator: str = "|") -> Iterator[Entry]:
    order = _detect_column_order(path, separator)
    split = directory.infer_split(path)
    for number, row in TABLE.read_rows(path, lenient=True, separator=separator):
        name = row["audio"]
        if order == "speaker, text":
            row["speaker"] = row["text"]
            row["text"] = row["normalized"]
        elif order == "raw, normalised":
            row["text"] = row["normalized"] or row["text"]
        row["id"] = directory.qualify_id(strip_audio_suffix(name))
        row["audio"] = name and _resolve_clip_audio(name, directory)
        yield Entry(*parse_clip_row(row, str(directory.path), f"{path}:{number}"), split)


def has_audio(name: str, directory: SourceDirectory) -> bool:
    return os.path.isfile(_resolve_clip_audio(name, directory))  # noqa: PTH113 - this never raises


def _resolve_clip_audio(name: str, directory: SourceDirectory) -> str:
    return resolve_audio_name(
        name, directory.find_child("wavs") or directory.find_child("wav") or directory.path, directory.path
    )


def _detect_column_order(path: Path, separator: str) -> ColumnOrder:
    """Infer the meaning of the second and third columns when there is no header."""
    rows = [split_cells(line.rstrip(f"{separator} "), separator) for line in read_first_lines(path)]
    if any(map(TABLE.parse_header, rows)):
        return "raw, normalised"
    second_cells = [cells[1] for cells in rows if len(cells) == 3]
    third_cells = [cells[2] for cells in rows if len(cells) == 3]
    second = "".join(second_cells)
    third = "".join(third_cells)
    is_label = len(set(second_cells)) <= len(second_cells) / 2
    if _is_mostly_latin(third) and not _is_mostly_latin(second) and not is_label and regex.search(r"\p{L}", second):
        return "text, romanised"
    if 2 * len(second) < len(third) and not any(" " in cell or _is_sentence(cell) for cell in second_cells):
        return "speaker, text"
    # With a CSV separator, two dissimilar cells are more likely one text that was split.
    is_dissimilar = (
        separator in CSV_SEPARATORS
        and second_cells
        and median(map(fuzz.ratio, second_cells, third_cells)) < MIN_SIMILARITY
    )
    if 2 * len(third) < len(second) or is_dissimilar:
        raise InputError(
            f"{path}: the third column, such as '{third_cells[0]}', cannot be the second one's normalised text. Add a "
            f"header line that names the columns, such as {separator.join(['audio', 'text', 'speaker'])}, and put "
            "quotes round any text that holds the separator."
        )
    return "raw, normalised"


def _is_mostly_latin(text: str) -> bool:
    return 2 * len(regex.findall(r"\p{Latin}", text)) > len(regex.findall(r"\p{L}", text))


def _is_sentence(text: str) -> bool:
    return bool(regex.search(r"\p{Sentence_Terminal}$", text))

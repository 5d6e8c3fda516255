"""Hugging Face's audiofolder, and any other CSV, JSON Lines or Parquet table whose columns have names."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from f5_lightning.corpora.arrow import read_arrow_rows
from f5_lightning.corpora.source import (
    Entry,
    SourceDirectory,
    build_error_entry,
    parse_json_object,
    read_first_lines,
    read_json_lines,
    stringify_values,
)
from f5_lightning.data.manifest import COLUMNS, MANIFEST, SPAN_COLUMNS, parse_clip_row
from f5_lightning.errors import InputError
from f5_lightning.files import read_lines
from f5_lightning.tables import ERROR_KEY, MAX_TITLE_LINES, Table, find_separators, is_blank, parse_records, split_cells

NAME = "an audiofolder"
SEPARATORS = ",;\t"
_TEXT_COLUMNS = (*COLUMNS["text"], "normalized text", "raw text", "caption", "transcriptions")
TABLE = Table("metadata file", {"audio": COLUMNS["audio"]}, 1, COLUMNS | SPAN_COLUMNS | {"text": _TEXT_COLUMNS})
Rows = Iterator[tuple[str, dict[str, Any] | None]]


def find_inputs(directory: SourceDirectory) -> list[Path]:
    texts = directory.list_index_candidates(
        r"(metadata|train|dev|val|valid|validation|test)\.(csv|jsonl)|metadata\.tsv"
    )
    tables = [path for path in texts if _is_json(path) or _detect_separator(path)]
    return tables or directory.match_files(r"metadata\.parquet")


def read_entries(path: Path, directory: SourceDirectory) -> Iterator[Entry]:
    split = directory.infer_split(path)
    for source_location, values in _read_rows(path):
        if values is None:
            yield build_error_entry(source_location, "this line is not a JSON object")
            continue
        cells = stringify_values(values)
        row = {"audio": "", "text": "", ERROR_KEY: cells.pop(ERROR_KEY, "")}
        row |= dict(zip(_resolve_column_names(list(cells), source_location), cells.values(), strict=False))
        span_suffix = f"@{row['start']}" if row.get("start") else ""
        row["id"] = directory.qualify_id(row.get("id") or row["audio"] + span_suffix)
        yield Entry(*parse_clip_row(row, str(directory.path), source_location), split)


def _read_rows(path: Path) -> Rows:
    if path.suffix.lower() == ".parquet":
        return read_arrow_rows(path)
    return read_json_lines(path) if _is_json(path) else _read_csv_rows(path)


def _resolve_column_names(headings: list[str], source_location: str) -> list[str]:
    names = TABLE.parse_header(headings)
    if names and "text" not in names:  # the format does not specify the text column's name
        unknown_headings = [heading for heading, name in zip(headings, names, strict=True) if heading and not name]
        if len(unknown_headings) > 1:
            raise InputError(
                f"{source_location}: cannot tell which of {', '.join(unknown_headings)} is the transcript. "
                "Name it 'text'."
            )
        return [name or ("text" if heading else "") for heading, name in zip(headings, names, strict=True)]
    return names


def _is_json(path: Path) -> bool:
    return any(
        TABLE.parse_header(list(parse_json_object(line) or {})) for line in read_first_lines(path)[:MAX_TITLE_LINES]
    )


def _detect_separator(path: Path) -> str | None:
    """Return the separator of the first line that is a header. A TSV manifest has its own importer."""
    for line in read_first_lines(path)[:MAX_TITLE_LINES]:
        for separator in find_separators([line], SEPARATORS, _is_header):
            if not (separator == "\t" and MANIFEST.parse_header(split_cells(line, separator))):
                return separator
    return None


def _is_header(rows: list[list[str]]) -> bool:
    return all(len(cells) > 1 and TABLE.parse_header(cells) for cells in rows)


def _read_csv_rows(path: Path) -> Rows:
    separator = _detect_separator(path) or ","
    headings: list[str] = []
    for number, cells in parse_records(read_lines(path, "metadata file"), separator, path):
        cells = [cell.strip() for cell in cells]
        if not headings:
            headings = cells if len(cells) > 1 and TABLE.parse_header(cells) else []  # a title may come first
        elif not is_blank("".join(cells)) and [cells[0].lstrip("\ufeff"), *cells[1:]] != headings:
            row = dict(zip(headings, cells + [""] * len(headings), strict=False))
            if any(cells[len(headings) :]) or (headings[-1] == "" and row[""]):
                row[ERROR_KEY] = "there are more cells than headings. Put quotes round a text that holds the separator"
            yield f"{path}:{number}", row

"""Parsing of user-written tables: manifests, synthesis lists, metadata files and lexicons."""

import csv
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from f5_lightning.errors import InputError
from f5_lightning.files import AUDIO_SUFFIXES, is_audio, read_lines, write_lines

ERROR_KEY = "fault"
SEPARATORS = {"\t": "tabs", "|": "'|'", ";": "semicolons", ",": "commas"}
CSV_SEPARATORS = ",;"
"""These also occur in sentences, so tables that use them follow CSV's rules for quoting."""
SNIFFED_LINES = 50
MAX_TITLE_LINES = 10
# How spreadsheets export a cell that contains a quotation mark. Handwritten text does not double its quotes.
_QUOTED_BY_SPREADSHEET = re.compile(r'"(?=.*"")(?:[^"]|"")+"')
_AUDIO_FILE_NAME = re.compile(rf"\w({'|'.join(map(re.escape, AUDIO_SUFFIXES))})\b", re.IGNORECASE)
_CODE_FENCE = re.compile(r"```\w*\s*")  # present when a table is copied from Markdown
_PHRASE = re.compile(r"\w \w|[.,!?]$")
_SENTENCE_END = re.compile(r"[!?。！？]$|\w{4}\.$")
Lines = Iterable[tuple[int, str]]
log = logging.getLogger(__name__)


class Layout(NamedTuple):
    separator: str
    title_line_count: int
    """The number of lines before the header or the first row."""


class Table:
    """The layout of one kind of file.

    `columns` maps each column, in default order, to its header aliases. Every row must have the first `required`
    columns. Columns in `only_by_name` need a header. If `ragged`, each row may include or omit the optional
    columns. `separator` is the default; another one is used if it is the only one that parses the file.
    """

    def __init__(
        self,
        role: str,
        columns: Mapping[str, Sequence[str]],
        required: int,
        only_by_name: Mapping[str, Sequence[str]] | None = None,
        separator: str = "\t",
        ragged: bool = False,
    ) -> None:
        self.role = role
        self.columns = list(columns)
        self.required = self.columns[:required]
        self.separator = separator
        self.ragged = ragged
        named_columns = {**columns, **(only_by_name or {})}
        self._names_by_alias = {alias: name for name, aliases in named_columns.items() for alias in (name, *aliases)}
        self._audio_index = next((index for index, name in enumerate(self.required) if "audio" in name), None)

    def read_rows(
        self,
        path: Path,
        trim: bool = True,
        may_be_empty: bool = False,
        lenient: bool = False,
        separator: str | None = None,
    ) -> Iterator[tuple[int, dict[str, str]]]:
        """Yield each row's line number and cells. A header is optional, and may list the columns in any order.

        If `lenient`, a later row with the wrong column count has its error under `ERROR_KEY`, instead of raising.
        """
        lines = ((number, line) for number, line in read_lines(path, self.role) if not _CODE_FENCE.fullmatch(line))
        first_lines = list(islice(lines, SNIFFED_LINES))
        layout = self.detect_layout([line for _, line in first_lines], separator)
        for number, line in first_lines[: layout.title_line_count]:
            _warn_skipped_title(path, number, line)
        body = chain(first_lines[layout.title_line_count :], lines)

        names = self.columns
        header: list[str] = []
        width = 0
        has_rows = False
        empty_row = dict.fromkeys(self.columns, "")
        for number, raw_cells in parse_records(body, layout.separator, path):
            cells = [cell.strip() for cell in raw_cells]
            if not any(cells):
                continue
            if not has_rows and not header and self.parse_header(cells):
                header = cells
                names = self.parse_header(cells)
                continue
            if not has_rows and not header:
                self._check_first_row(cells, f"{path}:{number}")
            if header and [cells[0].lstrip("\ufeff"), *cells[1:]] == header:  # files joined with `cat` repeat it
                continue
            output_cells = cells if trim else [*raw_cells[:-1], raw_cells[-1].rstrip()]
            row = dict(zip(names, output_cells, strict=False))
            error_message = ""
            if len(cells) != width or len(cells) > len(names):
                error_message = self._find_width_error(cells, names, width or len(cells), layout.separator)
            if not error_message and layout.separator in CSV_SEPARATORS:
                error_message = self._find_split_text_error(raw_cells, names, len(header) or width, layout.separator)
                lenient = lenient and (bool(header) or not error_message)  # without a header, all rows are suspect
            if error_message and not (lenient and (has_rows or header)):
                raise InputError(f"{path}:{number}: {error_message}")
            if error_message:
                row[ERROR_KEY] = error_message
            elif not width and all(row[name] for name in self.required):
                width = len(cells)
            has_rows = True
            yield number, empty_row | row
        if not has_rows and not may_be_empty:
            raise InputError(f"{path}: the {self.role} has no rows. Each needs the columns {', '.join(self.required)}.")

    def append_rows(self, path: Path, rows: Iterable[Mapping[str, str]]) -> None:
        """Add `rows` in the file's own layout, and keep its lines as they are. A new file gets a header."""
        lines = [line for _, line in read_lines(path, self.role)] if path.exists() else []
        lines = lines or [self.separator.join(self.columns)]
        separator, title_line_count = self.detect_layout(lines[:SNIFFED_LINES])
        names = self.parse_header(split_cells(lines[title_line_count], separator)) or self.columns
        for row in rows:
            lines.append(separator.join(_format_cell(row.get(name, ""), separator) for name in names))
        write_lines(path, lines)

    def detect_layout(self, lines: Sequence[str], separator: str | None = None) -> Layout:
        """Detect the separator and the title line count of a file that starts with `lines`."""
        separator = (
            separator or self.detect_separator(lines) or self._detect_separator_by_width(lines) or self.separator
        )
        return Layout(separator, self._count_title_lines(lines, separator))

    def parse_first_rows(self, lines: Sequence[str]) -> list[list[str]]:
        """Return the cells of `lines` after any title, including the header. Used for format detection."""
        separator, title_line_count = self.detect_layout(lines)
        return [split_cells(line, separator) for line in lines[title_line_count:]]

    def detect_separator(self, lines: Sequence[str]) -> str | None:
        """Return the separator that yields a header, or an audio file in the audio column of most `lines`."""
        lines = [line for line in lines if not is_blank(line)]
        audio_line_count = sum(bool(_AUDIO_FILE_NAME.search(line)) for line in lines)

        def matches_layout(rows: list[list[str]]) -> bool:
            has_header = any(len(cells) > 1 and self.parse_header(cells) for cells in rows[:MAX_TITLE_LINES])
            return has_header or 2 * sum(map(self._has_audio_at_index, rows)) > audio_line_count

        return next(find_separators(lines, dict.fromkeys([self.separator, *SEPARATORS]), matches_layout), None)

    def resolve_column_name(self, heading: str) -> str:
        """The column that `heading` names, or "" for none."""
        return self._names_by_alias.get(re.sub(r"[\s_-]+", " ", heading.strip().strip('"').lower()).strip(), "")

    def parse_header(self, cells: Sequence[str]) -> list[str]:
        """Return the column names if `cells` is a header. For duplicates, prefer the canonical name, then the first."""
        names = [self.resolve_column_name(cell) for cell in cells]
        normalized_cells = [cell.strip('" ').lower() for cell in cells]
        indices = {
            name: normalized_cells.index(name) if name in normalized_cells else names.index(name) for name in names
        }
        names = [name if indices[name] == index else "" for index, name in enumerate(names)]
        return names if set(self.required) <= set(names) else []

    def _detect_separator_by_width(self, lines: Sequence[str]) -> str | None:
        """Without an audio column or the default separator, return the only separator that fits every line."""
        if self._audio_index is not None or any(self.separator in line for line in lines):
            return None
        lines = [line for line in lines if not is_blank(line)]
        candidates = list(find_separators(lines, SEPARATORS, lambda rows: set(map(len, rows)) <= {len(self.columns)}))
        return candidates[0] if len(candidates) == 1 else None

    def _has_audio_at_index(self, cells: list[str]) -> bool:
        if self._audio_index is None or len(cells) < len(self.required):
            return False
        return is_audio(cells[self._audio_index])

    def _count_title_lines(self, lines: Sequence[str], separator: str) -> int:
        rows = [split_cells(line, separator) for line in lines[:MAX_TITLE_LINES]]
        for index, cells in enumerate(rows):
            if self.parse_header(cells):
                widths_above = [sum(map(bool, previous_row)) for previous_row in rows[:index]]
                if max(widths_above, default=0) < sum(map(bool, cells)):
                    return index
        # Without a header, only the audio column can distinguish a title from a row with missing separators.
        if self._audio_index is not None:
            for index, cells in enumerate(rows):
                is_row = len(cells) >= len(self.required) and any(cells[1:])
                if is_row or _AUDIO_FILE_NAME.search(lines[index]):
                    return index
        return 0

    def _check_first_row(self, cells: list[str], source_location: str) -> None:
        """Reject a header that lacks a required column, and reordered columns without a header."""
        named_columns = set(map(self.resolve_column_name, cells)) - {""}
        audio_indices = [index for index, cell in enumerate(cells) if is_audio(cell) and " " not in cell]
        if len(named_columns) > 1 and not audio_indices:
            missing = next(name for name in self.required if name not in named_columns)
            raise InputError(
                f"{source_location}: this header has no column '{missing}'. Add one, or give one that name."
            )
        index = self._audio_index
        is_wide_enough = len(cells) >= len(self.required)
        if index is not None and is_wide_enough and audio_indices and not is_audio(cells[index]):
            raise InputError(
                f"{source_location}: the audio is in column {audio_indices[0] + 1}, but the usual order is "
                f"{', '.join(self.columns)}. Add a header line that names the columns."
            )

    def _find_width_error(self, cells: list[str], names: list[str], expected_width: int, separator: str) -> str:
        if not set(self.required) <= set(names[: len(cells)]):
            return (
                f"expected the columns {', '.join(self.required)}, but found {len(cells)} column(s). Separate "
                f"columns with {SEPARATORS[separator]} on every line, and remove any title or comment line."
            )
        # The first row may lack an optional column. Otherwise, a wider row is a text with a separator in it.
        has_phrase = any(_PHRASE.search(cell) for cell in cells[len(self.required) :])
        is_wider = (
            not self.ragged and any(cells[expected_width:]) and (has_phrase or expected_width > len(self.required))
        )
        if any(cells[len(names) :]) or is_wider:
            return _format_extra_columns_error(len(cells), names[:expected_width], separator)
        return ""

    def _find_split_text_error(self, cells: list[str], names: list[str], expected_width: int, separator: str) -> str:
        """An unquoted comma makes the rest of a sentence look like the next column."""
        labels = [cell for name, cell in zip(names, cells, strict=False) if name in ("speaker", "language", "dataset")]
        is_spaced = cells[1].startswith(" ") if cells[1:] else False
        starts_like_text = not is_spaced and any(cell.startswith(" ") and not cell.endswith(" ") for cell in labels)
        ends_like_text = any(_SENTENCE_END.search(cell) for cell in labels)
        is_uneven = names is self.columns and expected_width not in (0, len(cells))
        if starts_like_text or ends_like_text or is_uneven:
            return (
                f"cannot tell the {SEPARATORS[separator]} between columns from those in a text. Put quotes around "
                "each text, and give every row the same columns, or separate the columns with tabs."
            )
        return ""


def find_separators(
    lines: Sequence[str], candidates: Iterable[str], matches_layout: Callable[[list[list[str]]], bool]
) -> Iterator[str]:
    """Yield each of `candidates` that splits `lines` into rows for which `matches_layout` is true."""
    return (separator for separator in candidates if matches_layout([split_cells(line, separator) for line in lines]))


def parse_records(lines: Lines, separator: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield the starting line number and the unquoted cells of each row."""
    return (
        _parse_csv_records(lines, separator, path)
        if separator in CSV_SEPARATORS
        else _parse_delimited_records(lines, separator, path)
    )


def split_cells(line: str, separator: str) -> list[str]:
    """Return the trimmed cells of `line`, without validation. Used for format detection."""
    cells = _unquote_cells(line.split(separator))
    if separator in CSV_SEPARATORS and '"' in line and len(line) < csv.field_size_limit():
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def is_blank(line: str) -> bool:
    return not line.strip(" \t|,;") or bool(_CODE_FENCE.fullmatch(line))


def escape_cell(text: str) -> str:
    """Escape `text` so that parsing the cell returns it unchanged."""
    return '"' + text.replace('"', '""') + '"' if '"' in text and _QUOTED_BY_SPREADSHEET.fullmatch(text) else text


def _format_cell(text: str, separator: str) -> str:
    needs_quotes = separator in CSV_SEPARATORS and (separator in text or '"' in text)
    return '"' + text.replace('"', '""') + '"' if needs_quotes else escape_cell(text)


def _parse_delimited_records(lines: Lines, separator: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    in_quotes = False
    for number, line in lines:
        cells = line.split(separator)
        if '"' not in line:
            in_quotes = in_quotes and not line.strip()
            yield number, cells
            continue
        if in_quotes and cells[0].rstrip().endswith('"'):
            raise InputError(f"{path}:{number}: a quoted text runs over two lines. Remove its line break.")
        in_quotes = cells[-1].lstrip().startswith('"') and cells[-1].count('"') % 2 == 1
        yield number, _unquote_cells(cells)


def _parse_csv_records(lines: Lines, separator: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    numbers: list[int] = []

    def iterate_lines() -> Iterator[str]:
        for number, line in lines:
            numbers.append(number)
            yield f"{_strip_quote_padding(line, separator)}\n"

    try:
        for cells in csv.reader(iterate_lines(), delimiter=separator, strict=True):
            yield numbers[0], [cell.replace("\n", " ") for cell in cells]
            numbers.clear()
    except csv.Error as error:
        raise InputError(
            f'{path}:{numbers[0]}: this is not valid CSV ({error}). Close every quote, and write " as "".'
        ) from error


def _strip_quote_padding(line: str, separator: str) -> str:
    """Remove the spaces around quoted cells, which the csv module would treat as text."""
    if '"' not in line:
        return line
    return re.sub(rf'(?<![^{separator}]) *+("(?:[^"]|"")*+") *(?![^{separator}])', r"\1", line)


def _unquote_cells(cells: list[str]) -> list[str]:
    """Remove spreadsheet quoting from `cells`. Any other quotation mark is literal text."""
    all_quoted = all(map(_is_quoted, cells[:2]))  # at least one of these is not a sentence
    return [
        cell.strip()[1:-1].replace('""', '"')
        if _is_quoted(cell) and (all_quoted or _QUOTED_BY_SPREADSHEET.fullmatch(cell.strip()))
        else cell
        for cell in cells
    ]


def _is_quoted(cell: str) -> bool:
    return cell.lstrip().startswith('"') and cell.rstrip().endswith('"')


def _format_extra_columns_error(column_count: int, names: list[str], separator: str) -> str:
    if separator in CSV_SEPARATORS:
        hint = f"Put quotes around a text that holds {SEPARATORS[separator]}"
    else:
        hint = f"Remove any {SEPARATORS[separator].removesuffix('s')} inside the text"
    expected = ", ".join(name or "(not read)" for name in names)
    return (
        f"found {column_count} columns, but expected {expected}. {hint}, or add a header line that names every column."
    )


@lru_cache(maxsize=64)  # warn once, although a file is read several times
def _warn_skipped_title(path: Path, number: int, line: str) -> None:
    if not is_blank(line):
        log.warning("%s:%d is skipped as a title line: %s", path, number, line.strip()[:80])

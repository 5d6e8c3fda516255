"""CSS10: a `transcript.txt` of path, raw text, normalized text and seconds, for one speaker of each language."""

import re
from collections.abc import Iterator
from pathlib import Path

from f5_lightning.corpora.source import Entry, SourceDirectory, read_first_lines
from f5_lightning.data.manifest import parse_clip_row
from f5_lightning.files import is_audio
from f5_lightning.tables import Table

NAME = "CSS10"
TABLE = Table("CSS10 transcript", {"audio": (), "raw": (), "text": (), "seconds": ()}, required=3, separator="|")
_SECONDS = re.compile(r"\d+([.,]\d+)?(E[+-]\d+)?", re.IGNORECASE)
LANGUAGES = {
    "chinese": "zh",
    "dutch": "nl",
    "finnish": "fi",
    "french": "fr",
    "german": "de",
    "greek": "el",
    "hungarian": "hu",
    "japanese": "ja",
    "russian": "ru",
    "spanish": "es",
}


def find_inputs(directory: SourceDirectory) -> list[Path]:
    return [
        path
        for path in directory.list_index_candidates(r"transcript\.txt")
        if any(map(_is_row, TABLE.parse_first_rows(read_first_lines(path))))
    ]


def read_entries(path: Path, directory: SourceDirectory) -> Iterator[Entry]:
    name = directory.path.name.lower()
    language = next((code for word, code in LANGUAGES.items() if word in name or name == code), "")
    for number, row in TABLE.read_rows(path, lenient=True):
        # For these two, the third column is a romanization.
        if language in ("zh", "ja"):
            row["text"] = row["raw"]
        row["id"] = Path(row["audio"]).stem
        row["speaker"] = directory.path.name
        row["language"] = language
        yield Entry(*parse_clip_row(row, str(directory.path), f"{path}:{number}"))


def _is_row(cells: list[str]) -> bool:
    has_four_cells = len(cells) >= 4 and not any(cells[4:])
    return has_four_cells and is_audio(cells[0]) and bool(_SECONDS.fullmatch(cells[3]))

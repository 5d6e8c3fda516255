"""M-AILABS: an LJSpeech directory for each book, at `<language>/by_book/<gender>/<speaker>/<book>`."""

from collections.abc import Iterator
from pathlib import Path

from f5_lightning.corpora import ljspeech
from f5_lightning.corpora.source import Entry, SourceDirectory

NAME = "M-AILABS"


def find_inputs(directory: SourceDirectory) -> list[Path]:
    return directory.match_files(r"metadata\.csv") if "by_book" in directory.path.parts[-4:-2] else []


def read_entries(path: Path, directory: SourceDirectory) -> Iterator[Entry]:
    parts = directory.path.parts
    # Books with several readers are directly under `mix`.
    speaker = parts[-2]
    language = parts[parts.index("by_book", -4) - 1]
    for entry in ljspeech.read_entries(path, directory):
        name = entry.clip.id.rpartition("/")[2]
        yield Entry(entry.clip._replace(id=name, speaker=speaker, language=language), entry.problem)

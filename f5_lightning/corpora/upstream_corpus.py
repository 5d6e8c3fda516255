"""Upstream's corpora: `metadata.csv` with audio and text, from its CLI or web page, and its prepared `raw.arrow`."""

from collections.abc import Iterator
from pathlib import Path

from f5_lightning.corpora import ljspeech
from f5_lightning.corpora.arrow import read_arrow_rows
from f5_lightning.corpora.source import Entry, SourceDirectory, list_search_directories, resolve_index_path
from f5_lightning.data.manifest import Clip

NAME = "an F5-TTS corpus"


def find_inputs(directory: SourceDirectory) -> list[Path]:
    listed = [
        path for path in directory.list_index_candidates(r"metadata\.(csv|txt)") if ljspeech.count_columns(path) == 2
    ]
    return listed or directory.match_files(r"raw\.arrow")


def read_entries(path: Path, directory: SourceDirectory) -> Iterator[Entry]:
    return (
        _read_prepared_arrow(path, directory)
        if path.suffix.lower() == ".arrow"
        else ljspeech.read_entries(path, directory)
    )


def _read_prepared_arrow(path: Path, directory: SourceDirectory) -> Iterator[Entry]:
    for source_location, row in read_arrow_rows(path):
        audio = str(row.get("audio_path") or "")
        tokens = row.get("text") or ""
        problem = "" if audio else "the audio column is empty"
        if any(len(token) > 1 for token in tokens):
            problem = "the text is pinyin already. Prepare the metadata.csv that it was made from"
        name = directory.qualify_id(Path(audio).stem)
        clip = Clip(
            name,
            resolve_index_path(audio, *list_search_directories(path)),
            "".join(tokens),
            source_location=source_location,
        )
        yield Entry(clip, problem)

"""Audio files of any length, each with or without a transcript of the same name beside it."""

from collections.abc import Iterator
from pathlib import Path

from f5_lightning.corpora.source import Entry, SourceDirectory, load_transcript_entry
from f5_lightning.data.manifest import Clip
from f5_lightning.files import is_audio

NAME = "audio files"


def find_inputs(directory: SourceDirectory) -> list[Path]:
    return [path for path in directory.match_files(".*") if is_audio(path.name)]


def read_entries(path: Path, directory: SourceDirectory) -> Iterator[Entry]:
    speaker = "" if directory.path == directory.root else directory.path.name
    clip = Clip(directory.qualify_id(path.stem), str(path), "", speaker, source_location=str(path))
    text_file = find_transcript_file(path, directory)
    yield load_transcript_entry(clip, text_file, is_recording=True) if text_file else Entry(clip, is_recording=True)


def find_transcript_file(path: Path, directory: SourceDirectory) -> Path | None:
    return (
        directory.find_child(f"{path.stem}.txt")
        or directory.find_child(f"{path.stem}.lab")
        or directory.find_child(f"{path.name}.txt")
    )

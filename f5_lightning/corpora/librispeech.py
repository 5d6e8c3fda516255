"""LibriSpeech: `<subset>/<speaker>/<chapter>/<id>.flac`, with one `<speaker>-<chapter>.trans.txt` for each chapter."""

from collections.abc import Iterator
from pathlib import Path

from f5_lightning.corpora.source import NO_TRANSCRIPT, Entry, SourceDirectory, normalize_uppercase_text
from f5_lightning.data.manifest import Clip
from f5_lightning.files import is_audio, read_lines

NAME = "LibriSpeech"


def find_inputs(directory: SourceDirectory) -> list[Path]:
    return directory.match_files(r"\d+-\d+\.trans\.txt")


def read_entries(path: Path, directory: SourceDirectory) -> Iterator[Entry]:
    chapter = path.name.partition(".")[0]
    speaker = chapter.partition("-")[0]
    split = directory.infer_split(path)
    recordings = {
        Path(name).stem: directory.path / name
        for name in directory.files
        if is_audio(name) and name.startswith(f"{chapter}-")
    }
    untranscribed = dict(recordings)
    for number, line in read_lines(path, "chapter's transcripts"):
        if not line.strip():
            continue
        name, *words = line.split()
        audio = recordings.get(name, directory.path / f"{name}.flac")
        untranscribed.pop(name, None)
        clip = Clip(
            name,
            str(audio),
            normalize_uppercase_text(" ".join(words)),
            speaker,
            "en",
            source_location=f"{path}:{number}",
        )
        yield Entry(clip, split=split)
    for name, audio in untranscribed.items():
        yield Entry(Clip(name, str(audio), "", speaker, "en", source_location=str(audio)), NO_TRANSCRIPT, split)

"""VCTK: `txt/<speaker>/<id>.txt`, with audio under `wav48_silence_trimmed/` (0.92) or `wav48/`."""

import re
from collections.abc import Iterator
from pathlib import Path

from f5_lightning.corpora.source import Entry, SourceDirectory, load_transcript_entry
from f5_lightning.data.manifest import Clip
from f5_lightning.files import is_audio

NAME = "VCTK"


def find_inputs(directory: SourceDirectory) -> list[Path]:
    audio = directory.find_child("wav48_silence_trimmed") or directory.find_child("wav48")
    return [audio] if audio and directory.find_child("txt") and not directory.explicit_file else []


def read_entries(path: Path, directory: SourceDirectory) -> Iterator[Entry]:
    audios: dict[str, Path] = {}
    for audio in sorted(path.glob("*/[!.]*")):
        if is_audio(audio.name):
            audios.setdefault(re.sub(r"_mic\d$", "", audio.stem), audio)  # the first microphone
    texts = {text.stem: text for text in (directory.find_child("txt") or path).glob("*/[!.]*.txt")}
    for name in sorted(audios | texts):
        speaker = name.partition("_")[0]
        source_location = str(audios.get(name) or texts[name])
        clip = Clip(name, str(audios.get(name, "")), "", speaker, "en", source_location=source_location)
        entry = load_transcript_entry(clip, texts.get(name))
        yield entry if name in audios else entry._replace(problem="there is no audio for this transcript")

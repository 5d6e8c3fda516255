"""LibriTTS and LibriTTS-R: `<subset>/<speaker>/<chapter>/<id>.wav`, with `<id>.normalized.txt` or a `.trans.tsv`."""

from collections.abc import Iterator
from pathlib import Path

from f5_lightning.corpora.source import Entry, SourceDirectory, load_transcript_entry
from f5_lightning.data.manifest import Clip
from f5_lightning.files import is_audio
from f5_lightning.tables import ERROR_KEY, Table

NAME = "LibriTTS"
TABLE = Table("chapter's transcripts", {"id": (), "original": (), "normalized": ()}, required=3)


def find_inputs(directory: SourceDirectory) -> list[Path]:
    return [directory.path] if directory.match_files(r".*\.(normalized\.txt|trans\.tsv)") else []


def read_entries(path: Path, directory: SourceDirectory) -> Iterator[Entry]:
    listed = {
        row["id"]: (row, f"{table}:{number}")
        for table in directory.match_files(r".*\.trans\.tsv")
        for number, row in TABLE.read_rows(table, may_be_empty=True, lenient=True)
    }
    split = directory.infer_split(path)
    for audio in [path / name for name in directory.files if is_audio(name)]:
        speaker = audio.stem.partition("_")[0]
        clip = Clip(audio.stem, str(audio), "", speaker, "en", source_location=str(audio))
        text_file = directory.find_child(f"{audio.stem}.normalized.txt")
        if text_file or audio.stem not in listed:
            yield load_transcript_entry(clip, text_file, split=split)
        else:
            row, source_location = listed[audio.stem]
            yield Entry(
                clip._replace(text=row["normalized"], source_location=source_location), row.get(ERROR_KEY, ""), split
            )

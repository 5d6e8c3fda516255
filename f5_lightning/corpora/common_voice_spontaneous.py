"""Common Voice Spontaneous Speech: `ss-corpus-<locale>.tsv` and `audios/`."""

from collections.abc import Iterator
from pathlib import Path

from f5_lightning.corpora.common_voice import SPEAKER_ID_LENGTH
from f5_lightning.corpora.source import NO_TRANSCRIPT, SPLIT_ALIASES, Entry, SourceDirectory
from f5_lightning.data.manifest import ProblemKind, get_problem_kind, parse_clip_row
from f5_lightning.files import strip_audio_suffix
from f5_lightning.tables import Table

NAME = "Common Voice Spontaneous Speech"
PREFIX = "ss-corpus-"
_COLUMNS = {"audio": ("audio file",), "text": ("transcription",), "speaker": ("client id",)}
TABLE = Table("Common Voice table", _COLUMNS, required=3, only_by_name={"split": ()})
REPORTS = Table("table of reported clips", {"audio": _COLUMNS["audio"]}, required=1)


def find_inputs(directory: SourceDirectory) -> list[Path]:
    return directory.match_files(rf"{PREFIX}.+\.tsv")


def read_entries(path: Path, directory: SourceDirectory) -> Iterator[Entry]:
    audios = str(directory.find_child("audios") or directory.path)
    locale = path.stem[len(PREFIX) :]
    reported = _read_reported_files(directory.find_child(f"ss-reported-audios-{locale}.tsv"))
    for number, row in TABLE.read_rows(path, may_be_empty=True, lenient=True):
        row["id"] = strip_audio_suffix(row["audio"])
        row["speaker"] = row["speaker"][:SPEAKER_ID_LENGTH]
        row["language"] = locale
        clip, problem = parse_clip_row(row, audios, f"{path}:{number}")
        if row["audio"] in reported:
            problem = "a listener reported this clip to Common Voice"
        elif get_problem_kind(problem) is ProblemKind.EMPTY_TEXT:
            problem = NO_TRANSCRIPT
        yield Entry(clip, problem, SPLIT_ALIASES.get(row.get("split", ""), ""))


def _read_reported_files(path: Path | None) -> set[str]:
    """Return the audio files that listeners reported. The corpus table may still list them."""
    rows = REPORTS.read_rows(path, may_be_empty=True, lenient=True) if path else []
    return {row["audio"] for _, row in rows}

"""Reads speech whose transcripts are optional and unused."""

from collections.abc import Iterator
from pathlib import Path

from f5_lightning.audio.io import MAX_RECORDING_SECONDS, Waveform, decode_audio
from f5_lightning.audio.vad import find_speech_bounds
from f5_lightning.corpora import common_voice, zipvoice
from f5_lightning.corpora.detect import import_corpus
from f5_lightning.corpora.source import Entry, SourceDirectory
from f5_lightning.data.limits import MAX_SECONDS, SEGMENT_SECONDS
from f5_lightning.data.manifest import COLUMNS, SPAN_COLUMNS, Clip, ProblemKind, get_problem_kind, parse_clip_row
from f5_lightning.errors import InputError
from f5_lightning.preparation.segmentation import split_recording
from f5_lightning.tables import Table
from f5_lightning.units.encoder import SAMPLE_RATE

CLIP_TABLE = Table("list of clips", COLUMNS, required=2, only_by_name=SPAN_COLUMNS, ragged=True)


def read_entries(source: Path) -> Iterator[Entry]:
    """`source` is a manifest with optional text, or any source that `prepare` reads. A corpus's test set is skipped."""
    if source.suffix.lower() == ".tsv" and not _is_another_layout(source):
        directory = str(source.absolute().parent)
        entries = (
            Entry(*parse_clip_row(row, directory, f"{source}:{number}")) for number, row in CLIP_TABLE.read_rows(source)
        )
    else:
        entries = (entry for entry in import_corpus(source) if entry.split != "test" or source.is_file())
    for entry in entries:
        lacks_only_text = get_problem_kind(entry.problem) is ProblemKind.EMPTY_TEXT
        yield entry._replace(problem="") if lacks_only_text else entry


def _is_another_layout(path: Path) -> bool:
    return path.is_file() and any(
        importer.find_inputs(SourceDirectory(path.parent, path.parent, path)) for importer in (common_voice, zipvoice)
    )


def load_speech_segments(entry: Entry) -> list[tuple[Clip, Waveform]]:
    """Return the clip at the encoder's sample rate, split at pauses if it is longer than `MAX_SECONDS`."""
    if entry.problem:
        raise InputError(entry.problem)
    clip = entry.clip
    recording = decode_audio(clip.audio, MAX_RECORDING_SECONDS)
    waveform = recording.to_mono(SAMPLE_RATE)
    if recording.missing_seconds and len(waveform) <= MAX_SECONDS * SAMPLE_RATE:
        raise InputError(f"the audio is cut short by {recording.missing_seconds:.1f} s")
    if find_speech_bounds(waveform, SAMPLE_RATE) == (0, 0):
        raise InputError("the audio is silent")
    if len(waveform) <= MAX_SECONDS * SAMPLE_RATE:
        return [(clip, waveform)]
    segments = split_recording(clip, waveform, SAMPLE_RATE, *SEGMENT_SECONDS)
    return [(segment, waveform[start:end]) for segment, start, end in segments]

"""Hugging Face's Parquet and Arrow shards, with the audio inside.

Their pages are compressed, so clips cannot be read in place. Each shard's audio is copied unmodified into one tar.
"""

import io
import re
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import regex
import xxhash

from f5_lightning.audio.location import Location
from f5_lightning.corpora.arrow import read_arrow_rows, read_arrow_schema
from f5_lightning.corpora.source import (
    Entry,
    SourceDirectory,
    build_error_entry,
    normalize_uppercase_text,
    stringify_values,
    to_language_code,
)
from f5_lightning.data.manifest import parse_clip_row
from f5_lightning.errors import InputError
from f5_lightning.files import is_audio, write_atomically

NAME = "Parquet or Arrow shards"
UNPACKED_DIRECTORY = "audio"
# Each in order of preference.
TEXT_COLUMNS = (
    *("text_normalized", "normalized_text", "raw_transcription", "text", "transcription", "transcript"),
    *("sentence", "raw_text", "text_original", "caption"),
)
SPEAKER_COLUMNS = ("speaker_id", "speaker", "speaker_name", "client_id")
LANGUAGE_COLUMNS = ("locale", "language", "lang")
_NON_TEXT_COLUMN = re.compile(r"(?:.*_)?(?:id|path|file|name|gender|age|accent|split)|filename", re.IGNORECASE)


class _Columns(NamedTuple):
    """A shard's column names for each role, in order of preference."""

    text: list[str]
    speaker: list[str]
    language: list[str]


def find_inputs(directory: SourceDirectory) -> list[Path]:
    paths = directory.match_files(r".*\.parquet|data-\d+-of-\d+\.arrow")
    return [path for path in paths if _find_audio_columns(read_arrow_schema(path))]


def read_entries(path: Path, directory: SourceDirectory) -> Iterator[Entry]:
    if directory.output is None:
        raise InputError(f"{path} holds its audio inside. Run `f5-lightning prepare` on it, and pass that train.tsv.")
    schema = read_arrow_schema(path)
    audio_column = _select_audio_column(schema, path)
    columns = _resolve_columns(schema, path)
    tar = directory.output.absolute() / UNPACKED_DIRECTORY / f"{path.stem}_{_compute_checksum(path)}.tar"
    if not tar.exists():
        _extract_audio(path, audio_column, tar)
    split = directory.infer_split(path)
    with tarfile.open(tar, "r:") as archive:
        members = archive.getmembers()
    selected_columns = [*columns.text, *columns.speaker, *columns.language]
    rows = [
        (source_location, stringify_values(values))
        for source_location, values in read_arrow_rows(path, selected_columns)
    ]
    texts = [_select_transcript([cells[name] for name in columns.text]) for _, cells in rows]
    if all(text.isupper() for text in texts if text):
        texts = list(map(normalize_uppercase_text, texts))
    for row_number, ((source_location, cells), text, member) in enumerate(
        zip(rows, texts, members, strict=True), start=1
    ):
        if not member.size:
            yield build_error_entry(source_location, "there is no audio for this transcript")
            continue
        row = {
            "id": directory.qualify_id(f"{path.stem}_{row_number}"),  # source ids are often not unique
            "audio": str(Location(str(tar), member=(member.offset_data, member.size))),
            "text": text,
            "speaker": cells[columns.speaker[0]] if columns.speaker else "",
            "language": to_language_code(cells[columns.language[0]]) if columns.language else "",
        }
        clip, problem = parse_clip_row(row, "", source_location)
        yield Entry(clip, problem, split) if columns.text else Entry(clip, split=split, is_recording=True)


def _select_transcript(texts: list[str]) -> str:
    """Select the best-formatted text: LibriTTS's normalized text expands numbers; VoxPopuli's drops case and commas."""

    def score_formatting(text: str) -> tuple[bool, bool, bool]:
        has_both_cases = text not in (text.lower(), text.upper())
        return bool(text), has_both_cases, bool(regex.search(r"\p{Terminal_Punctuation}", text))

    return max(texts, key=score_formatting, default="")


def _find_audio_columns(schema: Any) -> list[str]:
    """The `datasets` library stores audio, and images too, as a struct of bytes and path."""
    stored = [field.name for field in schema if "bytes" in getattr(field.type, "names", ())]
    return [name for name in stored if "image" not in name.lower()]


def _select_audio_column(schema: Any, path: Path) -> str:
    names = _find_audio_columns(schema)
    if names[1:] and "audio" not in names:
        raise InputError(f"{path}: cannot tell which of {', '.join(names)} is the speech. Name that column 'audio'.")
    return "audio" if "audio" in names else names[0]


def _resolve_columns(schema: Any, path: Path) -> _Columns:
    all_columns = {field.name.lower(): field.name for field in schema}
    string_columns = {field.name.lower(): field.name for field in schema if str(field.type).endswith("string")}
    speaker = [all_columns[name] for name in SPEAKER_COLUMNS if name in all_columns]
    language = [
        string_columns[name] for name in LANGUAGE_COLUMNS if name in string_columns
    ]  # excludes integer class labels
    text = [string_columns[name] for name in TEXT_COLUMNS if name in string_columns]
    if not text:
        text = [
            name
            for name in string_columns.values()
            if name not in speaker + language and not _NON_TEXT_COLUMN.fullmatch(name)
        ]
        if len(text) > 1:
            raise InputError(f"{path}: cannot tell which of {', '.join(text)} is the transcript. Name it 'text'.")
    return _Columns(text, speaker, language)


def _compute_checksum(path: Path) -> str:
    """Hash the file content, so that a moved shard reuses its tar and a modified shard gets a new one."""
    digest = xxhash.xxh3_64()
    with path.open("rb") as file:
        for block in iter(lambda: file.read(1 << 20), b""):
            digest.update(block)
    return digest.hexdigest()


def _extract_audio(path: Path, column: str, tar: Path) -> None:
    """One member for each row, named by its number. It is empty if the row has no audio."""
    with write_atomically(tar) as partial, tarfile.open(partial, "w") as archive:
        for row_number, (_, values) in enumerate(read_arrow_rows(path, [column]), start=1):
            audio = values[column] or {}
            name = audio.get("path") or ""
            content = audio.get("bytes") or _read_sibling_file(path, name)
            member = tarfile.TarInfo(f"{row_number}{Path(name).suffix if is_audio(name) else ''}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def _read_sibling_file(shard: Path, name: str) -> bytes:
    """A shard that was saved without embedding has only paths."""
    path = shard.parent / name
    return path.read_bytes() if is_audio(name) and path.is_file() else b""

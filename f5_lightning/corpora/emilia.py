"""Emilia: a `.jsonl` beside its directories, or WebDataset tars of `<key>.mp3` and `<key>.json`, packed or not."""

import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from f5_lightning.audio.location import Location
from f5_lightning.corpora.source import (
    NO_TRANSCRIPT,
    Entry,
    SourceDirectory,
    build_error_entry,
    parse_json_object,
    read_first_lines,
    read_json_lines,
    stringify_values,
)
from f5_lightning.data.manifest import parse_clip_row
from f5_lightning.files import is_audio

NAME = "Emilia"
MAX_JSON_BYTES = 1_000_000


def find_inputs(directory: SourceDirectory) -> list[Path]:
    lists = [
        path
        for path in directory.list_index_candidates(r".*\.jsonl")
        if any(map(_is_metadata_line, read_first_lines(path)[:1]))
    ]
    tars = [path for path in directory.match_files(r".*\.tar") if directory.explicit_file or _is_shard(path)]
    unpacked = [path for path in directory.match_files(r".*\.json") if _find_sibling_audio(path, directory)]
    if lists or tars or not unpacked:
        return lists or tars
    first = parse_json_object(unpacked[0].read_bytes()) or {}
    return unpacked if "dnsmos" in first else []


def read_entries(path: Path, directory: SourceDirectory) -> Iterator[Entry]:
    audio = _find_sibling_audio(path, directory)
    if path.suffix.lower() == ".tar":
        yield from _read_shard(path)
    elif audio:
        yield _build_entry(parse_json_object(path.read_bytes()), str(audio), str(path), path)
    else:
        for source_location, values in read_json_lines(path):
            yield _build_entry(values, str((values or {}).get("wav") or ""), source_location, path)


def _build_entry(values: dict[str, Any] | None, audio: str, source_location: str, path: Path) -> Entry:
    if values is None:
        return build_error_entry(source_location, "this is not a JSON object")
    row = stringify_values({name: values.get(name) for name in ("text", "speaker", "language")})
    row |= {"id": str(values.get("id") or values.get("_id") or source_location.rpartition(":")[2]), "audio": audio}
    return Entry(*parse_clip_row(row, str(path.parent), source_location))


def _read_shard(path: Path) -> Iterator[Entry]:
    audios: dict[str, str] = {}
    metadata_by_key: dict[str, dict[str, Any] | None] = {}
    try:
        with tarfile.open(path, "r:") as archive:
            for member in archive:
                key, _, suffix = member.name.rpartition(".")
                if not member.isfile() or member.name.rpartition("/")[2].startswith("."):
                    continue
                if is_audio(member.name):
                    audios[key] = str(Location(str(path), member=(member.offset_data, member.size)))
                elif suffix == "json":
                    file = archive.extractfile(member)
                    metadata_by_key[key] = parse_json_object(file.read(MAX_JSON_BYTES)) if file else None
                if key in audios and key in metadata_by_key:
                    yield _build_entry(metadata_by_key.pop(key), audios.pop(key), f"{path}:{key}", path)
    except tarfile.TarError as error:
        yield build_error_entry(
            str(path), f"this tar is damaged, cut short or compressed ({error}), so the rest is not read"
        )
    yield from (build_error_entry(f"{path}:{key}", NO_TRANSCRIPT) for key in audios)
    yield from (build_error_entry(f"{path}:{key}", "there is no audio for this transcript") for key in metadata_by_key)


def _is_metadata_line(line: str) -> bool:
    return {"wav", "text", "dnsmos"} <= set(parse_json_object(line) or {})


def _is_shard(path: Path) -> bool:
    first = next(_read_shard(path), None)
    return first is not None and bool(first.clip.audio)


def _find_sibling_audio(path: Path, directory: SourceDirectory) -> Path | None:
    return directory.find_child(f"{path.stem}.mp3") if path.suffix.lower() == ".json" else None

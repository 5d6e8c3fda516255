"""Lhotse's cuts, or its recordings with their supervisions.

Lhotse parses them. Its audio loading is not used, since that can run commands and open URLs.
"""

import gzip
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from f5_lightning.audio.location import Location
from f5_lightning.corpora.kaldi import parse_decode_command
from f5_lightning.corpora.source import (
    NO_TRANSCRIPT,
    Entry,
    SourceDirectory,
    build_error_entry,
    list_search_directories,
    parse_json_object,
    resolve_index_path,
    to_language_code,
)
from f5_lightning.data.manifest import Clip
from f5_lightning.errors import InputError, import_extra

NAME = "Lhotse manifests"
TOLERANCE_SECONDS = 0.01
_FILE_PATTERN = r".*\.jsonl(\.gz)?"
_TRANSFORMED_AUDIO_MESSAGE = "this audio is mixed, padded or transformed, so no file holds it"


def find_inputs(directory: SourceDirectory) -> list[Path]:
    kinds = {path: _detect_manifest_kind(path) for path in directory.match_files(_FILE_PATTERN)}
    for preferred_kind in ("cuts", "supervisions"):  # cuts are made from the other two
        paths = [path for path, kind in kinds.items() if kind == preferred_kind]
        if paths:
            return paths
    if directory.explicit_file and "recordings" in kinds.values():
        return _find_related_manifests(directory.explicit_file, "recordings", "supervisions")
    return []


def read_entries(path: Path, directory: SourceDirectory) -> Iterator[Entry]:
    entries = _read_cuts(path) if _detect_manifest_kind(path) == "cuts" else _read_supervisions(path)
    split = directory.infer_split(path)
    return (entry._replace(split=split) for entry in entries)


def _read_cuts(path: Path) -> Iterator[Entry]:
    lhotse = import_extra("lhotse", "lhotse")
    for source_location, cut in _read_items(path, lhotse.CutSet):
        if not isinstance(cut, lhotse.MonoCut | lhotse.MultiCut) or not cut.has_recording:
            yield build_error_entry(source_location, _TRANSFORMED_AUDIO_MESSAGE)
        elif not cut.supervisions:
            yield build_error_entry(source_location, NO_TRANSCRIPT)
        else:
            for supervision in cut.supervisions:
                yield _build_entry(cut.recording, supervision, cut.start, cut.duration, path, source_location)


def _read_supervisions(path: Path) -> Iterator[Entry]:
    lhotse = import_extra("lhotse", "lhotse")
    recordings = {
        recording.id: recording
        for manifest in _find_related_manifests(path, "supervisions", "recordings")
        for _, recording in _read_items(manifest, lhotse.RecordingSet)
    }
    for source_location, supervision in _read_items(path, lhotse.SupervisionSet):
        recording = recordings.get(supervision.recording_id)
        if recording is None:
            yield build_error_entry(
                source_location, f"there is no audio for this transcript: no recording '{supervision.recording_id}'"
            )
        else:
            yield _build_entry(recording, supervision, 0.0, recording.duration, path, source_location)


def _read_items(path: Path, manifest_class: Any) -> Iterator[tuple[str, Any]]:
    line_number = 0
    try:
        for line_number, item in enumerate(manifest_class.from_jsonl_lazy(path), start=1):
            yield f"{path}:{line_number}", item
    except (ValueError, TypeError, LookupError, AssertionError, EOFError, OSError) as error:
        raise InputError(f"{path}:{line_number + 1}: Lhotse cannot read this line: {error}") from error


def _build_entry(
    recording: Any, supervision: Any, offset: float, seconds: float, path: Path, source_location: str
) -> Entry:
    """The times of `supervision` are relative to `offset` in `recording`, and should end within `seconds` of it."""
    if any(_get_transform_name(transform) != "Resample" for transform in recording.transforms or []):
        return build_error_entry(source_location, _TRANSFORMED_AUDIO_MESSAGE)
    channels = supervision.channel if isinstance(supervision.channel, list) else [supervision.channel]
    source = next(
        (candidate for candidate in recording.sources if channels and channels[0] in candidate.channels), None
    )
    if source is None:
        return build_error_entry(source_location, f"the recording has no channel {supervision.channel}")
    location = _get_source_location(source)
    if location is None:
        return build_error_entry(source_location, "its audio is a command, a URL or a blob, and only files are read")
    location = location._replace(path=resolve_index_path(location.path, *list_search_directories(path)))
    start = offset + supervision.start
    end = offset + supervision.end
    if start >= TOLERANCE_SECONDS or abs(end - recording.duration) >= TOLERANCE_SECONDS:
        location = location._replace(start=max(0, start), end=end)
    if len(channels) == 1 < len(source.channels):
        location = location._replace(channel=source.channels.index(channels[0]))
    text = (supervision.custom or {}).get("normalized_text") or supervision.text or ""
    language = to_language_code(supervision.language)
    clip = Clip(
        supervision.id, str(location), text, supervision.speaker or "", language, source_location=source_location
    )
    is_out_of_range = supervision.start < -TOLERANCE_SECONDS or supervision.end > seconds + TOLERANCE_SECONDS
    return Entry(clip, "its supervision extends beyond the audio" if is_out_of_range else "")


def _get_source_location(source: Any) -> Location | None:
    if source.type == "command":  # written by `lhotse kaldi import`
        return parse_decode_command(source.source)
    return Location(source.source) if source.type == "file" else None


def _get_transform_name(transform: Any) -> str:
    return transform["name"] if isinstance(transform, dict) else type(transform).__name__


def _find_related_manifests(path: Path, source_kind: str, kind: str) -> list[Path]:
    """Return the manifests of `kind` for `path`: the one with the matching name, or else all in its directory."""
    matching_path = path.with_name(path.name.replace(source_kind, kind))
    if _detect_manifest_kind(matching_path) == kind:
        return [matching_path]
    related_paths = [
        other
        for other in SourceDirectory(path.parent, path.parent).match_files(_FILE_PATTERN)
        if _detect_manifest_kind(other) == kind
    ]
    if not related_paths:
        raise InputError(
            f"{path}: these Lhotse {source_kind} need their {kind}. Put that .jsonl or .jsonl.gz beside them."
        )
    return related_paths


def _detect_manifest_kind(path: Path) -> str:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            first = parse_json_object(file.readline()) or {}
    except (OSError, EOFError):
        return ""
    if str(first.get("type")).endswith("Cut"):
        return "cuts"
    if {"sources", "sampling_rate"} <= first.keys():
        return "recordings"
    return "supervisions" if {"recording_id", "start", "duration"} <= first.keys() else ""

"""A prepared directory: its manifests, and the user's corrections, which persist across later preparations."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import compress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from f5_lightning.audio.location import Location
from f5_lightning.data.audio_keys import UNREADABLE, compute_content_key, hash_text
from f5_lightning.data.manifest import Clip, read_manifest_rows, write_manifest
from f5_lightning.errors import InputError, RowErrors, check_format_version, format_list
from f5_lightning.files import write_atomically
from f5_lightning.outputs import OverwriteGuard

FORMAT_VERSION = 2
"""In version 1, a row's checksum had only the name of its audio file, and no other file had a record."""
SPLITS = ("train", "valid", "test")
ROW_CHECKSUM_DTYPE = np.dtype([("id", "<u8"), ("row", "<u8")])
log = logging.getLogger(__name__)


class PreparedDirectory:
    def __init__(self, path: Path, overwrite: bool) -> None:
        self.path = path.absolute()
        self.work_directory = self.path / ".prepare"
        self.corrections_path = path / "corrections.tsv"
        self.corrections: dict[str, Clip] = {}
        """Corrections by clip id. An empty text marks a row that the user deleted."""
        self.previous_id_hashes = {split: np.empty(0, np.uint64) for split in SPLITS}
        """The id hashes of each split before this preparation."""
        self.deleted_id_hashes = np.empty(0, np.uint64)
        self.overwrite_guard = OverwriteGuard("prepare", overwrite)
        self._checksums_path = self.work_directory / "written.npz"
        self._version, self._checksums = self._read_checksums()
        self._audio_in_version_1: dict[str, str] = {}
        self._relocated_audio: list[str] = []
        self._initial_mtimes = self._read_modification_times()

    def reserve_outputs(self, names: Sequence[str], sources: Sequence[Path]) -> None:
        """Raise unless the files in `names`, and the manifests, may be written."""
        paths = [self.path / name for name in names]
        if not self.work_directory.exists():
            self.overwrite_guard.check_paths([*map(self.get_manifest_path, SPLITS), *paths], inputs=sources)
        elif self._version > 1:  # edits to the manifests are kept, so they need no check
            self.overwrite_guard.check_paths(paths, inputs=sources)
        self.work_directory.mkdir(parents=True, exist_ok=True)

    def get_manifest_path(self, split: str) -> Path:
        return self.path / f"{split}.tsv"

    def collect_corrections(self) -> None:
        """Add every row that differs from what the last preparation wrote to `corrections.tsv`."""
        if self.corrections_path.exists() and self.corrections_path.read_bytes().strip():
            self.corrections = {clip.id: clip for clip in _read_clips(self.corrections_path)}
        if not self._checksums:
            return
        existing_splits = [split for split in SPLITS if self.get_manifest_path(split).exists()]
        expected = np.concatenate(
            [
                np.empty(0, ROW_CHECKSUM_DTYPE),
                *(self._checksums[name] for name in existing_splits if name in self._checksums),
            ]
        )
        self.previous_id_hashes |= {split: checksums["id"] for split, checksums in self._checksums.items()}
        for split in existing_splits:
            actual = self._compute_checksums(split, self._version)
            self.previous_id_hashes[split] = actual["id"]
            is_changed = ~np.isin(actual["row"], expected["row"])
            if is_changed.any():
                self.corrections |= {
                    clip.id: clip for clip in compress(_read_clips(self.get_manifest_path(split)), is_changed)
                }
            if self._version == 1:
                self._audio_in_version_1 |= {clip.id: clip.audio for clip in _read_clips(self.get_manifest_path(split))}
        self.deleted_id_hashes = np.setdiff1d(expected["id"], np.concatenate(list(self.previous_id_hashes.values())))

    def find_correction(self, clip: Clip) -> Clip | None:
        """Return the user's correction of `clip`, or None."""
        if clip.id not in self.corrections:
            if self._is_deleted(clip):
                self.corrections[clip.id] = clip._replace(text="")
            elif self._has_replaced_audio(clip):
                self.corrections[clip.id] = clip._replace(audio=self._audio_in_version_1[clip.id])
        correction = self.corrections.get(clip.id)
        if correction and _has_moved(correction.audio, clip.audio):
            self._relocated_audio.append(f"{correction.audio} is now {clip.audio}")
            self.corrections[clip.id] = correction._replace(audio=clip.audio)
        return self.corrections.get(clip.id)

    def write_manifests(self, clips_by_split: Mapping[str, Iterable[Clip]], column_count: int) -> None:
        if self._read_modification_times() != self._initial_mtimes:
            raise InputError(f"A manifest in {self.path} was edited just now. Run the same command again to keep that.")
        if self.corrections:
            write_manifest(self.corrections_path, self.corrections.values())
            log.info("%d correction(s) of yours are kept in %s.", len(self.corrections), self.corrections_path)
        if self._relocated_audio:
            log.warning(
                "The audio of some corrected rows is missing, so the source's is used:\n%s",
                format_list(self._relocated_audio),
            )
        # Delete the checksums first, so that after a kill the new rows are not mistaken for user edits.
        self._checksums_path.unlink(missing_ok=True)
        checksums = {}
        for split in SPLITS:
            if split in clips_by_split:
                write_manifest(self.get_manifest_path(split), clips_by_split[split], column_count)
                checksums[split] = self._compute_checksums(split, FORMAT_VERSION)
            else:
                self.get_manifest_path(split).unlink(missing_ok=True)
        with write_atomically(self._checksums_path) as partial, partial.open("wb") as file:
            np.savez(file, allow_pickle=False, version=FORMAT_VERSION, **checksums)

    def _is_deleted(self, clip: Clip) -> bool:
        if not len(self.deleted_id_hashes):
            return False
        key = np.uint64(hash_text(clip.id))
        index = self.deleted_id_hashes.searchsorted(key)
        return bool(index < len(self.deleted_id_hashes) and self.deleted_id_hashes[index] == key)

    def _has_replaced_audio(self, clip: Clip) -> bool:
        audio = self._audio_in_version_1.get(clip.id, clip.audio)
        return audio != clip.audio and compute_content_key(audio) not in (UNREADABLE, compute_content_key(clip.audio))

    def _read_checksums(self) -> tuple[int, dict[str, NDArray[np.void]]]:
        if not self._checksums_path.exists():
            return FORMAT_VERSION, {}
        with np.load(self._checksums_path) as stored:
            check_format_version(self.path, int(stored["version"]), 1, FORMAT_VERSION)
            return int(stored["version"]), {split: stored[split] for split in SPLITS if split in stored}

    def _compute_checksums(self, split: str, version: int) -> NDArray[np.void]:
        def hash_row(clip: Clip) -> tuple[int, int]:
            # The path as it is written, so that moving the directory changes no row.
            audio = clip.audio.removeprefix(f"{self.path}{os.sep}")
            if version == 1:
                audio = audio.rpartition("/")[2]
            return hash_text(clip.id), hash_text("\0".join(clip._replace(audio=audio, source_location="")))

        return np.fromiter(map(hash_row, _read_clips(self.get_manifest_path(split))), ROW_CHECKSUM_DTYPE)

    def _read_modification_times(self) -> list[int]:
        paths = [*map(self.get_manifest_path, SPLITS), self.corrections_path]
        return [path.stat().st_mtime_ns if path.exists() else 0 for path in paths]


def _read_clips(path: Path) -> Iterator[Clip]:
    errors = RowErrors()
    for clip, problem in read_manifest_rows(path):
        if problem and (clip.text or not clip.id):
            errors.add_error(f"{clip.source_location}: {problem}")
        yield clip
    errors.raise_if_any("Correct them, so that your other changes to this file can be kept.")


def _has_moved(old: str, new: str) -> bool:
    """Whether the `old` audio file is missing, and the `new` one exists and has the same name."""
    old_file = Path(Location.from_string(old).path)
    new_file = Path(Location.from_string(new).path)
    return Path(old).name == Path(new).name and not old_file.exists() and new_file.exists()

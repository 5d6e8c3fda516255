"""Log-mels computed once, appended to one file and memory-mapped from it."""

import json
import logging
import os
import shutil
import time
from contextlib import AbstractContextManager, ExitStack, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from f5_lightning.audio.mel import LogMel
from f5_lightning.audio.mel_settings import MelSettings
from f5_lightning.data.arrays import map_file
from f5_lightning.data.audio_keys import UNREADABLE, ErrorCallback, compute_content_key, compute_stat_key, hash_text
from f5_lightning.data.clip_list import ClipList
from f5_lightning.data.features import Features, compute_features
from f5_lightning.data.limits import DEFAULT_MAX_GB
from f5_lightning.data.workers import map_in_workers
from f5_lightning.errors import InputError
from f5_lightning.files import write_atomically
from f5_lightning.locks import hold_lock

FORMAT_VERSION = 1
FEATURES_DIRECTORY = "features"
"""The cache directory of a prepared corpus, next to its manifests."""
FRAMES_FILE = "frames.f16"
RECORDS_FILE = "records.bin"
CONTENT_KEYS_FILE = "contents.u64"
"""Each record's content key. It is 0 or absent for the records that release 0.1.0 wrote."""
CONTENT_KEY_DTYPE = np.dtype("<u8")
LOCK_FILE = ".lock"
MEASUREMENTS = [(name, "<f4") for name in Features._fields[1:]]
RECORD_DTYPE = np.dtype([("key", "<u8"), ("start", "<i8"), ("frames", "<i4"), *MEASUREMENTS])
NOT_STORED = -1
RESERVE_GB = 20
COMMIT_SECONDS = 2.0
log = logging.getLogger(__name__)


def format_store_name(settings: MelSettings) -> str:
    """Return the name of the store's directory. It hashes these keys in this order, so neither may change."""
    values = {
        "fs": settings.fs,
        "n_fft": settings.n_fft,
        "hop_length": settings.hop_length,
        "win_length": settings.win_length,
        "n_mels": settings.n_mels,
        "kind": settings.kind,
    }
    return f"mels_v{FORMAT_VERSION}_{hash_text(json.dumps(values)):016x}"


class MelStore:
    """Stores one record per audio key. After `max_gb` of frames, new records contain only measurements.

    Moved audio is matched by its content key, and gets a second record that references the same frames.
    """

    def __init__(self, settings: MelSettings, cache_dir: Path, max_gb: float = DEFAULT_MAX_GB) -> None:
        self.settings = settings
        self.max_gb = max_gb
        self.directory = cache_dir / format_store_name(settings)
        self._frame_bytes = 2 * settings.n_mels

    @property
    def records(self) -> NDArray[np.void]:
        return map_file(self.directory / RECORDS_FILE, RECORD_DTYPE)

    def read_mel(self, start: int, frames: int) -> NDArray[np.float16]:
        return self._frames[start : start + frames]

    def ensure_records(
        self, keys: NDArray[np.uint64], clips: ClipList, on_error: ErrorCallback, workers: int | None = None
    ) -> NDArray[np.int64]:
        """Return each clip's index in `records`, or -1 if it is unreadable. Missing records are computed."""
        record_indices = _find_key_indices(keys, self.records["key"])
        failures: dict[int, str] = {}
        if len(self._find_uncached_clips(keys, record_indices)):
            try:
                self.directory.mkdir(parents=True, exist_ok=True)
                # Other ranks and jobs block here without a timeout, then reuse the computed records.
                with self._hold_lock():
                    self._register_moved_audio(keys, clips, workers)
                    failures = self._append_uncached_clips(keys, clips, workers)
                record_indices = _find_key_indices(keys, self.records["key"])
            except OSError as error:
                record_indices = self._find_records_by_content(keys, clips, workers)  # a moved store may be read-only
                if (record_indices[keys != UNREADABLE] < 0).any():
                    raise InputError(
                        f"{self.directory}: cannot write the mel store: {error.strerror}. Free disk space, or set "
                        "data.cache_dir. Completed records are kept."
                    ) from error
        for index in np.flatnonzero((record_indices < 0) & (keys != UNREADABLE)).tolist():
            on_error(index, failures[int(keys[index])])
        vars(self).pop("_frames", None)
        return record_indices

    def backfill_content_keys(self, record_indices: NDArray[np.int64], clips: ClipList) -> None:
        """Compute the missing content keys of the records at `record_indices`, so that their audio can be moved."""
        matched_indices = np.flatnonzero(record_indices >= 0)
        unkeyed_indices = matched_indices[self._read_content_keys()[record_indices[matched_indices]] == UNREADABLE]
        if len(unkeyed_indices):
            with self._hold_lock():
                content_keys = self._read_content_keys()
                content_keys[record_indices[unkeyed_indices]] = [
                    compute_content_key(clips[index].audio) for index in unkeyed_indices
                ]
                with write_atomically(self.directory / CONTENT_KEYS_FILE) as path:
                    content_keys.tofile(path)

    def __getstate__(self) -> dict[str, Any]:
        # A loader process maps the file itself; pickling the map would copy all of it.
        return {name: value for name, value in vars(self).items() if name != "_frames"}

    @cached_property
    def _frames(self) -> NDArray[np.float16]:
        values = map_file(self.directory / FRAMES_FILE, np.float16)
        return values[: len(values) - len(values) % self.settings.n_mels].reshape(-1, self.settings.n_mels)

    def count_stored_bytes(self) -> int:
        records = self.records
        path = self.directory / FRAMES_FILE
        ends = records["start"] + records["frames"]
        size = int(ends.max(initial=0, where=records["start"] != NOT_STORED)) * self._frame_bytes
        if size > (path.stat().st_size if path.exists() else 0):
            raise InputError(f"{self.directory}: this mel store is damaged. Delete the directory to rebuild it.")
        return size

    def _hold_lock(self) -> AbstractContextManager[None]:
        return hold_lock(self.directory / LOCK_FILE, f"the process that is writing the mel store {self.directory}")

    def _read_content_keys(self) -> NDArray[np.uint64]:
        content_keys = np.zeros(len(self.records), CONTENT_KEY_DTYPE)
        stored = map_file(self.directory / CONTENT_KEYS_FILE, CONTENT_KEY_DTYPE)[: len(content_keys)]
        content_keys[: len(stored)] = stored
        return content_keys

    def _find_records_by_content(
        self, keys: NDArray[np.uint64], clips: ClipList, workers: int | None
    ) -> NDArray[np.int64]:
        """Return each clip's record index, matched by audio key or else by content key."""
        record_indices = _find_key_indices(keys, self.records["key"])
        unmatched_indices = np.flatnonzero((record_indices < 0) & (keys != UNREADABLE))
        if len(self.records) and len(unmatched_indices):
            audios = (clips[index].audio for index in unmatched_indices.tolist())
            fallback_keys = map_in_workers(
                _compute_fallback_keys, audios, len(unmatched_indices), "Checking files", workers
            )
            stat_keys, content_keys = np.fromiter(fallback_keys, (np.uint64, 2)).T
            by_stat_key = _find_key_indices(stat_keys, self.records["key"])
            record_indices[unmatched_indices] = np.maximum(
                by_stat_key, _find_key_indices(content_keys, self._read_content_keys())
            )
        return record_indices

    def _register_moved_audio(self, keys: NDArray[np.uint64], clips: ClipList, workers: int | None) -> None:
        record_indices = self._find_records_by_content(keys, clips, workers)
        matched_indices = np.flatnonzero(record_indices >= 0)
        moved = matched_indices[self.records["key"][record_indices[matched_indices]] != keys[matched_indices]]
        records = self.records[record_indices[moved]]
        records["key"] = keys[moved]
        content_keys = self._read_content_keys()[record_indices[moved]]
        with _Appender(self) as appender:
            appender.commit_records(records, content_keys)

    def _find_uncached_clips(self, keys: NDArray[np.uint64], record_indices: NDArray[np.int64]) -> NDArray[np.int64]:
        is_uncached = (record_indices < 0) & (keys != UNREADABLE)
        if self._has_capacity(self.count_stored_bytes()):
            is_uncached[record_indices >= 0] = self.records["start"][record_indices[record_indices >= 0]] == NOT_STORED
        indices = np.flatnonzero(is_uncached)
        _, first_indices = np.unique(keys[indices], return_index=True)
        return indices[np.sort(first_indices)]

    def _has_capacity(self, size: int) -> bool:
        # The free space check applies only from 1 GB: a large store must leave RESERVE_GB for checkpoints.
        return size < self.max_gb * 1e9 and (size < 1e9 or shutil.disk_usage(self.directory).free > RESERVE_GB * 1e9)

    def _append_uncached_clips(self, keys: NDArray[np.uint64], clips: ClipList, workers: int | None) -> dict[int, str]:
        uncached_indices = self._find_uncached_clips(keys, _find_key_indices(keys, self.records["key"]))
        if not len(uncached_indices):
            return {}
        log.info("Computing the mels of %d clips into %s", len(uncached_indices), self.directory)
        audios = (clips[index].audio for index in uncached_indices)
        results = map_in_workers(
            partial(_compute_features_and_key, LogMel(self.settings)), audios, len(uncached_indices), "Mels", workers
        )
        failures = {}
        records: list[Any] = []
        content_keys: list[int] = []
        size = self.count_stored_bytes()
        last_commit_time = time.monotonic()
        with _Appender(self) as appender:
            for index, result in zip(uncached_indices, results, strict=True):
                if isinstance(result, str):
                    failures[int(keys[index])] = result
                    continue
                features, content = result
                start = size // self._frame_bytes if self._has_capacity(size) else NOT_STORED
                if start != NOT_STORED:
                    size += appender.frames.write(features.mel.tobytes())
                records.append((keys[index], start, len(features.mel), *features[1:]))
                content_keys.append(content)
                if time.monotonic() - last_commit_time > COMMIT_SECONDS:
                    appender.commit_records(records, content_keys)
                    records.clear()
                    content_keys.clear()
                    last_commit_time = time.monotonic()
            appender.commit_records(records, content_keys)
        return failures


class _Appender(ExitStack):
    """The store's files, opened for appending. The caller must hold the store's lock."""

    def __init__(self, store: MelStore) -> None:
        super().__init__()
        self._directory = store.directory
        count = len(store.records)
        # A killed process can leave frames without a record, or a partial record.
        self.frames = self._open_for_append(FRAMES_FILE, store.count_stored_bytes())
        self._content_keys = self._open_for_append(CONTENT_KEYS_FILE, count * CONTENT_KEY_DTYPE.itemsize)
        self._records = self._open_for_append(RECORDS_FILE, count * RECORD_DTYPE.itemsize)

    def commit_records(self, records: ArrayLike, content_keys: ArrayLike) -> None:
        """Sync the frames and content keys to disk before the records that reference them."""
        _write_and_sync(self.frames, b"")
        _write_and_sync(self._content_keys, np.array(content_keys, CONTENT_KEY_DTYPE).tobytes())
        _write_and_sync(self._records, np.array(records, RECORD_DTYPE).tobytes())

    def _open_for_append(self, name: str, size: int) -> IO[bytes]:
        file = self.enter_context((self._directory / name).open("ab"))
        file.truncate(size)
        return file


def _write_and_sync(file: IO[bytes], content: bytes) -> None:
    file.write(content)
    file.flush()
    os.fsync(file.fileno())


def _find_key_indices(keys: NDArray[np.uint64], stored_keys: NDArray[np.uint64]) -> NDArray[np.int64]:
    """Return the index of each of `keys` in `stored_keys`, or -1."""
    if not len(stored_keys):
        return np.full(len(keys), -1)
    stored_keys = np.ascontiguousarray(stored_keys)
    order = stored_keys.argsort(kind="stable")  # of two records with one key, the later has the frames
    stored_keys = stored_keys[order]
    positions = stored_keys.searchsorted(keys, side="right") - 1
    return np.where((stored_keys[positions] == keys) & (keys != UNREADABLE), order[positions], -1)


def _compute_fallback_keys(audio: str) -> tuple[int, int]:
    with suppress(OSError):
        return compute_stat_key(audio), compute_content_key(audio)
    return UNREADABLE, UNREADABLE


def _compute_features_and_key(transform: LogMel, audio: str) -> tuple[Features, int] | str:
    """Return the clip's features and content key, or an error message."""
    try:
        return compute_features(audio, transform), compute_content_key(audio)
    except InputError as error:
        return str(error)

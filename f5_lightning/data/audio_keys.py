"""Cache keys for audio: a stat key (path, size, mtime) and a content hash."""

import os
from collections.abc import Callable, Iterable
from functools import lru_cache
from pathlib import Path

import numpy as np
import xxhash
from numpy.typing import NDArray

from f5_lightning.audio.location import Location

UNREADABLE = 0
BLOCK_BYTES = 1 << 20
ErrorCallback = Callable[[int, str], None]
"""Called with a clip's index and an error message."""


def hash_text(text: str) -> int:
    return xxhash.xxh3_64_intdigest(text.encode(errors="surrogateescape"))


def compute_audio_key(audio: str) -> int:
    """Return a key that changes whenever the file is modified or moved."""
    return compute_stat_key(normalize_path(audio))


def compute_stat_key(audio: str) -> int:
    """`compute_audio_key` without path normalization. Mel stores without content keys index their records by it."""
    status = os.stat(Location.from_string(audio).path if "#" in audio else audio)  # noqa: PTH116
    return hash_text(f"{audio}\0{status.st_size}\0{status.st_mtime_ns}")


def compute_audio_keys(audios: Iterable[str], on_error: ErrorCallback) -> NDArray[np.uint64]:
    def compute_key(index: int, audio: str) -> int:
        try:
            return compute_audio_key(audio)
        except OSError as error:
            on_error(index, f"cannot read the audio file {audio}: {error.strerror}")
            return UNREADABLE

    return np.fromiter((compute_key(*indexed_audio) for indexed_audio in enumerate(audios)), np.uint64)


def compute_content_key(audio: str) -> int:
    """Return a content hash that is independent of the file's path."""
    location = Location.from_string(audio)
    try:
        digest = compute_file_digest(Path(location.path), location.member)
    except OSError:
        return UNREADABLE
    return hash_text(str(location._replace(path=digest)))


def compute_file_digest(path: Path, member: tuple[int, int] | None = None) -> str:
    """Hash the entire file, or only the archive `member` given as (offset, size)."""
    status = path.stat()
    offset, size = member or (0, status.st_size)
    return _hash_byte_range(path.absolute(), offset, size, status.st_mtime_ns)


@lru_cache(maxsize=4096)  # a long recording is read once for all its spans
def _hash_byte_range(path: Path, offset: int, size: int, mtime_ns: int) -> str:
    digest = xxhash.xxh3_128()
    with path.open("rb") as file:
        file.seek(offset)
        for start in range(0, size, BLOCK_BYTES):
            digest.update(file.read(min(BLOCK_BYTES, size - start)))
    return digest.hexdigest()


def normalize_path(audio: str) -> str:
    """Normalize the directory part of `audio`: `o/../c/./a.wav` becomes `c/a.wav`."""
    if "/." not in audio and "//" not in audio:
        return audio
    directory, name = os.path.split(audio)
    return os.path.join(_normalize_directory(directory), name)  # noqa: PTH118 - pathlib would double the time for a row


@lru_cache(maxsize=4096)
def _normalize_directory(directory: str) -> str:
    normalized = os.path.normpath(directory)
    resolved = os.path.realpath(directory)
    # After a symlink, `..` resolves to a different directory than `normpath` gives.
    return normalized if os.path.realpath(normalized) == resolved else resolved

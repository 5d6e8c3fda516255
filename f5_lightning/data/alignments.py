"""A single-file cache of token durations, computed by the data loader when it first reads each clip."""

import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from f5_lightning.model.ctc_aligner import CtcAligner

FORMAT_VERSION = 1
VALUE_DTYPE = np.dtype("<u4")


class AlignmentCache:
    """Each clip has a fixed offset in the file, so all workers and ranks write concurrently without a lock.

    A record with an invalid checksum is unwritten or partially written, and is recomputed.
    """

    def __init__(self, aligner: CtcAligner, token_counts: NDArray[np.int32], directory: Path, key: str) -> None:
        """`aligner` must be on the CPU, and `key` must identify both the aligner and the clips."""
        self._aligner = aligner
        self._path = directory / f"durations_v{FORMAT_VERSION}_{key}"
        sizes = token_counts.astype(np.int64) + 1  # a checksum comes first
        self._offsets = (sizes.cumsum() - sizes) * VALUE_DTYPE.itemsize
        with suppress(OSError):
            directory.mkdir(parents=True, exist_ok=True)
            self._path.touch()

    def get_durations(self, index: int, ids: Tensor, mel: Tensor) -> Tensor:
        durations = self._read_record(index, ids)
        if durations is None:
            durations = self._aligner.align_tokens(ids, mel).numpy().astype(VALUE_DTYPE)
            self._write_record(index, ids, durations)
        return torch.from_numpy(durations.astype(np.int64))

    def _read_record(self, index: int, ids: Tensor) -> NDArray[np.uint32] | None:
        count = 1 + len(ids)
        with suppress(OSError, ValueError):
            record = np.fromfile(self._path, VALUE_DTYPE, count, offset=self._offsets[index])
            if len(record) == count and record[0] == _compute_checksum(ids, record[1:]):
                return record[1:]
        return None

    def _write_record(self, index: int, ids: Tensor, durations: NDArray[np.uint32]) -> None:
        with suppress(OSError), self._path.open("r+b") as file:
            file.seek(self._offsets[index])
            file.write(np.array([_compute_checksum(ids, durations), *durations], VALUE_DTYPE).tobytes())


def _compute_checksum(ids: Tensor, durations: NDArray[np.uint32]) -> int:
    return zlib.crc32(ids.numpy().tobytes() + durations.tobytes())

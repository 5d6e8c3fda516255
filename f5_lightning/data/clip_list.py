"""An indexable list of clips, stored in `Arrays` to avoid one Python object per clip."""

import zlib
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from f5_lightning.data.arrays import Arrays, ArrayWriter
from f5_lightning.data.audio_keys import hash_text
from f5_lightning.data.manifest import Clip


def add_clips(writer: ArrayWriter, clips: Sequence[Clip]) -> None:
    rows = ["\0".join(clip).encode(errors="surrogateescape") for clip in clips]
    writer.add_rows("clips", np.frombuffer(b"".join(rows), np.uint8), [len(row) for row in rows], np.uint8)
    writer.add_values("id_hashes", [hash_text(clip.id) for clip in clips], np.uint64)
    writer.add_values("datasets", [hash_dataset_name(clip.dataset) for clip in clips], np.uint32)


def hash_dataset_name(name: str) -> int:
    return zlib.crc32(name.encode())


class ClipList:
    def __init__(self, arrays: Arrays) -> None:
        self.arrays = arrays

    def __len__(self) -> int:
        return len(self.arrays["id_hashes"])

    def __getitem__(self, index: int) -> Clip:
        row = self.arrays.get_row("clips", index).tobytes().decode(errors="surrogateescape")
        return Clip(*row.split("\0"))

    def __iter__(self) -> Iterator[Clip]:
        return map(self.__getitem__, range(len(self)))


def find_duplicates(values: NDArray[np.uint64]) -> Iterator[tuple[int, int]]:
    """Yield (index, index of the first occurrence) for each repeated value in `values`."""
    ordered = np.sort(values)
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    first_indices: dict[int, int] = {}
    for index in np.flatnonzero(np.isin(values, repeated)).tolist():
        first_index = first_indices.setdefault(int(values[index]), index)
        if first_index != index:
            yield index, first_index

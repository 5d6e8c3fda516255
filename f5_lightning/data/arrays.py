"""Flat arrays in a directory. Unlike Python lists, they add no per-worker memory cost, regardless of length."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

CHUNK_ROWS = 4096


def map_file(path: Path, dtype: DTypeLike) -> NDArray[Any]:
    """Memory-map the complete items of `path`, which may be empty or missing."""
    count = path.stat().st_size // np.dtype(dtype).itemsize if path.exists() else 0
    if not count:
        return np.empty(0, dtype)
    return np.asarray(np.memmap(path, dtype, mode="r", shape=(count,)))


class ArrayWriter(ExitStack):
    """Appends to the files `<name>.<dtype>`."""

    def __init__(self, directory: Path) -> None:
        super().__init__()
        self.directory = directory
        self._files: dict[str, IO[bytes]] = {}

    def add_values(self, name: str, values: ArrayLike, dtype: DTypeLike) -> None:
        array = np.ascontiguousarray(values, dtype)
        if name not in self._files:
            path = self.directory / f"{name}.{array.dtype}"
            self._files[name] = self.enter_context(path.open("wb"))
        self._files[name].write(array.data)

    def add_rows(self, name: str, flat_values: ArrayLike, lengths: Sequence[int], dtype: DTypeLike) -> None:
        """Append variable-length rows, concatenated in `flat_values`, for `Arrays.get_row`."""
        offset = self._files[name].tell() // np.dtype(dtype).itemsize if name in self._files else 0
        self.add_values(name, flat_values, dtype)
        self.add_values(f"{name}_ends", offset + np.cumsum(lengths), np.int64)


class Arrays:
    def __init__(self, directory: Path, mapped: bool = True) -> None:
        """If `mapped` is false, the arrays are loaded eagerly and remain valid after `directory` is deleted."""
        self.directory = directory
        self.mapped = mapped
        read: Any = map_file if mapped else np.fromfile
        self._arrays = {path.stem: read(path, path.suffix[1:]) for path in directory.iterdir()}

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._arrays[name]

    def get_row(self, name: str, index: int) -> NDArray[Any]:
        ends = self[f"{name}_ends"]
        start = ends[index - 1] if index else 0
        return self[name][start : ends[index]]

    def close(self) -> None:
        """Unmap the files. A file stays mapped only while the caller holds a view of its array."""
        self._arrays.clear()

    def __reduce_ex__(self, protocol: Any) -> Any:
        # A loader process maps the files itself; pickling the maps would copy them.
        return (Arrays, (self.directory,)) if self.mapped else super().__reduce_ex__(protocol)

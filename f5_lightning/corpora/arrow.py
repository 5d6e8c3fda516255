"""Rows of Arrow and Parquet files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from f5_lightning.errors import InputError, import_extra

BATCH_ROWS = 32  # a row may hold megabytes of audio
BUFFER_BYTES = 1 << 20


def read_arrow_rows(path: Path, columns: list[str] | None = None) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each row's source location and values, restricted to `columns` if given."""
    number = 0
    with _open_reader(path) as reader:
        if _is_parquet(path):
            batches = reader.iter_batches(BATCH_ROWS, columns=columns, use_threads=False)
        else:
            batches = (batch if columns is None else batch.select(columns) for batch in reader)
        for batch in batches:
            for row in batch.to_pylist():
                number += 1
                yield f"{path}:{number}", row


def read_arrow_schema(path: Path) -> Any:
    with _open_reader(path) as reader:
        return reader.schema_arrow if _is_parquet(path) else reader.schema


def _is_parquet(path: Path) -> bool:
    return path.suffix.lower() == ".parquet"


@contextmanager
def _open_reader(path: Path) -> Iterator[Any]:
    arrow = import_extra("pyarrow", "arrow")
    parquet = import_extra("pyarrow.parquet", "arrow")
    try:
        with path.open("rb") as file:
            if _is_parquet(path):
                yield parquet.ParquetFile(file, buffer_size=BUFFER_BYTES, pre_buffer=False)
            else:
                yield arrow.ipc.open_stream(file)
    except (arrow.ArrowException, OSError) as error:
        raise InputError(f"{path}: this file is damaged ({error}). Copy it again.") from error

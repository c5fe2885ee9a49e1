"""Writing and reading the Parquet files of a table."""

import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import parquet

from slidelake import storage
from slidelake.lake.delta_log import DataFile
from slidelake.lake.plain_pages import read_plain

_STORES = re.compile("AWS Error|google::cloud|Azure Error")


class DamagedError(Exception):
    """A committed file is missing, or is not what was written."""


def new_path() -> str:
    """A name that no other writer has. It holds nothing of the user's, so it needs no escaping."""
    return f"{uuid.uuid4().hex}.parquet"


def write_file(table_location: str, path: str, rows: pa.Table, **encoding: Any) -> DataFile:
    """Write `rows`, which are sorted by `slide_id`. They are not in the table until they are committed."""
    with storage.writing(f"{table_location}/{path}") as file:
        parquet.write_table(rows, file, **encoding)
        size = file.tell()
    return DataFile(path, size, len(rows), rows["slide_id"][0].as_py(), rows["slide_id"][-1].as_py())


def open_file(table_location: str, path: str) -> parquet.ParquetFile:
    return parquet.ParquetFile(_open(f"{table_location}/{path}"))


def read_columns(table_location: str, path: str, names: list[str]) -> pa.Table:
    """On this thread alone."""
    with _reading(f"{table_location}/{path}") as source:
        return parquet.ParquetFile(source).read(names, use_threads=False).select(names)


def read_matrix(table_location: str, path: str) -> NDArray[np.float32]:
    """The column `embedding` as [N, D], on this thread alone."""
    with _reading(f"{table_location}/{path}") as source:
        file = parquet.ParquetFile(source)
        values = read_plain(source, file.metadata)
        return to_matrix(file.read(["embedding"], use_threads=False)["embedding"]) if values is None else values


def to_matrix(column: pa.ChunkedArray) -> NDArray[np.float32]:
    values: NDArray[np.float32] = np.concatenate([chunk.flatten().to_numpy() for chunk in column.chunks])
    return values.reshape(len(column), -1)


def to_column(rows: NDArray[np.float32]) -> pa.ListArray:
    """[N, D] as N lists."""
    return pa.ListArray.from_arrays(np.arange(len(rows) + 1, dtype=np.int32) * rows.shape[1], rows.ravel())


def _open(location: str) -> pa.NativeFile:
    system, inner = storage.filesystem(location)
    return system.open_input_file(inner)


@contextmanager
def _reading(location: str) -> Iterator[pa.NativeFile]:
    """A failure of the storage itself, which may pass, stays an OSError."""
    try:
        with _open(location) as source:
            yield source
    except FileNotFoundError:
        raise DamagedError(f"{location} is missing") from None
    except (ValueError, KeyError, OSError) as error:
        # Arrow raises a bare OSError both for bytes that it cannot parse and for a request that failed.
        if isinstance(error, OSError) and (error.errno or _STORES.search(str(error))):
            raise
        raise DamagedError(f"{location} is damaged") from error

"""Writing and reading the Parquet files of a table."""

import uuid
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from slidelake import storage
from slidelake.lake.delta_log import DataFile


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
    system, inner = storage.filesystem(f"{table_location}/{path}")
    return parquet.ParquetFile(system.open_input_file(inner))

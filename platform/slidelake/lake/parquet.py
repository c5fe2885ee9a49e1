"""Writing and reading the Parquet files of a table."""

import re
import uuid
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from slidelake import storage
from slidelake.lake.delta_log import DataFile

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
    system, inner = storage.filesystem(f"{table_location}/{path}")
    return parquet.ParquetFile(system.open_input_file(inner))


def read_columns(table_location: str, path: str, names: list[str]) -> pa.Table:
    """On this thread alone. A failure of the storage itself, which may pass, stays an OSError."""
    try:
        with open_file(table_location, path) as file:
            return file.read(names, use_threads=False).select(names)
    except FileNotFoundError:
        raise DamagedError(f"{table_location}/{path} is missing") from None
    except (pa.ArrowInvalid, KeyError, OSError) as error:
        # Arrow raises a bare OSError both for bytes that it cannot parse and for a request that failed.
        if isinstance(error, OSError) and (error.errno or _STORES.search(str(error))):
            raise
        raise DamagedError(f"{table_location}/{path} is damaged") from error

"""The cells of a CSV, zipped CSV, Excel or Parquet file, as text."""

import io
import zipfile
from collections.abc import Callable

from slidelake import storage
from slidelake.csv_rows import Rows, data_rows, read_rows
from slidelake.errors import RefusedError
from slidelake.lake.cohorts.values import as_text, check_size
from slidelake.slides.file_kinds import suffix
from slidelake.storage import File

IsHeader = Callable[[list[str]], bool]


def read_cells(file: File, sheet: str | None, is_header: IsHeader) -> tuple[str, Rows | None, list[str]]:
    """The place to name in messages; the rows, if a header is found; and a workbook's other sheets that have one."""
    place = file.location
    check_size(place, file.size)
    if suffix(file) in (".xls", ".ods", ".numbers", ".gz"):
        raise RefusedError(f"{place} is in a format that is not read. Save it as .xlsx, .csv, .csv.zip or .parquet.")
    data = storage.read_bytes(place)
    try:
        if suffix(file) in (".xlsx", ".xlsm"):
            from slidelake.lake.cohorts.workbook import read_workbook

            return read_workbook(place, data, sheet, is_header)
        if suffix(file) in (".parquet", ".pq"):
            return place, _parquet(place, data, is_header), []
        if suffix(file) == ".zip":
            data = _only_member(place, data)
    except (RefusedError, MemoryError):
        raise
    except Exception as error:  # a damaged archive fails in any way at all
        raise RefusedError(f"{place} is damaged or locked ({error}). Save it again, with no password.") from error
    check_size(place, cells=sum(map(data.count, (b",", b";", b"\t", b"|", b"\n"))))
    return place, read_rows(place, data, is_header), []


def _only_member(place: str, data: bytes) -> bytes:
    """Read in place: a member's name may be anything, and is never used as a path."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        files = [entry for entry in archive.infolist() if not entry.is_dir()]
        files = [entry for entry in files if not storage.is_hidden(entry.filename.rpartition("/")[2])]
        if len(files) != 1:
            raise RefusedError(f"{place} holds {len(files)} files. Give a zip of one CSV file, or unpack it.")
        check_size(place, files[0].file_size)
        return archive.read(files[0])


def _parquet(place: str, data: bytes, is_header: IsHeader) -> Rows | None:
    from pyarrow import parquet

    file = parquet.ParquetFile(io.BytesIO(data))
    check_size(place, cells=file.metadata.num_rows * file.metadata.num_columns)
    table = file.read()
    columns = [list(map(as_text, column.to_pylist())) for column in table.columns]
    body = [(number, list(cells)) for number, cells in enumerate(zip(*columns, strict=True), start=1)]
    header = table.column_names
    return Rows((0, header), data_rows(place, header, body)) if is_header(header) else None

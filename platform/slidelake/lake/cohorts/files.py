"""The cells of a CSV, zipped CSV, Excel or Parquet file, as text."""

import io
import warnings
import zipfile
from collections.abc import Callable, Iterator
from datetime import datetime, time
from itertools import islice
from typing import Any

from slidelake import storage
from slidelake.csv_rows import HEADER_SEARCH_ROWS, Row, Rows, data_rows, read_rows
from slidelake.errors import RefusedError, suggest
from slidelake.slides.file_kinds import suffix
from slidelake.storage import File

# A thousand patients with every gene are a third of either.
MAX_BYTES = 512 << 20
MAX_CELLS = 60_000_000

IsHeader = Callable[[list[str]], bool]


def read_cells(file: File, sheet: str | None, is_header: IsHeader) -> tuple[str, Rows | None]:
    """The place to name in messages, and the rows. They are None if no header is found."""
    place = file.location
    _check_size(place, file.size)
    if suffix(file) in (".xls", ".ods", ".numbers", ".gz"):
        raise RefusedError(f"{place} is in a format that is not read. Save it as .xlsx, .csv, .csv.zip or .parquet.")
    data = storage.read_bytes(place)
    try:
        if suffix(file) in (".xlsx", ".xlsm"):
            return _workbook(place, data, sheet, is_header)
        if suffix(file) in (".parquet", ".pq"):
            return place, _parquet(place, data, is_header)
        if suffix(file) == ".zip":
            data = _only_member(place, data)
    except (RefusedError, MemoryError):
        raise
    except Exception as error:  # a damaged archive fails in any way at all
        raise RefusedError(f"{place} is damaged or locked ({error}). Save it again, with no password.") from error
    _check_size(place, cells=sum(map(data.count, (b",", b";", b"\t", b"|", b"\n"))))
    return place, read_rows(place, data, is_header)


def _check_size(place: str, size: int = 0, cells: int = 0) -> None:
    if size > MAX_BYTES or cells > MAX_CELLS:
        raise RefusedError(
            f"{place} is over the limit of {MAX_BYTES >> 20} MB and {MAX_CELLS:,} cells. Keep fewer columns."
        )


def _only_member(place: str, data: bytes) -> bytes:
    """Read in place: a member's name may be anything, and is never used as a path."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        files = [entry for entry in archive.infolist() if not entry.is_dir()]
        files = [entry for entry in files if not storage.is_hidden(entry.filename.rpartition("/")[2])]
        if len(files) != 1:
            raise RefusedError(f"{place} holds {len(files)} files. Give a zip of one CSV file, or unpack it.")
        _check_size(place, files[0].file_size)
        return archive.read(files[0])


def _workbook(place: str, data: bytes, wanted: str | None, is_header: IsHeader) -> tuple[str, Rows | None]:
    """The named sheet, or the first that has a header."""
    import openpyxl

    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        _check_size(place, sum(entry.file_size for entry in archive.infolist()))
    with warnings.catch_warnings(action="ignore"):  # of styles and extensions that it skips
        workbook = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
        sheets = [sheet for sheet in workbook.worksheets if not wanted or sheet.title.lower() == wanted.lower()]
        if not sheets:
            known = suggest(str(wanted), workbook.sheetnames) or f" It has: {', '.join(workbook.sheetnames)}."
            raise RefusedError(f"{place} has no sheet {wanted!r}.{known}")
        for sheet in sheets:
            rows, within = _sheet_rows(place, sheet), f"{place}, sheet {sheet.title}"
            if header := next((row for row in islice(rows, HEADER_SEARCH_ROWS) if is_header(row[1])), None):
                body = list(rows)
                # A cell's column is never in doubt here, so one beyond the header is merely unnamed.
                header[1].extend([""] * (max((len(cells) for _, cells in body), default=0) - len(header[1])))
                _check_size(place, cells=len(header[1]) * len(body))
                return within, Rows(header, data_rows(within, header[1], body))
    return place, None


def _sheet_rows(place: str, sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # the stated size is often wrong
    cells = 0
    for line, values in enumerate(sheet.iter_rows(values_only=True), start=1):
        _check_size(place, cells=(cells := cells + len(values)))
        yield line, list(map(_text, values))


def _parquet(place: str, data: bytes, is_header: IsHeader) -> Rows | None:
    from pyarrow import parquet

    file = parquet.ParquetFile(io.BytesIO(data))
    _check_size(place, cells=file.metadata.num_rows * file.metadata.num_columns)
    table = file.read()
    columns = [list(map(_text, column.to_pylist())) for column in table.columns]
    body = [(number, list(cells)) for number, cells in enumerate(zip(*columns, strict=True), start=1)]
    header = table.column_names
    return Rows((0, header), data_rows(place, header, body)) if is_header(header) else None


def _text(value: object) -> str:
    """A spreadsheet keeps the id 7 as 7.0, and a date as its midnight."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        value = int(value)
    elif isinstance(value, datetime) and value.time() == time():
        value = value.date()
    return "" if value is None else str(value).strip()

"""An Excel sheet's cells as text, as they are shown."""

import io
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import openpyxl
from openpyxl.utils import range_boundaries

from slidelake.csv_rows import HEADER_SEARCH_ROWS, Row, Rows, data_rows
from slidelake.errors import RefusedError, suggest
from slidelake.lake.cohorts.values import as_text, check_size

# openpyxl's streaming mode gives neither of these.
_MERGED = re.compile(rb'<mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_NEVER_COMPUTED = re.compile(rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f[^>]*>[^<]*</f>(<v ?/>|<v></v>)?</c>')


def read_workbook(
    place: str, data: bytes, wanted: str | None, is_header: Callable[[list[str]], bool]
) -> tuple[str, Rows | None, list[str]]:
    """The named sheet, or the first visible one with a header; and the names of the others that have one."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive, warnings.catch_warnings(action="ignore"):  # of skipped styles
        check_size(place, sum(entry.file_size for entry in archive.infolist()))
        workbook = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
        sheets = [s for s in workbook.worksheets if (s.title.lower() == wanted.lower() if wanted else _is_shown(s))]
        if wanted and not sheets:
            known = suggest(wanted, workbook.sheetnames) or f" It has: {', '.join(workbook.sheetnames)}."
            raise RefusedError(f"{place} has no sheet {wanted!r}.{known}")
        headed = [
            (sheet, header[0])
            for sheet in sheets
            if (header := next((r for r in islice(_rows(place, sheet), HEADER_SEARCH_ROWS) if is_header(r[1])), None))
        ]
        if not headed:
            return place, None, []
        sheet, start = headed[0]
        place, markup = f"{place}, sheet {sheet.title}", archive.read(sheet._worksheet_path)
        if formula := _NEVER_COMPUTED.search(markup):
            raise RefusedError(
                f"{place}: the formula in {formula[1].decode()} has no value. Open it in Excel and save it."
            )
        rows = list(_rows(place, sheet))

    # A cell's column is never in doubt here, so one beyond the header is merely unnamed.
    width = max(len(cells) for _, cells in rows)
    check_size(place, cells=width * len(rows))
    for _, cells in rows:
        cells.extend([""] * (width - len(cells)))
    for merged in _MERGED.findall(markup):  # one patient's id, over the rows of their slides
        left, top, _, bottom = range_boundaries(merged.decode())
        for _, cells in rows[top:bottom] if top > start and left <= width else ():
            cells[left - 1] = rows[top - 1][1][left - 1]
    header = rows[start - 1]
    return place, Rows(header, data_rows(place, header[1], rows[start:])), [other.title for other, _ in headed[1:]]


def _is_shown(sheet: Any) -> bool:
    return bool(sheet.sheet_state == "visible")


def _rows(place: str, sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # the stated size is often wrong
    count = 0
    for line, cells in enumerate(sheet.iter_rows(), start=1):
        check_size(place, cells=(count := count + len(cells)))
        yield line, list(map(_shown, cells))


def _shown(cell: Any) -> str:
    """The format 000 is how a spreadsheet keeps the id 007."""
    text = as_text(cell.value)
    padded = type(cell.value) in (int, float) and text.isdigit() and not cell.number_format.strip("0")
    return text.zfill(len(cell.number_format)) if padded else text

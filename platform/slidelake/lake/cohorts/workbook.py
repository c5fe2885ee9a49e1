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

from slidelake.csv_rows import HEADER_SEARCH_ROWS, Row, Rows, column_key, data_rows
from slidelake.errors import RefusedError, suggest
from slidelake.lake.cohorts.values import as_text, check_size

# openpyxl's streaming mode gives neither of these.
_MERGED = re.compile(rb'<mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_NEVER_COMPUTED = re.compile(rb'<c r="(\w+)"(?![^>]*t="str")[^>]*><f[^>]*>[^<]*</f>(<v ?/>|<v></v>)?</c>')
_POINTED = re.compile(r"[-+]?\d+(\.\d{3})+")
# What a data dictionary calls its own two columns.
_LISTED = re.compile("(data)?(variable|field|column|attribute|element)+s?(name|header)?s?|name")
_DESCRIBED = re.compile(r"\w*(description|definition|meaning|explanation)s?|(variable|field)label")


def read_workbook(
    place: str, data: bytes, wanted: str | None, is_header: Callable[[list[str]], bool]
) -> tuple[str, Rows | None, list[str]]:
    """The named sheet, or the first visible one that is a table with ids; and the names of the others that are."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive, warnings.catch_warnings(action="ignore"):  # of skipped styles
        check_size(place, sum(entry.file_size for entry in archive.infolist()))
        workbook = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
        sheets = [s for s in workbook.worksheets if (s.title.lower() == wanted.lower() if wanted else _is_shown(s))]
        if wanted and not sheets:
            known = suggest(wanted, workbook.sheetnames) or f" It has: {', '.join(workbook.sheetnames)}."
            raise RefusedError(f"{place} has no sheet {wanted!r}.{known}")
        tops = {sheet: [cells for _, cells in islice(_rows(place, sheet), HEADER_SEARCH_ROWS)] for sheet in sheets}
        headers = {sheet: row for sheet, top in tops.items() if (row := next(filter(is_header, top), None))}
        if not headers:
            return place, None, []
        tables = [
            sheet
            for sheet in headers
            if wanted or not _is_dictionary(tops[sheet], [h for s, h in headers.items() if s is not sheet], is_header)
        ]
        if not tables:
            raise RefusedError(
                f"{place}: the sheet {next(iter(headers)).title} is a list of columns, and no other has a column of "
                "ids. Name that with --slide-col or --case-col, or the table's sheet with --sheet."
            )
        sheet, *others = tables
        start = tops[sheet].index(headers[sheet]) + 1
        place, markup = f"{place}, sheet {sheet.title}", archive.read(sheet._worksheet_path)
        if formula := _NEVER_COMPUTED.search(markup):
            raise RefusedError(
                f"{place}: the formula in {formula[1].decode()} has no value. Open it in Excel and save it."
            )
        text_columns: set[int] = set()
        rows = list(_rows(place, sheet, text_columns))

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
    body = data_rows(place, header[1], rows[start:])
    return place, Rows(header, body, text_columns=frozenset(text_columns)), [other.title for other in others]


def _is_dictionary(
    top: list[list[str]], other_headers: list[list[str]], is_header: Callable[[list[str]], bool]
) -> bool:
    """Whether `case_id` is one entry in a list of columns: under "Variable, Description", or among another sheet's."""
    line, at = next((line, at) for line, row in enumerate(top) for at, cell in enumerate(row) if is_header([cell]))
    column = [column_key(row[at]) if at < len(row) else "" for row in top]
    for key, row in zip(column, top[:line], strict=False):
        if _LISTED.fullmatch(key) and any(_DESCRIBED.fullmatch(column_key(cell)) for cell in row):
            return True
    # A matrix's header lists another sheet's ids too, but ids have digits.
    names = {key for header in other_headers for key in map(column_key, header) if key.isalpha()}
    entries = list(filter(None, column))
    return len(entries) > 1 and 2 * sum(entry in names for entry in entries) > len(entries)


def _is_shown(sheet: Any) -> bool:
    return bool(sheet.sheet_state == "visible")


def _rows(place: str, sheet: Any, text_columns: set[int] | None = None) -> Iterator[Row]:
    """`text_columns` gains those with a figure such as 1.234 that is stored as text."""
    sheet.reset_dimensions()  # the stated size is often wrong
    count = 0
    for line, cells in enumerate(sheet.iter_rows(), start=1):
        check_size(place, cells=(count := count + len(cells)))
        if text_columns is not None:
            text_columns.update(
                at for at, c in enumerate(cells) if c.data_type == "s" and _POINTED.fullmatch(_shown(c))
            )
        yield line, list(map(_shown, cells))


def _shown(cell: Any) -> str:
    """The format 000 is how a spreadsheet keeps the id 007."""
    text = as_text(cell.value)
    padded = type(cell.value) in (int, float) and text.isdigit() and not cell.number_format.strip("0")
    return text.zfill(len(cell.number_format)) if padded else text

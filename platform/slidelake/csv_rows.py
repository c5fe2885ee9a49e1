"""The rows of a CSV file as people and spreadsheets save it: any usual separator, and titles above the header."""

import csv
import io
import re
from collections.abc import Callable
from typing import NamedTuple

from slidelake.errors import RefusedError

HEADER_SEARCH_ROWS = 50

Row = tuple[int, list[str]]  # its line number, and its cells


class Rows(NamedTuple):
    header: Row
    body: list[Row]
    delimiter: str | None = None
    text_columns: frozenset[int] = frozenset()
    """Where a workbook keeps a figure such as 1.234 as text, and not as a number."""


def column_key(name: str) -> str:
    """What tells column names apart: `Slide ID` is `slide_id`."""
    return re.sub(r"[\W_]+", "", name.lower())


def read_rows(place: str, data: bytes, is_header: Callable[[list[str]], bool]) -> Rows | None:
    """None if none of the first lines is a header."""
    try:
        lines = io.StringIO(data.decode("utf-8-sig"), newline="").readlines()
        for start, line in enumerate(lines[:HEADER_SEARCH_ROWS]):
            for delimiter in ",;\t|":
                if is_header(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])):
                    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
                    rows = [(start + reader.line_num, cells) for cells in reader]
                    _check_quotes(place, rows[1:], delimiter, len(rows[0][1]))
                    header, *body = ((number, [cell.strip() for cell in cells]) for number, cells in rows)
                    return Rows(header, data_rows(place, header[1], body), delimiter)
    except (UnicodeDecodeError, csv.Error) as error:
        raise RefusedError(f"{place} is not UTF-8 CSV ({error}). Save it as “CSV UTF-8”.") from error
    return None


def _check_quotes(place: str, body: list[Row], delimiter: str, width: int) -> None:
    """A stray quotation mark, or a ditto mark, takes the rows after it into its cell."""
    for last_line, cells in body:
        further = [line for cell in cells if "\n" in cell or "\r" in cell for line in cell.splitlines()[1:]]
        if any(line.count(delimiter) >= width - 1 for line in further):
            raise RefusedError(
                f"{place}: a quotation mark in line {last_line - len(further)} is not closed there, and swallows the "
                "rows after it. Close or delete it."
            )


def data_rows(place: str, header: list[str], body: list[Row]) -> list[Row]:
    """Each as wide as the header. Empty rows are left out, and so is the header where joined files repeat it."""
    width, keys, rows = len(header), list(map(column_key, header)), []
    for line, cells in body:
        if any(cells[width:]):
            raise RefusedError(
                f"{place}, line {line} has more cells than the header. Put quotes round values with a comma, "
                "and give a column of row names a header."
            )
        cells = cells[:width] + [""] * (width - len(cells))
        if any(cells) and any(column_key(cell) != key for cell, key in zip(cells, keys, strict=True)):
            rows.append((line, cells))
    return rows

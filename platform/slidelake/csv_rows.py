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
                    header, *body = ((start + reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
                    return Rows(header, data_rows(place, header[1], body), delimiter)
    except (UnicodeDecodeError, csv.Error) as error:
        raise RefusedError(f"{place} is not UTF-8 CSV ({error}). Save it as “CSV UTF-8”.") from error
    return None


def data_rows(place: str, header: list[str], body: list[Row]) -> list[Row]:
    """Each as wide as the header. Empty rows are left out, and so is the header where joined files repeat it."""
    width, keys, rows = len(header), list(map(column_key, header)), []
    for line, cells in body:
        if any(cells[width:]):
            raise RefusedError(
                f"{place}, line {line} has more cells than the header. Put quotes round values with a comma."
            )
        cells = cells[:width] + [""] * (width - len(cells))
        if any(cells) and any(column_key(cell) != key for cell, key in zip(cells, keys, strict=True)):
            rows.append((line, cells))
    return rows

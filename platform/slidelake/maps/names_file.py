"""The CSV file in which a user names prototypes."""

import csv
import io
import re
from collections.abc import Mapping
from contextlib import suppress

from slidelake import storage
from slidelake.csv_rows import column_key, read_rows
from slidelake.errors import RefusedError
from slidelake.lake.prototype_names import identity
from slidelake.models.pooling.pooler import PrototypePooler
from slidelake.reports.terminal import printable

_COLUMNS = ("prototype", "name", "fingerprint")
_LONGEST_NAME = 80
_MAX_BYTES = 4 << 20
# A spreadsheet runs a cell that starts so, unless an apostrophe comes first.
_FORMULA = "'*[=+@-]"
_FAILED_FORMULA = re.compile(r"#(NAME\?|VALUE!|REF!|ERROR!|DIV/0!|N/A)|Err:\d+")


def read_names_file(location: str, pooler: PrototypePooler) -> dict[int, str]:
    """The name in each row, which may be empty, by the prototype's number."""
    file = storage.find_file(location)
    if not file or file.size > _MAX_BYTES:
        raise RefusedError(f"There is no small file {location}. Give the CSV file that `map` wrote, with your names.")
    rows = read_rows(location, storage.read_bytes(location), lambda cells: {*_COLUMNS} <= {*map(column_key, cells)})
    if not rows:
        raise RefusedError(f"{location} lacks the columns {', '.join(_COLUMNS)}. Edit the CSV file that `map` wrote.")
    header = list(map(column_key, rows.header[1]))
    if repeated := [column for column in _COLUMNS if header.count(column) > 1]:
        raise RefusedError(f"{location}, line {rows.header[0]}: two columns are named {repeated[0]}. Keep one.")
    body = {line: [cells[header.index(column)] for column in _COLUMNS] for line, cells in rows.body}
    if not (stated := {mark.lower() for *_, mark in body.values() if mark}):
        raise RefusedError(f"{location} has no row with a fingerprint. Edit the CSV file that `map` wrote.")
    if stated != {own := identity(pooler)}:
        raise RefusedError(
            f"{location} names other prototypes: its fingerprint is {min(stated - {own})!r}, and "
            f"this model's {own!r}. Give the model that it was written for, or edit the file that `map` writes for "
            "this one."
        )
    names: dict[int, str] = {}
    for line, (number_text, text, _) in body.items():
        place = f"{location}, line {line}"
        number, name = _number(place, number_text, len(pooler.prototypes)), _name(place, text)
        if names.setdefault(number, name) != name:
            raise RefusedError(f"{place}: prototype {number} is already named {names[number]!r}. Keep one row.")
    return names


def offer_names_file(location: str, pooler: PrototypePooler, names: Mapping[int, str]) -> bool:
    """Write it, unless the file that is there has names of its own. Gives whether it now holds `names`."""
    if storage.find_file(location):
        found = None
        with suppress(RefusedError):
            found = {number: name for number, name in read_names_file(location, pooler).items() if name}
        if found != {}:
            return found == names
    rows = [(n, re.sub(f"^(?={_FORMULA})", "'", names.get(n, ""))) for n in range(len(pooler.prototypes))]
    # Where the separator is a semicolon, one in an unquoted name would start a cell.
    writer, mark = csv.writer(text := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC), identity(pooler)
    writer.writerows([_COLUMNS, *((*row, mark) for row in rows)])
    storage.write_bytes(location, text.getvalue().encode("utf-8-sig"))  # without the mark Excel assumes Latin-1
    return True


def _number(place: str, text: str, count: int) -> int:
    whole = re.fullmatch(r"(\d{1,9})([.,]0+)?", text)
    if not whole or int(whole[1]) >= count:
        raise RefusedError(f"{place}: the prototype is {text!r}. Give its number, from 0 to {count - 1}.")
    return int(whole[1])


def _name(place: str, text: str) -> str:
    name = re.sub(f"^'(?={_FORMULA})", "", printable(" ".join(text.split())))
    if _FAILED_FORMULA.fullmatch(name):
        raise RefusedError(f"{place}: the name is {name}, a spreadsheet's error. Type it again, after an apostrophe.")
    if len(name) > _LONGEST_NAME:
        raise RefusedError(f"{place}: the name has {len(name):,} characters. Shorten it to {_LONGEST_NAME}.")
    return name

"""One file as a table of slides or patients, each once."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from posixpath import basename

from slidelake.csv_rows import Rows, column_key
from slidelake.errors import RefusedError
from slidelake.lake.cohorts.files import read_cells
from slidelake.lake.cohorts.ids import CASE_NAMES, SLIDE_NAMES, patient_id, patient_of, record_rows, slide_ids
from slidelake.lake.cohorts.values import Column, clean, folded
from slidelake.storage import File

SLIDE, CASE = "slide_id", "case_id"
_HEADER_DEPTH = 5


@dataclass(frozen=True)
class Reading:
    """The options of `cohort` that have the same names."""

    slide_col: str | None = None
    case_col: Sequence[str] = ()
    case_pattern: re.Pattern[str] | None = None
    sheet: str | None = None
    not_missing: Sequence[str] = ()

    def id_columns(self, header: list[str]) -> tuple[int | None, list[int]]:
        """Where the slide's id is, and the columns that may be the patient's. The user's names come first."""
        keys = list(map(column_key, header))

        def find(names: Sequence[str | None]) -> list[int]:
            return [keys.index(key) for name in names if name and (key := column_key(name)) and key in keys]

        slide = next(iter(find([self.slide_col, *SLIDE_NAMES])), None)
        return slide, [at for at in find(self.case_col) if at != slide][:1] or find(CASE_NAMES)

    def is_header(self, cells: list[str]) -> bool:
        return self.id_columns(cells) != (None, [])


@dataclass
class Sheet:
    """`columns` starts with whichever of `slide_id` and `case_id` it has."""

    place: str
    name: str
    columns: dict[str, Column]
    header: list[str] = field(default_factory=list)
    other_sheets: list[str] = field(default_factory=list)
    slides_from: str | None = None
    patients_from: str | None = None
    repeated_rows: int = 0
    rows_without_id: int = 0
    missing: dict[str, set[str]] = field(default_factory=dict)

    @property
    def key(self) -> str:
        return SLIDE if SLIDE in self.columns else CASE

    def __len__(self) -> int:
        return len(self.columns[self.key])


def read_sheet(file: File, reading: Reading) -> Sheet:
    place, rows, other_sheets = read_cells(file, reading.sheet, reading.is_header)
    if not rows:
        raise RefusedError(
            f"{place} has no column of ids, such as slide_id or case_id. Name it with --slide-col or --case-col."
        )
    rows = _under_last_header(rows, reading)
    header = rows.header[1]
    slide_at, candidates = reading.id_columns(header)
    id_columns = [at for at in (slide_at, *candidates[:1]) if at is not None]
    # A total or a footnote must not turn a column of numbers into text.
    body = record_rows(place, rows.body, id_columns)
    if not body:
        raise RefusedError(f"{place} has no rows with an id below its header.")
    sheet = Sheet(place, basename(file.location).partition(".")[0], {}, header, other_sheets)
    sheet.rows_without_id = len(rows.body) - len(body)
    cells = [list(column) for column in zip(*(row for _, row in body), strict=True)]
    if slide_at is not None:
        sheet.columns[SLIDE], sheet.slides_from = slide_ids(place, cells[slide_at]), header[slide_at]
    _add_patients(sheet, {header[at]: cells[at] for at in candidates}, reading.case_pattern)
    for at, name in _names(rows, cells, id_columns).items():
        within = f"{place}, column {name}"
        # Where a decimal comma is the custom, spreadsheets separate with semicolons. Typed text tells nothing.
        points_may_group = rows.delimiter == ";" or at in rows.text_columns
        sheet.columns[name], sheet.missing[name] = clean(within, cells[at], points_may_group, reading.not_missing)
    _merge_repeats(sheet, [line for line, _ in body])
    return sheet


def _under_last_header(rows: Rows, reading: Reading) -> Rows:
    """A band above the header, or cBioPortal's preamble, can say "Patient" too. Then the real one is among the ids."""
    slide_at, candidates = reading.id_columns(rows.header[1])
    for number, row in reversed(list(enumerate(rows.body[:_HEADER_DEPTH]))):
        if reading.is_header([row[1][at] for at in (slide_at, *candidates) if at is not None]):
            return rows._replace(header=row, body=rows.body[number + 1 :])
    return rows


def _add_patients(sheet: Sheet, candidates: dict[str, list[str]], pattern: re.Pattern[str] | None) -> None:
    columns = {name: list(map(patient_id, cells)) for name, cells in candidates.items()}
    implied = [patient_of(slide, pattern) for slide in sheet.columns.get(SLIDE, ())]
    if not columns:
        if any(implied):
            sheet.columns[CASE], sheet.patients_from = implied, "the slides' ids"
        return
    (name, stated), *others = columns.items()
    for other, column in others:  # a "case" is often one specimen of a patient who has several
        pairs = {pair for pair in zip(stated, column, strict=True) if all(pair)}
        if any(len(set(side)) != len(pairs) for side in zip(*pairs, strict=True)):
            raise RefusedError(
                f"{sheet.place}: {name} and {other} group the rows differently. Name the patient's with --case-col."
            )
    sheet.columns[CASE], sheet.patients_from = [one or other for one, other in zip_longest(stated, implied)], name


def _names(rows: Rows, cells: list[list[str]], id_columns: list[int]) -> dict[int, str]:
    """The other columns, under names that Spark takes and that SQL, which ignores case, tells apart."""
    names: dict[int, str] = {}
    taken = {SLIDE, CASE}
    first = next(at for at, column in enumerate(cells) if any(column))
    for at, given in enumerate(rows.header[1]):
        unnamed = not given or re.fullmatch(r"Unnamed: \d+|__index_level_\d+__", given)
        # An unnamed first column of whole numbers is a data frame's index.
        if at in id_columns or (unnamed and all(not cell or (at == first and cell.isdigit()) for cell in cells[at])):
            continue
        name = "" if unnamed else re.sub(r"[\s,;{}()=\x00-\x1f]+", "_", given).strip("_")
        names[at] = free_name(name or f"column_{at + 1}", taken)
    return names


def free_name(name: str, taken: set[str]) -> str:
    """`name`, with a number if it is in `taken`, which gains it."""
    free, number = name, len(taken)
    if name.lower() in taken:
        free = next(f"{name}_{n}" for n in range(2, number + 3) if f"{name}_{n}".lower() not in taken)
    taken.add(free.lower())
    return free


def _merge_repeats(sheet: Sheet, lines: list[int]) -> None:
    """Rows of one slide, or of one patient where there is no slide, become one. They may only fill each other in."""
    blank: Column = [None] * len(lines)
    groups: dict[tuple[str, str], list[int]] = {}
    for row, (slide, case) in enumerate(
        zip(sheet.columns.get(SLIDE, blank), sheet.columns.get(CASE, blank), strict=True)
    ):
        if slide or case:
            groups.setdefault(("slide", slide) if slide else ("patient", folded(str(case))), []).append(row)
    sheet.repeated_rows = sum(len(rows) - 1 for rows in groups.values())
    for (what, _), rows in groups.items():
        for name, column in sheet.columns.items() if len(rows) > 1 else ():
            given = [row for row in rows if column[row]]
            if other := [row for row in given if folded(str(column[row])) != folded(str(column[given[0]]))]:
                raise RefusedError(
                    f"{sheet.place}, lines {lines[given[0]]} and {lines[other[0]]}: the {what} "
                    f"{sheet.columns[SLIDE if what == 'slide' else CASE][rows[0]]} has {name} {column[given[0]]!r} "
                    f"and {column[other[0]]!r}. Keep one row, or delete that column"
                    + (", or name the slides' column with --slide-col." if sheet.key == CASE else ".")
                )
            column[rows[0]] = column[given[0]] if given else None
    sheet.columns = {name: [column[rows[0]] for rows in groups.values()] for name, column in sheet.columns.items()}

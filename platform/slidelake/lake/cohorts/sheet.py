"""One file as a table of slides or patients, each once."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from posixpath import basename

from slidelake.csv_rows import Rows, column_key
from slidelake.errors import RefusedError
from slidelake.lake.cohorts.files import read_cells
from slidelake.lake.cohorts.ids import CASE_NAMES, SLIDE_NAMES, patient_id, patient_of, slide_id
from slidelake.lake.cohorts.values import Column, clean, folded
from slidelake.storage import File

SLIDE, CASE = "slide_id", "case_id"


@dataclass(frozen=True)
class Reading:
    """The options of `cohort` that have the same names."""

    slide_col: str | None = None
    case_col: Sequence[str] = ()
    case_pattern: re.Pattern[str] | None = None
    sheet: str | None = None
    not_missing: Sequence[str] = ()

    def id_columns(self, header: list[str]) -> tuple[int | None, int | None]:
        """Where the slide's id and the patient's are. The user's names come before the usual ones."""
        keys = list(map(column_key, header))

        def find(names: Sequence[str | None]) -> int | None:
            return next((keys.index(key) for name in names if name and (key := column_key(name)) and key in keys), None)

        return find([self.slide_col, *SLIDE_NAMES]), find([*self.case_col, *CASE_NAMES])


@dataclass
class Sheet:
    """`columns` starts with whichever of `slide_id` and `case_id` it has."""

    place: str
    name: str
    columns: dict[str, Column]
    header: list[str] = field(default_factory=list)
    patients_from: str | None = None
    repeated_rows: int = 0
    rows_without_id: int = 0
    missing: Counter[str] = field(default_factory=Counter)

    @property
    def key(self) -> str:
        return SLIDE if SLIDE in self.columns else CASE

    def __len__(self) -> int:
        return len(self.columns[self.key])


def read_sheet(file: File, reading: Reading) -> Sheet:
    place, rows = read_cells(file, reading.sheet, lambda cells: reading.id_columns(cells) != (None, None))
    if not rows:
        raise RefusedError(
            f"{place} has no column of ids, such as slide_id or case_id. Name it with --slide-col or --case-col."
        )
    header = rows.header[1]
    slide_at, case_at = reading.id_columns(header)
    sheet = Sheet(place, basename(file.location).partition(".")[0], {}, header)
    cells = [list(column) for column in zip(*(row for _, row in rows.body), strict=True)] or [[] for _ in header]
    _add_ids(sheet, cells, slide_at, case_at, reading)
    lines = [line for line, _ in rows.body]
    identified = [any(ids) for ids in zip(*sheet.columns.values(), strict=True)]
    sheet.rows_without_id = identified.count(False)
    if not any(identified):
        raise RefusedError(f"{place} has no rows with an id below its header.")

    for at, name in _names(rows, cells, (slide_at, case_at)).items():
        # A total or a footnote has no id, and must not turn a column of numbers into text.
        own = [cell if has_id else "" for cell, has_id in zip(cells[at], identified, strict=True)]
        sheet.columns[name], missing = clean(f"{place}, column {name}", own, rows.delimiter, reading.not_missing)
        sheet.missing += missing
    _merge_repeats(sheet, lines)
    return sheet


def _add_ids(sheet: Sheet, cells: list[list[str]], slide_at: int | None, case_at: int | None, reading: Reading) -> None:
    slides = [] if slide_at is None else list(map(slide_id, cells[slide_at]))
    if slide_at is not None:
        sheet.columns[SLIDE] = slides
    if case_at is not None and case_at == slide_at:  # the user's word that each slide is a patient
        sheet.columns[CASE], sheet.patients_from = list(slides), "each slide"
        return
    stated = [None] * len(slides) if case_at is None else list(map(patient_id, cells[case_at]))
    implied = [patient_of(slide, reading.case_pattern) for slide in slides] or [None] * len(stated)
    patients = [one or other for one, other in zip(stated, implied, strict=True)]
    if case_at is not None or any(patients):
        by_ids = "--case-pattern" if reading.case_pattern else "TCGA barcodes"
        sheet.columns[CASE], sheet.patients_from = patients, by_ids if case_at is None else sheet.header[case_at]


def _names(rows: Rows, cells: list[list[str]], id_columns: tuple[int | None, ...]) -> dict[int, str]:
    """The other columns, under names that Spark takes and that SQL, which ignores case, tells apart."""
    names: dict[int, str] = {}
    taken = {SLIDE, CASE}
    for at, given in enumerate(rows.header[1]):
        unnamed = not given or re.fullmatch(r"Unnamed: \d+|__index_level_\d+__", given)
        # An unnamed first column of whole numbers is a data frame's index.
        if at in id_columns or (unnamed and all(not cell or (at == 0 and cell.isdigit()) for cell in cells[at])):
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
                    f"and {column[other[0]]!r}. Keep one row"
                    + (", or name the slides' column with --slide-col." if sheet.key == CASE else ".")
                )
            column[rows[0]] = column[given[0]] if given else None
    sheet.columns = {name: [column[rows[0]] for rows in groups.values()] for name, column in sheet.columns.items()}

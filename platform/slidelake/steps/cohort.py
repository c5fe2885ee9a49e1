"""`cohort`: clinical tables to one table of slides or patients."""

import re
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from slidelake.errors import RefusedError, suggest
from slidelake.reports.cohort import CohortFile, CohortSummary
from slidelake.steps.verb import Help, LakeOptions, as_list, verb

if TYPE_CHECKING:
    from slidelake.lake.cohorts.sheet import Reading, Sheet


@dataclass(frozen=True)
class CohortOptions(LakeOptions):
    files: Annotated[
        Sequence[str | Path] | str | Path,
        Help("CSV, TSV, zipped CSV, Excel or Parquet files, or a folder of labelled tile images", "FILE"),
    ]
    _: KW_ONLY
    name: Annotated[str, Help("the cohort to write, in place of any of that name", "C")]
    slide_col: Annotated[str | None, Help("the column of slide ids (default: slide_id, or the like)", "COL")] = None
    case_col: Annotated[
        Sequence[str] | str,
        Help("the column of patient ids (default: case_id, or the like); once for each name", "COL", repeated=True),
    ] = ()
    case_pattern: Annotated[
        str | None, Help("a regular expression that finds the patient in a slide's id, as its first group", "REGEX")
    ] = None
    label_pattern: Annotated[
        str | None, Help("the same for the label in an image's name (default: its subfolder is its label)", "REGEX")
    ] = None
    sheet: Annotated[str | None, Help("a workbook's sheet (default: the first with ids)", "NAME")] = None
    not_missing: Annotated[
        Sequence[str] | str, Help("a word that is a value here, such as None or NA", "WORD", repeated=True)
    ] = ()


@verb(CohortOptions)
def cohort(options: CohortOptions) -> CohortSummary:
    """Load labels, outcomes and other clinical columns into a cohort.

    Files with no id in common are stacked, and the others are joined onto the first. The result is
    cohorts/C, with a row for each slide, or for each patient if no file names slides.
    """
    from slidelake.lake.cohorts import store
    from slidelake.lake.cohorts.combining import combine
    from slidelake.lake.cohorts.finishing import finish
    from slidelake.lake.cohorts.sheet import CASE
    from slidelake.lake.lake import Lake

    lake = Lake(options.lake)
    lake.check_new_name("cohorts", options.name)
    reading = _reading(options)
    sheets = _read(as_list(options.files), reading, _pattern(options.label_pattern, "--label-pattern"))
    combined = combine(sheets)
    finished = finish(combined.columns, sheets, reading)
    rows = finished.rows
    sets = store.coverage(lake, rows)
    store.write_cohort(lake, options.name, rows)
    return CohortSummary(
        **vars(store.describe(options.name, rows)),
        lake=lake.location,
        columns=rows.column_names,
        rows_without_patient=rows[CASE].null_count if CASE in rows.column_names else len(rows),
        files=[
            CohortFile(
                s.place, len(s), s.slides_from, s.patients_from, s.repeated_rows, s.rows_without_id, s.other_sheets
            )
            for s in sheets
        ],
        stacks=combined.stacks,
        joins=combined.joins,
        missing=finished.missing,
        respelt=finished.respelt,
        kept_as_text=finished.kept_as_text,
        sets=sets,
    )


def _reading(options: CohortOptions) -> "Reading":
    from slidelake.lake.cohorts.sheet import Reading

    pattern = _pattern(options.case_pattern, "--case-pattern")
    return Reading(options.slide_col, as_list(options.case_col), pattern, options.sheet, as_list(options.not_missing))


def _pattern(text: str | None, flag: str) -> re.Pattern[str] | None:
    try:
        return re.compile(text) if text else None
    except re.error as error:
        raise RefusedError(f"{flag} is not a regular expression: {error}.") from None


def _read(given: Sequence[str | Path], reading: "Reading", labels: re.Pattern[str] | None) -> list["Sheet"]:
    from slidelake import storage
    from slidelake.csv_rows import column_key
    from slidelake.lake.cohorts.sheet import read_sheet

    sheets, folders = [], []
    for location in dict.fromkeys(map(storage.locate, given)):
        try:
            if file := storage.find_file(location):
                sheets.append(read_sheet(file, reading))
            elif storage.is_folder(location):
                from slidelake.lake.cohorts.image_folder import read_folder

                folders.append(location)
                sheets.append(read_folder(location, labels, reading.case_pattern))
            else:
                raise RefusedError(f"There is no file {location}.")
        except OSError as error:
            raise RefusedError(f"Cannot read {location}: {storage.explain(error)}") from error
    if not sheets:
        raise RefusedError("FILE is an empty list. Name at least one.")
    if len(folders) > 1:
        raise RefusedError("An image's id is its path inside one folder. Give the folder that holds all of these.")
    if labels and not folders:
        raise RefusedError("--label-pattern reads the names in a folder of images. Leave it out, or give the folder.")
    # A misspelt name must not fall back on another column.
    names = [name for sheet in sheets for name in (*sheet.header, sheet.key)]
    for wanted in filter(None, [reading.slide_col, *reading.case_col]):
        if column_key(wanted) not in map(column_key, names):
            raise RefusedError(f"No file has a column {wanted!r}.{suggest(wanted, names)}")
    return sheets

"""What only the whole cohort's columns can tell: their types, their classes, and who is left without a patient."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

import pyarrow as pa

from slidelake.csv_rows import column_key
from slidelake.lake.cohorts.sheet import CASE, SLIDE, Reading, Sheet
from slidelake.lake.cohorts.values import Column, class_key, one_spelling, settle_scales, stray_text, typed


@dataclass
class Finished:
    """`CohortSummary` describes the fields."""

    rows: pa.Table = None
    missing: dict[str, list[str]] = field(default_factory=dict)
    respelt: dict[str, dict[str, str]] = field(default_factory=dict)
    kept_as_text: dict[str, str] = field(default_factory=dict)


def finish(columns: dict[str, Column], sheets: Sequence[Sheet], reading: Reading) -> Finished:
    finished, arrays = Finished(), {}
    if SLIDE in columns:  # two slides' names may differ in case alone
        arrays[SLIDE] = pa.array(columns[SLIDE], pa.string())
    patients, finished.respelt[CASE] = one_spelling(columns.get(CASE, []))
    slide_columns = {column_key(name) for sheet in sheets if sheet.slides_from for name in (SLIDE, sheet.slides_from)}
    if slide_columns & set(map(column_key, reading.case_col)):  # it never splits a patient who is known
        patients = [patient or slide for patient, slide in zip_longest(patients, columns[SLIDE])]
    if patients:
        arrays[CASE] = pa.array(patients, pa.string())

    for name in [name for name in columns if name not in (SLIDE, CASE)]:
        column, arrays[name] = columns[name], typed(columns[name])
        missing = {word for sheet in sheets for word in sheet.missing.get(name, ())}
        if arrays[name].type == pa.string():
            column, more = settle_scales(column, reading.not_missing)
            column, finished.respelt[name] = one_spelling(column, class_key)
            arrays[name], missing = typed(column), missing | more
            if cell := stray_text(column):
                finished.kept_as_text[name] = cell
        finished.missing |= {name: sorted(missing)} if missing else {}
    finished.respelt = {name: changes for name, changes in finished.respelt.items() if changes}
    finished.rows = pa.table(arrays)
    return finished

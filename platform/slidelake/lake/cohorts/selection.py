"""The slides of a feature set that a cohort, and a condition on it, select."""

from collections.abc import Collection
from dataclasses import dataclass

import pyarrow as pa

from slidelake.csv_rows import column_key
from slidelake.errors import RefusedError, suggest
from slidelake.lake.cohorts import ids
from slidelake.lake.cohorts.sheet import CASE, SLIDE
from slidelake.lake.delta_log import DeltaLog
from slidelake.lake.lake import Lake
from slidelake.lake.query import filter_rows
from slidelake.models.seen import Seen


@dataclass(frozen=True)
class Selection:
    name: str
    version: int
    """Of the cohort's Delta table."""
    rows: pa.Table
    """A row for each slide, sorted: `slide_id` as the feature set spells it, `case_id`, and the cohort's columns."""
    left_out: int
    """The cohort's rows that fail the condition."""
    without_features: list[str]
    """The ids of its other rows that meet no slide."""
    everyone: pa.Table
    """`slide_id` and `case_id` of all the cohort's rows, selected or not."""

    def patients_in(self, seen: Seen) -> set[str]:
        """Those who were seen themselves, or by any slide of theirs. A slide with no patient stands for one."""
        ids = pa.concat_tables([self.everyone, self.rows.select([SLIDE, CASE])])
        slides = [slide or "" for slide in ids[SLIDE].to_pylist()]
        patients = [patient or slide for patient, slide in zip(ids[CASE].to_pylist(), slides, strict=True)]
        return {patient for patient, met in zip(patients, seen.has(slides, patients), strict=True) if met}

    def column(self, name: str) -> str:
        """The cohort's own spelling of a column's name."""
        names: list[str] = self.rows.column_names
        found = [name] if name in names else [other for other in names if column_key(other) == column_key(name)]
        if len(found) != 1:
            raise RefusedError(f"The cohort {self.name!r} has no column {name!r}.{suggest(name, names)}")
        return found[0]


def select(lake: Lake, name: str, where: str | None, slide_ids: Collection[str]) -> Selection:
    """A cohort of patients alone meets the slides whose ids are its patients' ids, or start with their barcodes."""
    if not (log := DeltaLog.open(lake.table("cohorts", name))):
        known = lake.names("cohorts")
        offer = suggest(name, known) or f" It has: {', '.join(known) or 'none'}. `slidelake cohort` loads one."
        raise RefusedError(f"The lake {lake.location} has no cohort {name!r}.{offer}")
    everyone = log.dataset().to_table()
    for key in {SLIDE, CASE} - {*everyone.column_names}:
        everyone = everyone.append_column(key, pa.nulls(len(everyone), pa.string()))
    rows = filter_rows(everyone, where) if where else everyone
    if where and not len(rows):
        raise RefusedError(f"No row of the cohort {name!r} meets --where {where!r}.")

    key = CASE if rows[SLIDE].null_count == len(rows) else SLIDE
    listed = [slide or case for slide, case in zip(rows[SLIDE].to_pylist(), rows[CASE].to_pylist(), strict=True)]
    places = {value: row for row, value in enumerate(rows[key].to_pylist()) if value}
    spelling = ids.slide_id if key == SLIDE else ids.patient_id
    found = {slide: places.get(slide, places.get(spelling(slide))) for slide in sorted(slide_ids)}
    matched = {slide: row for slide, row in found.items() if row is not None}
    if not matched:
        example = f", such as {min(slide_ids)!r}," if slide_ids else ""
        advice = " Load it together with a table of slides and their patients." * (key == CASE)
        raise RefusedError(f"None of the slides{example} is in the cohort {name!r}, which has {listed[0]!r}.{advice}")
    used = set(matched.values())
    chosen = rows.take(list(matched.values()))
    chosen = chosen.set_column(chosen.column_names.index(SLIDE), SLIDE, pa.array(list(matched), pa.string()))
    unmet = sorted(text for row, text in enumerate(listed) if row not in used)
    return Selection(name, log.version, chosen, len(everyone) - len(rows), unmet, everyone.select([SLIDE, CASE]))

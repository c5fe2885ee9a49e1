"""The cases of a study: slides with labels, or patients with their survival."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from slidelake.arrays import Flags, Ints
from slidelake.csv_rows import column_key
from slidelake.errors import RefusedError
from slidelake.evaluation.splits import linked_groups
from slidelake.evaluation.truth import Labels, Times, Truth
from slidelake.lake.cohorts.selection import Selection
from slidelake.lake.cohorts.sheet import CASE, SLIDE
from slidelake.models.covariates import plain
from slidelake.models.seen import Seen
from slidelake.reports.training import Flow
from slidelake.study import columns


@dataclass(frozen=True)
class Question:
    """The columns that a study reads. It has `labels`, or `time` and `event`."""

    labels: Sequence[str]
    classes: Sequence[str]
    time: str | None
    event: str | None
    event_means_censored: bool
    covariates: Sequence[str]
    site: str | None
    groupings: Sequence[str]
    """Further columns, by which cases are grouped."""


@dataclass(frozen=True)
class Cases:
    """Each list and array has an entry for each case. The training cohort's come first."""

    slides: list[list[str]]
    patient_ids: list[str]
    external: Flags
    truths: list[Truth]
    covariates: dict[str, list[Any]]
    groups: dict[str, list[str | None]]
    """By the names in `Question.groupings`."""
    sites: list[str | None]
    sites_from: str | None
    flows: list[Flow]

    @cached_property
    def patients(self) -> Ints:
        """Two cohorts may give the patient of one slide different ids."""
        named, sizes = numbered(list(map(plain, self.patient_ids))), np.array(list(map(len, self.slides)))
        slides = numbered([slide for own in self.slides for slide in own])
        return np.asarray(linked_groups(named.repeat(sizes), slides)[sizes.cumsum() - 1])

    def columns(self, rows: Ints) -> dict[str, list[Any]]:
        return {name: [values[row] for row in rows] for name, values in self.covariates.items()}

    def seen(self, rows: Ints) -> Seen:
        return Seen.of((slide for row in rows for slide in self.slides[row]), (self.patient_ids[row] for row in rows))

    def count_patients(self, rows: Ints | Flags) -> int:
        return len(np.unique(self.patients[rows]))


def numbered(values: Sequence[str | None]) -> Ints:
    """Equal values get equal numbers. All missing ones share one."""
    return np.unique([value or "" for value in values], return_inverse=True)[1]


def read_cases(question: Question, training: Selection, test: Selection | None, seen: Seen) -> tuple[Cases, Flags]:
    """Also, for each case, whether any slide of its patient is among those `seen`."""
    outcomes = [*question.labels, *filter(None, [question.time, question.event])]
    covariates = columns.covariate_names(training, question.covariates, outcomes)
    names = list(dict.fromkeys(map(training.column, question.labels)))
    classes = {name: columns.classes_of(name, columns.texts(training, name), question.classes) for name in names}
    sites_from, sites = columns.sites(training, question.site)
    groups = {name: _grouping(training, name, sites_from, sites) for name in question.groupings}

    selections = [training, *filter(None, [test])]
    parts = [_read(question, selection, classes, covariates) for selection in selections]
    picked = [(selection, rows) for selection, part in zip(selections, parts, strict=True) for rows in part.rows]
    slides, patients = ({id(s): s.rows[key].to_pylist() for s in selections} for key in (SLIDE, CASE))
    known = np.concatenate([part.known for part in parts])
    truths: list[Truth] = [Labels(name, classes[name], known[:, k].astype(int)) for k, name in enumerate(classes)]
    if question.time and question.event:
        event = training.column(question.event), question.event_means_censored
        truths = [Times(training.column(question.time), known[:, 0], known[:, 1] == 1, *event)]
    cases = Cases(
        slides=[[slides[id(selection)][row] for row in rows] for selection, rows in picked],
        patient_ids=[patients[id(selection)][rows[0]] for selection, rows in picked],
        external=np.arange(len(picked)) >= len(parts[0].rows),
        truths=truths,
        covariates={name: [value for part in parts for value in part.covariates[name]] for name in covariates},
        groups={
            name: [values[rows[0]] if s is training else None for s, rows in picked] for name, values in groups.items()
        },
        sites=[sites[rows[0]] if selection is training else None for selection, rows in picked],
        sites_from=sites_from,
        flows=[part.flow for part in parts],
    )
    met = {patient for selection in selections for patient in selection.patients_in(seen)}
    return cases, np.array([patient in met for patient in cases.patient_ids])


def one_value(name: str, values: Sequence[Any], rows: Sequence[int], patient: str | None) -> Any:
    """What the rows of one patient agree on. They may fill in each other's gaps."""
    found = list(dict.fromkeys(values[row] for row in rows if values[row] is not None))
    if len(found) > 1:
        raise RefusedError(
            f"The slides of the patient {patient!r} disagree on {name}: {found[0]!r} and {found[1]!r}. "
            "Survival has one value for each patient. Mend the cohort, or choose slides with --where."
        )
    return found[0] if found else None


def by_patient(patients: Sequence[str]) -> list[list[int]]:
    rows: dict[str, list[int]] = {}
    for row, patient in enumerate(patients):
        rows.setdefault(patient, []).append(row)
    return list(rows.values())


@dataclass(frozen=True)
class _Part:
    rows: list[list[int]]
    known: Any
    """[cases, labels] of codes, or [cases, 2] of times and events."""
    covariates: dict[str, list[Any]]
    flow: Flow


def _read(question: Question, selection: Selection, classes: dict[str, list[str]], covariates: Sequence[str]) -> _Part:
    patients = selection.rows[CASE].to_pylist()
    units = by_patient([p or s for p, s in zip(patients, selection.rows[SLIDE].to_pylist(), strict=True)])
    units = [[row] for row in range(len(patients))] if classes else units

    def each(name: str, values: Sequence[Any]) -> list[Any]:
        return list(values) if classes else [one_value(name, values, rows, patients[rows[0]]) for rows in units]

    if classes:
        codes = [_codes(columns.texts(selection, name), own) for name, own in classes.items()]
        known, reason = np.array(codes, float).T, "with no label, or one that training lacks"
        usable = (known >= 0).any(axis=1)
    else:
        time, event = question.time or "", question.event or ""
        happened = columns.events(selection, event, means_censored=question.event_means_censored)
        known = np.array([each(time, columns.numbers(selection, time)), each(event, happened)], float).T
        usable, reason = (known >= 0).all(axis=1), "with no time or event, or a negative time"
    kept = [units[at] for at in np.flatnonzero(usable)]
    if not kept:
        raise RefusedError(f"The cohort {selection.name!r} has only slides {reason}.")
    _check_patients(selection, [rows[0] for rows in kept])

    slides = sum(map(len, kept))
    left_out = {
        "that fail the condition": selection.left_out,
        "with no features": len(selection.without_features),
        reason: len(patients) - slides,
    }
    flow = Flow(
        selection.name, slides, len({patients[rows[0]] for rows in kept}), {k: n for k, n in left_out.items() if n}
    )
    values = {name: each(name, columns.covariate(selection, name)) for name in covariates}
    chosen = np.flatnonzero(usable)
    return _Part(kept, known[usable], {name: [column[at] for at in chosen] for name, column in values.items()}, flow)


def _codes(labels: Sequence[str | None], classes: Sequence[str]) -> list[int]:
    places = {plain(name): code for code, name in enumerate(classes)}
    return [places.get(plain(label or ""), -1) for label in labels]


def _check_patients(selection: Selection, rows: Sequence[int]) -> None:
    used = selection.rows.select([SLIDE, CASE]).take(rows)
    if unknown := used[CASE].null_count:
        example = used.filter(used[CASE].is_null())[SLIDE][0].as_py()
        raise RefusedError(
            f"The cohort {selection.name!r} gives no patient for {unknown:,} of its slides, such as {example!r}, and "
            "one patient on both sides of a split would inflate the score. Load it again with --case-col COL or "
            "--case-pattern, or with --case-col slide_id if each slide is a different patient."
        )


def _grouping(selection: Selection, name: str, sites_from: str | None, sites: list[str | None]) -> list[str | None]:
    own = column_key(name) in map(column_key, selection.rows.column_names)
    return sites if column_key(name) == "site" and sites_from and not own else columns.texts(selection, name)

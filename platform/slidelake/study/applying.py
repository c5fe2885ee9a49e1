"""Applying a registered model to slides."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from slidelake.arrays import Floats
from slidelake.cluster.pooling import try_pooling
from slidelake.errors import RefusedError, SlideError
from slidelake.lake.cohorts.ids import patient_of
from slidelake.lake.cohorts.selection import Selection, select
from slidelake.lake.cohorts.sheet import CASE, SLIDE
from slidelake.lake.lake import Lake
from slidelake.lake.predictions import prediction_rows, write_predictions
from slidelake.models.covariates import plain
from slidelake.models.outcomes import Classes, Outcome, Survival
from slidelake.models.slide_model import SlideModel
from slidelake.registry.registry import Registered
from slidelake.reports.training import PredictionSummary
from slidelake.study import columns
from slidelake.study.cases import by_patient, one_value
from slidelake.study.source import Source, Vectors

_CASES_AT_ONCE = 256


def choose_slides(lake: Lake, cohort: str | None, where: str | None, slide_ids: Sequence[str]) -> Selection:
    """With no cohort it is all of them, and only a TCGA barcode tells the patient."""
    if cohort:
        return select(lake, cohort, where, slide_ids)
    patients = pa.array([patient_of(slide, None) for slide in slide_ids], pa.string())
    rows = pa.table({SLIDE: list(slide_ids), CASE: patients})
    return Selection("", 0, rows, 0, [], rows)


def apply_model(
    registered: Registered,
    source: Source,
    selection: Selection,
    lake: Lake,
    name: str,
    offered: int,
    failures: dict[str, str],
) -> PredictionSummary:
    """`offered` counts the slides that `selection` chose from, and `failures` are those that never got features."""
    model, predictor = registered.model, registered.model.predictor
    assert predictor
    slides, patients = selection.rows[SLIDE].to_pylist(), selection.rows[CASE].to_pylist()
    owners = [patient or slide for patient, slide in zip(patients, slides, strict=True)]
    per_patient = isinstance(predictor.outcomes[0], Survival)
    cases = by_patient(owners) if per_patient else [[row] for row in range(len(slides))]

    def each(column: str, values: Sequence[Any]) -> list[Any]:
        return [one_value(column, values, rows, owners[rows[0]]) for rows in cases]

    covariates = {key: each(key, selection.rows[selection.column(key)].to_pylist()) for key in predictor.covariates}
    predictor.check(covariates)
    met = selection.patients_in(model.seen)
    facts = {
        "slide_id": [slides[rows[0]] for rows in cases],
        "case_id": [patients[rows[0]] for rows in cases],
        "seen": [owners[rows[0]] in met for rows in cases],
    }
    known = [facts | _known(selection, outcome, cases) for outcome in predictor.outcomes]

    failures, parts = dict(failures), []
    for places, vectors in _vectors(source, model, [[slides[row] for row in rows] for rows in cases], failures):
        scores = predictor.scores(vectors, _taken(covariates, places))
        for outcome, own, given in zip(predictor.outcomes, scores, known, strict=True):
            version = {"model": registered.name, "model_version": registered.version}
            parts.append(prediction_rows(outcome, own, _taken(given, places) | version))
    if not parts:
        raise RefusedError(f"No slide could be read. {next(iter(failures.values()))}")
    rows = pa.concat_tables(parts).sort_by("slide_id")
    answers = rows["risk_group" if per_patient else "prediction"].to_pylist()
    counts = sorted(Counter(zip(rows["target"].to_pylist(), answers, strict=True)).items())
    return PredictionSummary(
        name=name,
        table=write_predictions(lake, name, [rows]),
        model=registered.name,
        version=registered.version,
        lake=lake.location,
        features=source.name,
        slides=len({*slides} - {*failures}),
        rows=len(rows),
        counts={o.name: {answer: n for (target, answer), n in counts if target == o.name} for o in predictor.outcomes},
        seen=sum(owner in met for owner in owners),
        not_in_cohort=offered - len(slides),
        failures=failures,
    )


def _known(selection: Selection, outcome: Outcome, cases: Sequence[Sequence[int]]) -> dict[str, list[Any]]:
    """The outcome itself, where the cohort has it under the names that training had, and a patient's slides agree."""

    def agreed(values: Sequence[Any]) -> list[Any]:
        found = ({values[row] for row in rows} - {None} for rows in cases)
        return [own.pop() if len(own) == 1 else None for own in found]

    with suppress(RefusedError):
        if isinstance(outcome, Classes):
            spellings = {plain(name): name for name in outcome.classes}
            return {
                "label": [
                    spellings.get(plain(text), text) if text else None
                    for text in columns.texts(selection, outcome.name)
                ]
            }
        happened = columns.events(selection, outcome.event_column, means_censored=outcome.event_means_censored)
        return {"time": agreed(columns.numbers(selection, outcome.name)), "event": agreed(happened)}
    return {}


def _taken(lists: dict[str, list[Any]], places: Sequence[int]) -> dict[str, list[Any]]:
    return {name: [values[place] for place in places] for name, values in lists.items()}


def _vectors(
    source: Source, model: SlideModel, cases: Sequence[Sequence[str]], failures: dict[str, str]
) -> Iterator[tuple[list[int], Floats]]:
    """Some cases at a time, by their places. The slides of those that cannot be read are added to `failures`."""
    if isinstance(source, Vectors):
        yield list(range(len(cases))), source.of(cases)
        return
    assert model.pooler and model.predictor
    apart = model.predictor.averages_slides
    bags = [(place, bag) for place, own in enumerate(cases) for bag in ([[s] for s in own] if apart else [own])]
    waiting: dict[int, list[Floats]] = {}
    ready: dict[int, Floats] = {}
    for index, result in try_pooling(source.features, [bag for _, bag in bags], [model.pooler]):
        place = bags[index][0]
        if isinstance(result, SlideError):
            failures |= dict.fromkeys(cases[place], str(result))
            continue
        waiting.setdefault(place, []).extend(result)
        if not apart or len(waiting[place]) == len(cases[place]):
            ready[place] = np.mean(waiting.pop(place), axis=0)
        if len(ready) == _CASES_AT_ONCE:
            yield list(ready), np.stack(list(ready.values()))
            ready = {}
    if ready:
        yield list(ready), np.stack(list(ready.values()))

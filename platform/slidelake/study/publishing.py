"""Running a study, and leaving its results in the registry and the lake."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from slidelake import storage
from slidelake.arrays import Flags
from slidelake.evaluation.truth import Labels
from slidelake.lake.lake import Lake
from slidelake.lake.predictions import prediction_rows, write_predictions
from slidelake.lake.prototype_names import read_names
from slidelake.registry.registry import Registry
from slidelake.reports.training import TEST_SUFFIX, TrainingSummary
from slidelake.study.cases import Cases
from slidelake.study.design import Design
from slidelake.study.learner import MAIN, Fitted, Learner
from slidelake.study.scoring import few_shot_curve, score_all


@dataclass(frozen=True)
class Study:
    name: str
    kind: str
    learner: Learner
    cases: Cases
    seen: Flags
    """The cases whose patients a pretrained part was fitted on."""
    design: Design
    seed: int
    options: Mapping[str, Any]
    """All that the user chose, and the defaults of the rest."""
    inputs: Mapping[str, int]
    recipe: Mapping[str, Any]
    notes: Sequence[str]


def run_study(study: Study, lake: Lake, registry: Registry, started: float) -> TrainingSummary:
    cases, design = study.cases, study.design
    fits = study.learner.fit(cases, design.tasks)
    final, scored = fits[-1], score_all(cases, design, fits, study.seed)
    assert final.model
    headline = scored[0].evaluation.metrics

    earlier = study.name + TEST_SUFFIX in lake.names("predictions") and not final.guesses
    stale = [f"predictions.{study.name}{TEST_SUFFIX} is not of this version, which had no --test-cohort."] * earlier
    lineage: dict[str, Any] = {"options": study.options, "inputs": study.inputs, "recipe": study.recipe}
    with registry.run(study.name, verb="train", kind=study.kind, **lineage) as run:
        metric, score = next(iter(headline.items()))
        version = run.register(final.model, headline=f"{metric} {score}")
        tables = {study.name: [fit for fit in fits if fit.task.role == "main"], study.name + TEST_SUFFIX: [final]}
        summary = TrainingSummary(
            name=study.name,
            version=version,
            kind=study.kind,
            pool=study.learner.pool,
            targets=[truth.name for truth in cases.truths],
            classes={truth.name: truth.classes for truth in cases.truths if isinstance(truth, Labels)},
            covariates=list(cases.covariates),
            metrics=headline,
            evaluations=[each.evaluation for each in scored],
            few_shot=few_shot_curve(cases, fits),
            cohorts=cases.flows,
            leaked_patients=design.leaked_patients,
            unscored_patients=design.unscored_patients,
            unmatched_in_splits=design.unmatched_in_splits,
            notes=[*study.notes, *design.notes, *final.notes, *stale],
            chosen=final.chosen,
            lake=lake.location,
            run_id=run.id,
            predictions=[
                write_predictions(lake, name, parts)
                for name, own in tables.items()
                if (parts := list(_rows(study, own, version)))
            ],
            report=f"{lake.reports(study.name)}/{version}.html",
        )
        run.log_metrics(summary.flat_metrics())
        for epoch, (trained, held_out) in enumerate([] if final.losses is None else final.losses.tolist(), 1):
            run.log_metrics({"training_loss": trained, "held_out_loss": held_out}, epoch)

        from slidelake.reports.training_page import Drawn, render_training_page

        drawn = [Drawn(s.evaluation, s.predicted) for s in scored if s.evaluation.inputs == scored[0].evaluation.inputs]
        drawn[0] = replace(drawn[0], losses=[fit.losses for fit in tables[study.name] if fit.losses is not None])
        names = read_names(lake, final.model.pooler)
        page = render_training_page(summary, drawn, final.shares, names, lineage).encode()
        run.log_file("report.html", page)
        storage.write_bytes(summary.report, page)
    study.learner.forget()
    return replace(summary, seconds=time.perf_counter() - started)


def _rows(study: Study, fits: Sequence[Fitted], version: int) -> Iterator[pa.Table]:
    cases = study.cases
    for number, fit in enumerate(fits):
        rows = fit.task.fold.test
        facts = {
            "slide_id": [cases.slides[row][0] for row in rows],
            "case_id": [cases.patient_ids[row] for row in rows],
            "fold": number if fit.task.role == "main" else None,
            "model": study.name,
            "model_version": version,
            "seen": (study.seen[rows] | np.isin(cases.patients[rows], cases.patients[fit.task.fold.train])).tolist(),
        }
        for truth, guess in zip(cases.truths, fit.guesses.get(MAIN, []), strict=False):
            if isinstance(truth, Labels):
                known = {"label": [truth.classes[code] if code >= 0 else None for code in truth.codes[rows]]}
                yield prediction_rows(guess.outcome, guess.scores, facts | known)
            else:
                followed = {"time": truth.times[rows].tolist(), "event": truth.events[rows].tolist()}
                yield prediction_rows(guess.outcome, guess.scores, facts | followed)

"""A training run's report: one page that needs no other file."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from slidelake.arrays import Floats
from slidelake.evaluation.bootstrap import RESAMPLES, Predicted
from slidelake.evaluation.classification import Classified
from slidelake.evaluation.survival import Ranked
from slidelake.reports import class_figures
from slidelake.reports.figures import Picture
from slidelake.reports.pages import render
from slidelake.reports.training import METRIC_NAMES, Evaluation, TrainingSummary

_MOST_LABELS_DRAWN = 12


@dataclass(frozen=True)
class Drawn:
    evaluation: Evaluation
    predicted: Sequence[Sequence[Predicted]]
    """For each outcome and fold."""
    losses: Sequence[Floats] = ()
    """For each fold of a bag model."""


def render_training_page(
    summary: TrainingSummary,
    drawn: Sequence[Drawn],
    shares: Floats | None,
    names: Mapping[int, str],
    lineage: Mapping[str, Mapping[str, Any]],
) -> str:
    """The first of `drawn` is the headline's. `shares` are PANTHER's for every case, [cases, C].

    `names` are those that the user gave to its prototypes.
    """
    sections = {}
    for each in drawn:
        for folds in each.predicted[:_MOST_LABELS_DRAWN]:
            if folds := [fold for fold in folds if len(fold.rows)]:
                own = each is drawn[0]
                pictures = _pictures(summary, folds, shares if own else None, names, with_shots=own)
                sections[f"{folds[0].truth.name}, on {each.evaluation.description}"] = list(pictures)
    if drawn[0].losses:
        next(iter(sections.values())).append(class_figures.training_curves(drawn[0].losses))
    main = summary.evaluations[0]
    folds_table = [
        [number, *("undefined" if value is None else f"{value:.3f}" for value in values)]
        for number, values in enumerate(zip(*(score.folds for score in main.metrics.values()), strict=True))
    ]
    first = drawn[0].predicted[0][0]
    facts = {
        "Run": {"MLflow run": summary.run_id, "predictions": ", ".join(summary.predictions), **summary.chosen},
        "Table versions": lineage["inputs"],
        "Options": {name: value for name, value in lineage["options"].items() if value not in (None, (), [], False)},
        "Recipe of the features": lineage["recipe"],
    }
    return render(
        "training_page.html",
        summary=summary,
        metric=METRIC_NAMES[next(iter(summary.metrics))],
        headlines=[each.evaluation for each in drawn],
        resamples=RESAMPLES,
        horizon=first.horizon if isinstance(first, Ranked) else None,
        undrawn=max(0, len(summary.targets) - _MOST_LABELS_DRAWN),
        sections=sections,
        folds=(["Fold", *(METRIC_NAMES[name] for name in main.metrics)], folds_table),
        facts={title: {name: _shown(value) for name, value in own.items()} for title, own in facts.items()},
    )


def _pictures(
    summary: TrainingSummary,
    folds: Sequence[Predicted],
    shares: Floats | None,
    names: Mapping[int, str],
    *,
    with_shots: bool,
) -> Iterator[Picture]:
    if isinstance(folds[0], Ranked):
        from slidelake.reports import survival_figures

        patients = survival_figures.Patients.of(cast(Sequence[Ranked], folds))
        yield from (survival_figures.kaplan_meier(patients), survival_figures.calibration(patients))
        groups = {"Low": patients.rows[patients.risks <= 0], "High": patients.rows[patients.risks > 0]}
    else:
        classified, truth = cast(Sequence[Classified], folds), folds[0].truth
        yield from (
            draw(classified) for draw in (class_figures.roc, class_figures.confusion, class_figures.calibration)
        )
        if with_shots and (points := [point for point in summary.few_shot if point.label == truth.name]):
            yield class_figures.few_shots(points, classified)
        groups = {
            name: np.unique(np.concatenate([fold.rows[fold.truth.codes == code] for fold in classified]))
            for code, name in enumerate(truth.classes)
        }
    if shares is not None:
        by = "risk group" if isinstance(folds[0], Ranked) else "class"
        yield class_figures.prototype_shares({name: shares[rows] for name, rows in groups.items()}, by, names)


def _shown(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False)

"""From the fits' guesses to scores with intervals."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from slidelake.arrays import Floats
from slidelake.evaluation.bootstrap import Draws, Predicted, Score, resample
from slidelake.evaluation.classification import Classified
from slidelake.evaluation.concordance import known_mean
from slidelake.evaluation.survival import Censoring, Ranked
from slidelake.evaluation.truth import Labels, Times, Truth
from slidelake.models.outcomes import Classes
from slidelake.reports.training import Evaluation, FewShot
from slidelake.study.cases import Cases
from slidelake.study.design import Design, Role
from slidelake.study.learner import MAIN, Fitted

_ROLES: tuple[Role, ...] = ("main", "by_patient", "by_site", "final")
_NAMES = {"main": "cross_validation", "by_patient": "by_patient", "by_site": "site_preserving", "final": "test"}


@dataclass(frozen=True)
class Scored:
    evaluation: Evaluation
    predicted: list[list[Predicted]]
    """For each outcome and fold."""


def score_all(cases: Cases, design: Design, fits: Sequence[Fitted], seed: int) -> list[Scored]:
    """The headline comes first."""
    scored = []
    for role in _ROLES:
        if not (own := [fit for fit in fits if fit.task.role == role and fit.guesses]):
            continue
        description = design.descriptions.get(role) or f"the test cohort {cases.flows[-1].cohort}"
        by_arm = {
            arm: [predicted(truth, k, own, arm) for k, truth in enumerate(cases.truths)] for arm in own[0].guesses
        }
        draws = {arm: _resample(outcomes, cases, seed) for arm, outcomes in by_arm.items()}
        for arm, outcomes in by_arm.items():
            rows = np.unique(np.concatenate([fold.rows for folds in outcomes for fold in folds]))
            by_label = {truth.name: _scores(draws[arm], [k]) for k, truth in enumerate(cases.truths)}
            headline = next(iter(draws[arm]))
            evaluation = Evaluation(
                name=_NAMES[role],
                description=description,
                inputs=arm if arm != MAIN else "both" if cases.covariates else "image",
                slides=sum(len(cases.slides[row]) for row in rows),
                patients=cases.count_patients(rows),
                metrics=_scores(draws[arm]),
                by_label=by_label if len(by_label) > 1 else {},
                gain_of_both=None if arm == MAIN else _score(draws[MAIN][headline] - draws[arm][headline]),
            )
            scored.append(Scored(evaluation, outcomes))
    return scored


def predicted(truth: Truth, number: int, fits: Sequence[Fitted], arm: str = MAIN) -> list[Predicted]:
    """Each fit's test cases of which `truth` is known. `number` is its place among their guesses."""
    folds: list[Predicted] = []
    tested = np.unique(np.concatenate([fit.task.fold.test for fit in fits]))
    censoring = Censoring.of(truth[tested]) if isinstance(truth, Times) else None
    for fit in fits:
        guess, known = fit.guesses[arm][number], truth[fit.task.fold.test].known
        outcome, rows, scores = guess.outcome, fit.task.fold.test[known], guess.scores[known]
        if isinstance(outcome, Classes):
            assert isinstance(truth, Labels)
            folds.append(Classified(rows, truth[rows], scores, outcome.decide(scores), outcome.threshold))
        else:
            assert isinstance(truth, Times) and censoring
            risks, survival = outcome.risks(scores), outcome.survival(scores)
            folds.append(Ranked(rows, truth[rows], risks, survival, outcome.horizon, censoring))
    return folds


def few_shot_curve(cases: Cases, fits: Sequence[Fitted]) -> list[FewShot]:
    curve: dict[tuple[int, int], list[dict[str, Floats]]] = {}
    for fit in fits:
        if fit.task.truth is not None and fit.guesses:
            [fold] = predicted(cases.truths[fit.task.truth], 0, [fit])
            curve.setdefault((fit.task.truth, fit.task.shots), []).append(fold.metrics(np.ones((len(fold.rows), 1))))
    points = []
    for (number, shots), draws in curve.items():
        aucs, accuracies = (np.concatenate([draw[name] for draw in draws]) for name in ("auc", "balanced_accuracy"))
        figures = float(np.nanmean(aucs)), float(np.nanstd(aucs)), float(np.nanmean(accuracies))
        points.append(FewShot(cases.truths[number].name, shots, len(draws), *figures))
    return points


def _resample(outcomes: Sequence[Sequence[Predicted]], cases: Cases, seed: int) -> Draws:
    """For each metric [outcomes, folds, resamples]."""
    draws = resample([fold for folds in outcomes for fold in folds], cases.patients, seed)
    return {name: values.reshape(len(outcomes), len(outcomes[0]), -1) for name, values in draws.items()}


def _scores(draws: Draws, outcomes: list[int] | slice = slice(None)) -> dict[str, Score]:
    return {name: _score(values[outcomes]) for name, values in draws.items()}


def _score(draws: Floats) -> Score:
    """The mean over outcomes of the mean over folds."""
    return replace(Score.of(known_mean(draws.swapaxes(0, 1))), folds=Score.of(known_mean(draws)).folds)

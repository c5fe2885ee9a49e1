"""Fitting heads on pooled slides."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from slidelake.arrays import Floats
from slidelake.evaluation.splits import inner_checks
from slidelake.evaluation.truth import Times
from slidelake.models.heads.head import Training
from slidelake.models.heads.kinds import HeadKind
from slidelake.models.heads.ridge import Rotation
from slidelake.models.inputs import Inputs
from slidelake.models.pooling.panther import Panther
from slidelake.models.pooling.pooler import Pooler
from slidelake.models.predictor import Predictor
from slidelake.models.slide_model import SlideModel
from slidelake.reports.terminal import count
from slidelake.study.cases import Cases
from slidelake.study.design import Task
from slidelake.study.learner import MAIN, Fitted, Guess, fit_outcome
from slidelake.study.pooling import Pooling, pooled
from slidelake.study.source import Source, Vectors


@dataclass(frozen=True)
class PooledLearner:
    source: Source
    pooling: Pooling
    pooling_settings: Any
    head: HeadKind
    head_settings: Any
    seed: int

    def fit(self, cases: Cases, tasks: Sequence[Task], horizon: float) -> Iterator[Fitted]:
        own = [number for number, task in enumerate(tasks) if task.within is None]
        trains = [tasks[number].fold.train for number in own]
        made = pooled(self.source, self.pooling, self.pooling_settings, cases.slides, trains, self.seed)
        by_task = dict(zip(own, made, strict=True))
        for number, task in enumerate(tasks):
            pooler, vectors = by_task[number if task.within is None else task.within]
            test = task.fold.test
            compared = cases.covariates and task.role in ("main", "final") and len(test)
            arms = [MAIN, "image", "clinical"] if compared else [MAIN]
            predictors = {arm: self._fit(cases, task, arm, pooler, vectors, horizon) for arm in arms}
            if task.role == "final":
                predictors[MAIN].check(cases.columns(test))
            guesses = {
                arm: list(map(Guess, predictor.outcomes, predictor.scores(vectors[test], cases.columns(test))))
                for arm, predictor in predictors.items()
                if len(test)
            }
            fitted = Fitted(task, guesses)
            yield self._finish(fitted, cases, predictors[MAIN], pooler, vectors) if task.role == "final" else fitted

    def _fit(
        self, cases: Cases, task: Task, arm: str, pooler: Pooler | None, vectors: Floats, horizon: float
    ) -> Predictor:
        train, val = task.fold.train, task.fold.val
        rows = np.concatenate([train, val])
        used = vectors[rows]
        inputs = Inputs.fit(
            None if arm == "clinical" else used[: len(train)],
            {} if arm == "image" else cases.columns(train),
            each_feature=not self.head.by_distance,
        )
        values = inputs(used, cases.columns(rows))
        rotation = Rotation(values, self.seed)
        mixture = pooler.prototypes.shape if isinstance(pooler, Panther) and inputs.image else None

        heads, outcomes = [], []
        for truth in cases.truths if task.truth is None else [cases.truths[task.truth]]:
            known = truth[rows].known
            own, fitted = truth[rows[known]], np.flatnonzero(known) < len(train)
            if not fitted.all():
                checks = [~fitted]
            else:  # a few shots are too few to tune on
                checks = [] if task.shots else inner_checks(cases.patients[rows[known]], own.strata, self.seed)
            training = Training(rotation, known, own, fitted, checks, self.seed, mixture)
            heads.append(head := self.head.module.fit(training, self.head_settings))
            scores = head(values[: len(train)]) if isinstance(own, Times) else np.zeros(0)
            outcomes.append(fit_outcome(own[fitted], scores, horizon, knows_prevalence=self.head.knows_prevalence))
        return Predictor(inputs, heads, outcomes, averages_slides=isinstance(self.source, Vectors))

    def _finish(
        self, fitted: Fitted, cases: Cases, predictor: Predictor, pooler: Pooler | None, vectors: Floats
    ) -> Fitted:
        seen = self.pooling.seen | cases.seen(fitted.task.fold.train)
        model = SlideModel(self.source.recipe, self.source.dimension, pooler, seen, predictor)
        tuned = {o.name: getattr(h, "penalty", None) for o, h in zip(predictor.outcomes, predictor.heads, strict=True)}
        fitted = replace(fitted, model=model, chosen={f"penalty for {name}": p for name, p in tuned.items() if p})
        if not isinstance(pooler, Panther):
            return fitted
        collapsed = int(pooler.collapsed(vectors).sum())
        note = f"{count(collapsed, 'bag')} of {len(vectors):,} collapsed onto one prototype."
        return replace(fitted, shares=np.array(pooler.shares(vectors)), notes=[note] * bool(collapsed))

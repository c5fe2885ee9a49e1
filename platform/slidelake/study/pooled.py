"""Fitting heads on pooled slides."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import psutil
import scipy.linalg  # noqa: F401 - its BLAS must be loaded to be limited
from threadpoolctl import threadpool_limits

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
from slidelake.study.learner import MAIN, Fitted, arms_of, fit_outcome, guess
from slidelake.study.pooling import Pooling, pooled
from slidelake.study.source import Source, Vectors

_COPIES = 6  # of the vectors, that one fit may hold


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

        def run(number: int, task: Task) -> Fitted:
            return self._run(cases, task, *by_task[number if task.within is None else task.within], horizon)

        # These fits are too small for BLAS's threads to help, so the cores take one each.
        cores = len(psutil.Process().cpu_affinity()) if hasattr(psutil.Process, "cpu_affinity") else psutil.cpu_count()
        room = psutil.virtual_memory().available // (_COPIES * made[0][1].nbytes)
        threads = 1 if self.head.slow else max(1, min(cores, len(own), room))
        pool = ThreadPoolExecutor(threads)
        with threadpool_limits(1 if self.head.slow else cores // threads, "blas"):
            try:
                yield from pool.map(run, range(len(tasks)), tasks)
            finally:
                pool.shutdown(cancel_futures=True)

    def _run(self, cases: Cases, task: Task, pooler: Pooler | None, vectors: Floats, horizon: float) -> Fitted:
        test = task.fold.test
        predictors = {arm: self.predictor(cases, task, arm, pooler, vectors, horizon) for arm in arms_of(cases, task)}
        if task.role == "final":
            predictors[MAIN].check(cases.columns(test))
        fitted = Fitted(
            task, {arm: guess(own, vectors[test], cases, task) for arm, own in predictors.items() if len(test)}
        )
        return self._finish(fitted, cases, predictors[MAIN], pooler, vectors) if task.role == "final" else fitted

    def predictor(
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

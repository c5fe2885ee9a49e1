"""Models of pooled slides."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import psutil
import scipy.linalg  # noqa: F401 - its BLAS must be loaded to be limited
from threadpoolctl import threadpool_limits

from slidelake.arrays import Floats
from slidelake.cluster.resources import allowed_cores
from slidelake.models.pooling.panther import Panther
from slidelake.models.pooling.pooler import Pooler
from slidelake.models.predictor import Predictor
from slidelake.models.seen import Seen
from slidelake.models.slide_model import SlideModel
from slidelake.reports.tally import tally
from slidelake.reports.terminal import count
from slidelake.study.cases import Cases
from slidelake.study.design import Task
from slidelake.study.heads import HeadFitter
from slidelake.study.learner import MAIN, Fitted, arms_of, guess
from slidelake.study.pooling import Pooling, pooled
from slidelake.study.source import Source, Vectors

_COPIES = 6  # of the vectors, that one fit may hold


@dataclass(frozen=True)
class PooledLearner:
    source: Source
    pooling: Pooling
    pooling_settings: Any
    heads: HeadFitter

    @property
    def pool(self) -> str | None:
        return self.pooling.name

    @property
    def settings(self) -> dict[str, Any]:
        mixture = {"mixture_mean": self.heads.mixture_mean} if self.pooling.is_panther else {}
        return asdict(self.heads.settings) | asdict(self.pooling_settings) | mixture

    @property
    def seen(self) -> Seen:
        return self.pooling.seen

    @property
    def slow(self) -> bool:
        return self.heads.kind.slow

    def fit(self, cases: Cases, tasks: Sequence[Task]) -> list[Fitted]:
        own = [number for number, task in enumerate(tasks) if task.within is None]
        trains = [tasks[number].fold.train for number in own]
        made = pooled(self.source, self.pooling, self.pooling_settings, cases.slides, trains, self.heads.seed)
        by_task = dict(zip(own, made, strict=True))

        def run(number: int, task: Task) -> Fitted:
            fitted = self._run(cases, task, *by_task[number if task.within is None else task.within])
            advance()
            return fitted

        # These fits are too small for BLAS's threads to help, so the cores take one each. PyTorch has its own threads.
        room = psutil.virtual_memory().available // (_COPIES * made[0][1].nbytes)
        threads = 1 if self.slow else max(1, min(allowed_cores(), len(own), room))
        with (
            threadpool_limits(1 if self.slow else allowed_cores() // threads, "blas"),
            tally("fitting", len(tasks), "models") as advance,
            ThreadPoolExecutor(threads) as pool,
        ):
            return list(pool.map(run, range(len(tasks)), tasks))

    def forget(self) -> None:
        pass

    def _run(self, cases: Cases, task: Task, pooler: Pooler | None, vectors: Floats) -> Fitted:
        mixture = (len(pooler.prototypes), self.source.dimension) if isinstance(pooler, Panther) else None
        predictors = {arm: self.heads.fit(cases, task, arm, vectors, mixture) for arm in arms_of(cases, task)}
        tested = vectors[task.fold.test]
        fitted = Fitted(task, {arm: guess(own, tested, cases, task) for arm, own in predictors.items() if len(tested)})
        return self._finish(fitted, cases, predictors[MAIN], pooler, vectors) if task.role == "final" else fitted

    def _finish(
        self, fitted: Fitted, cases: Cases, predictor: Predictor, pooler: Pooler | None, vectors: Floats
    ) -> Fitted:
        predictor = replace(predictor, averages_slides=isinstance(self.source, Vectors))
        seen = self.seen | cases.seen(fitted.task.fold.train)
        model = SlideModel(self.source.recipe, self.source.dimension, pooler, seen, predictor)
        tuned = {o.name: getattr(h, "penalty", None) for o, h in zip(predictor.outcomes, predictor.heads, strict=True)}
        fitted = replace(fitted, model=model, chosen={f"penalty for {name}": p for name, p in tuned.items() if p})
        if not isinstance(pooler, Panther):
            return fitted
        collapsed = int(pooler.collapsed(vectors).sum())
        note = f"{count(collapsed, 'bag')} of {len(vectors):,} collapsed onto one prototype."
        return replace(fitted, shares=np.array(pooler.shares(vectors)), notes=[note] * bool(collapsed))

"""Fitting the scaling and the heads of one task."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from slidelake.arrays import Floats
from slidelake.evaluation.splits import inner_checks
from slidelake.evaluation.truth import Times
from slidelake.models.heads.head import Training
from slidelake.models.heads.kinds import HeadKind
from slidelake.models.heads.ridge import Rotation
from slidelake.models.inputs import Inputs
from slidelake.models.predictor import Predictor
from slidelake.study.cases import Cases
from slidelake.study.design import Task
from slidelake.study.learner import fit_outcome


@dataclass(frozen=True)
class MixtureSettings:
    mixture_mean: bool = True
    """Whether a head on PANTHER's vector also gets the mean of its mixture."""


@dataclass(frozen=True)
class HeadFitter:
    kind: HeadKind
    settings: Any
    seed: int
    mixture_mean: bool = False

    def fit(
        self, cases: Cases, task: Task, arm: str, vectors: Floats, mixture: tuple[int, int] | None = None
    ) -> Predictor:
        """`vectors` are every case's. `mixture` is the shape of the prototypes, if they are PANTHER's."""
        train = task.fold.train
        rows = np.concatenate([train, task.fold.val])
        used = vectors[rows]
        inputs = Inputs.fit(
            None if arm == "clinical" else used[: len(train)],
            {} if arm == "image" else cases.columns(train),
            each_feature=not self.kind.by_distance,
            dimension=mixture[1] if mixture and self.mixture_mean else 0,
        )
        rotation = Rotation(inputs(used, cases.columns(rows)), self.seed)

        heads, outcomes = [], []
        for truth in task.truths(cases):
            known = truth[rows].known
            own, fitted = truth[rows[known]], np.flatnonzero(known) < len(train)
            if not fitted.all():
                checks = [~fitted]
            else:  # a few shots are too few to tune on
                checks = [] if task.shots else inner_checks(cases.patients[rows[known]], own.strata, self.seed)
            training = Training(rotation, known, own, fitted, checks, self.seed, mixture if inputs.image else None)
            heads.append(head := self.kind.module.fit(training, self.settings))
            scores = head(rotation.inputs[: len(train)]) if isinstance(own, Times) else np.zeros(0)
            outcomes.append(fit_outcome(own[fitted], scores, task.horizon, knows_prevalence=self.kind.knows_prevalence))
        return Predictor(inputs, heads, outcomes)

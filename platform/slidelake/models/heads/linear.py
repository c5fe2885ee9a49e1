"""Multinomial logistic regression with a ridge penalty: the sum of cross-entropies + penalty / 2 x |weights|²."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from slidelake.arrays import Flags, Floats, Ints
from slidelake.models.heads.head import Training, softmax
from slidelake.models.heads.ridge import PENALTIES, RidgeSettings, path

if TYPE_CHECKING:
    from slidelake.evaluation.truth import Labels

_UNTUNED_PENALTY = 0.03

Settings = RidgeSettings


@dataclass(frozen=True)
class Linear:
    weights: Floats
    """[F, K]"""
    bias: Floats
    penalty: float

    def __call__(self, inputs: Floats) -> Floats:
        return softmax(inputs @ self.weights + self.bias)


def fit(training: "Training[Labels]", settings: Settings) -> Linear:
    components = training.components
    values = np.hstack([components.values, np.ones((len(components.values), 1), np.float32)])
    codes, classes = training.truth.codes, len(training.truth.classes)

    def weights_on(rows: Flags, penalties: Iterable[float]) -> Iterator[Floats]:
        return path(values[rows], classes, partial(_cross_entropy, codes[rows]), penalties, bias=True)

    def held_out(check: Flags) -> Iterator[float]:
        return (_cross_entropy(codes[check], values[check] @ weights)[0] for weights in weights_on(~check, PENALTIES))

    penalty = settings.choose(list(map(held_out, training.checks)), _UNTUNED_PENALTY)
    [weights] = weights_on(training.fitted, [penalty])
    return Linear(components.to_inputs(weights[:-1]), weights[-1], penalty)


def _cross_entropy(codes: Ints, logits: Floats) -> tuple[float, Floats, float]:
    slopes, true = softmax(logits), (np.arange(len(codes)), codes)
    loss, curvature = -np.log(slopes[true].clip(min=1e-300)).sum(), 1 - np.square(slopes).sum(axis=1).mean()
    slopes[true] -= 1
    return float(loss), slopes, float(curvature) / (logits.shape[1] - 1)

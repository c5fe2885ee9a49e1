"""Multinomial logistic regression with a ridge penalty: the sum of cross-entropies + penalty / 2 x |weights|²."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from slidelake.arrays import Flags, Floats, Ints
from slidelake.models.heads.head import Training, softmax
from slidelake.models.heads.ridge import PENALTIES, best_penalty, check_penalty

if TYPE_CHECKING:
    from slidelake.evaluation.truth import Labels

_UNTUNED_PENALTY = 0.03


@dataclass(frozen=True)
class Settings:
    penalty: float | None = None
    """None chooses it by the held-out cross-entropy."""

    def __post_init__(self) -> None:
        check_penalty(self.penalty)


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

    def held_out(check: Flags) -> Iterator[float]:
        for weights in _path(values[~check], codes[~check], classes, PENALTIES):
            yield _cross_entropy(softmax(values[check] @ weights), codes[check])

    penalty = settings.penalty or _UNTUNED_PENALTY
    if training.checks and not settings.penalty:
        penalty = best_penalty(map(sum, zip(*map(held_out, training.checks), strict=True)))
    [weights] = _path(values[training.fitted], codes[training.fitted], classes, [penalty])
    return Linear(components.to_inputs(weights[:-1]), weights[-1], penalty)


def _path(values: Floats, codes: Ints, classes: int, penalties: Iterable[float]) -> Iterator[Floats]:
    """The weights [R, K] for each penalty, each starting from the last. The last column of `values` is the bias's."""
    from scipy.optimize import minimize

    wanted = np.eye(classes)[codes]
    weights = np.zeros((values.shape[1], classes))
    penalised = (np.arange(values.shape[1]) < values.shape[1] - 1)[:, None]
    squares = np.einsum("sr,sr->r", values, values)[:, None]

    def objective(flat: Floats, ridge: Floats, step: Floats) -> tuple[float, Floats]:
        weights = flat.reshape(-1, classes) * step
        probabilities = softmax(values @ weights.astype(np.float32))
        slope = values.T @ (probabilities - wanted).astype(np.float32) + ridge * weights
        return _cross_entropy(probabilities, codes) + (ridge * weights**2).sum() / 2, (slope * step).ravel()

    for penalty in penalties:
        # The components are orthogonal, so this is nearly the inverse root of the curvature, and few steps are needed.
        fitted = softmax(values @ weights.astype(np.float32))
        ridge = penalty * penalised
        step = (squares * max(1e-3, (fitted * (1 - fitted)).sum(axis=1).mean() / (classes - 1)) + ridge) ** -0.5
        limits = {"ftol": 1e-6, "gtol": 1e-4, "maxiter": 500}
        found = minimize(objective, (weights / step).ravel(), (ridge, step), "L-BFGS-B", jac=True, options=limits)
        weights = found.x.reshape(-1, classes) * step
        yield weights.astype(np.float32)


def _cross_entropy(probabilities: Floats, codes: Ints) -> float:
    return float(-np.log(probabilities[np.arange(len(codes)), codes].clip(min=1e-300)).sum())

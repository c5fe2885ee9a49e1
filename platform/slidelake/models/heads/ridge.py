"""What the linear and Cox heads share: fitting in principal components, and choosing the penalty.

With a ridge penalty the weights lie in the span of the training cases. So 32,784 inputs of 800 patients are
exactly 800 components, and every fit after the one rotation is small.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from slidelake.arrays import Floats

PENALTIES = 10 ** np.arange(3, -4.1, -0.5)

_EXACT_UP_TO = 2048  # cases or inputs, whichever are fewer
_KEPT_BEYOND = 1024
_PATIENCE = 2
# Where stain or scanner dominate the variance, the held-out loss first rises, and falls only at weaker penalties.
_ALWAYS_TRIED = 0.011


@dataclass(frozen=True)
class Components:
    values: Floats
    """[S, R], with orthogonal columns."""
    to_inputs: Callable[[Floats], Floats]
    """Weights [R, K] on the components, as weights [F, K] on the inputs."""


@dataclass(frozen=True)
class Rotation:
    inputs: Floats
    seed: int

    @cached_property
    def components(self) -> Components:
        return _principal_components(self.inputs, self.seed)


def _principal_components(inputs: Floats, seed: int) -> Components:
    if min(inputs.shape) > _EXACT_UP_TO:
        from sklearn.utils.extmath import randomized_svd

        axes = randomized_svd(inputs, _KEPT_BEYOND, n_iter=2, random_state=seed)[2].T
    elif len(inputs) >= inputs.shape[1]:
        axes = _eigen(inputs.T @ inputs)[1]
    else:
        variances, vectors = _eigen(inputs @ inputs.T)
        lengths = np.sqrt(variances)
        return Components(vectors * lengths, lambda weights: inputs.T @ (vectors / lengths @ weights))
    return Components(inputs @ axes, lambda weights: axes @ weights)


def _eigen(products: Floats) -> tuple[Floats, Floats]:
    """Without the directions that are only rounding errors, but with one at least."""
    values, vectors = np.linalg.eigh(products.astype(float))
    kept = values > 1e-7 * values[-1]
    kept[-1] = True
    return values[kept].clip(min=1e-30).astype(np.float32), vectors[:, kept].astype(np.float32)


class Loss(Protocol):
    def __call__(self, outputs: Floats, /) -> tuple[float, Floats, float]:
        """For outputs [S, K]: the loss, its gradient [S, K], and its mean second derivative in one output."""


def path(values: Floats, outputs: int, loss: Loss, penalties: Iterable[float], *, bias: bool) -> Iterator[Floats]:
    """For each penalty the weights [R, K] with the least loss + penalty / 2 x |weights|², starting from the last.

    With `bias`, the last column of `values` is of ones, and is not penalised.
    """
    from scipy.optimize import minimize

    weights = np.zeros((values.shape[1], outputs))
    penalised = (np.arange(values.shape[1]) < values.shape[1] - bias)[:, None]
    squares = np.einsum("sr,sr->r", values, values)[:, None]

    def objective(flat: Floats, ridge: Floats, step: Floats) -> tuple[float, Floats]:
        weights = flat.reshape(-1, outputs) * step
        value, slopes, _ = loss(values @ weights.astype(np.float32))
        slope = values.T @ slopes.astype(np.float32) + ridge * weights
        return value + (ridge * weights**2).sum() / 2, (slope * step).ravel()

    for penalty in penalties:
        # The components are orthogonal, so this is nearly the inverse root of the curvature, and few steps are needed.
        ridge = penalty * penalised
        step = (squares * max(1e-3, loss(values @ weights.astype(np.float32))[2]) + ridge) ** -0.5
        limits = {"ftol": 1e-7, "gtol": 1e-4, "maxiter": 500}
        found = minimize(objective, (weights / step).ravel(), (ridge, step), "L-BFGS-B", jac=True, options=limits)
        weights = found.x.reshape(-1, outputs) * step
        yield weights.astype(np.float32)


@dataclass(frozen=True)
class RidgeSettings:
    penalty: float | None = None
    """None chooses it by the held-out loss."""

    def __post_init__(self) -> None:
        if self.penalty is not None and not 1e-8 <= self.penalty <= 1e8:
            raise ValueError("The penalty goes from 1e-8 to 1e8")

    def choose(self, held_out: Sequence[Iterable[float]], untuned: float) -> float:
        """`held_out` has each check's losses along PENALTIES. They are read only until their sum has clearly turned."""
        if self.penalty or not held_out:
            return self.penalty or untuned
        seen: list[float] = []
        for penalty, *losses in zip(PENALTIES, *held_out, strict=True):
            seen.append(sum(losses))
            if penalty <= _ALWAYS_TRIED and len(seen) > np.argmin(seen) + _PATIENCE:
                break
        return float(PENALTIES[np.argmin(seen)])

"""Cox's proportional hazards with a ridge penalty: - the log partial likelihood + penalty / 2 x |weights|²."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from slidelake.arrays import Flags, Floats
from slidelake.models.heads.head import Training
from slidelake.models.heads.ridge import PENALTIES, best_penalty, check_penalty

if TYPE_CHECKING:
    from slidelake.evaluation.truth import Times

_UNTUNED_PENALTY = 1.0
_LASSO_SHARE = 1e-9  # scikit-survival's fast solver needs some


@dataclass(frozen=True)
class Settings:
    penalty: float | None = None
    """None chooses it by the cross-validated partial likelihood."""

    def __post_init__(self) -> None:
        check_penalty(self.penalty)


@dataclass(frozen=True)
class Cox:
    weights: Floats
    """[F, 1]"""
    penalty: float

    def __call__(self, inputs: Floats) -> Floats:
        return inputs @ self.weights


def fit(training: "Training[Times]", settings: Settings) -> Cox:
    from slidelake.evaluation.hazards import log_likelihood

    components = training.components
    values, truth = components.values.astype(float), training.truth

    def held_out(check: Flags) -> Iterator[float]:
        """What the held-out patients add to the likelihood of all, which is steady with few events (Verweij, 1993)."""
        for penalty in PENALTIES:
            risks = values @ _solve(values[~check], truth[~check], penalty)
            yield log_likelihood(truth[~check], risks[~check]) - log_likelihood(truth, risks)

    penalty = settings.penalty or _UNTUNED_PENALTY
    if training.checks and not settings.penalty:
        penalty = best_penalty(map(sum, zip(*map(held_out, training.checks), strict=True)))
    weights = _solve(values[training.fitted], truth[training.fitted], penalty)
    return Cox(components.to_inputs(weights[:, None].astype(np.float32)), penalty)


def _solve(values: Floats, truth: "Times", penalty: float) -> Floats:
    from sksurv.linear_model import CoxnetSurvivalAnalysis
    from sksurv.util import Surv

    if not (truth.events & (truth.times < truth.times.max())).any() or not values.any():
        return np.zeros(values.shape[1])
    model = CoxnetSurvivalAnalysis(alphas=[penalty / len(values)], l1_ratio=_LASSO_SHARE)
    return np.asarray(model.fit(values, Surv.from_arrays(truth.events, truth.times)).coef_[:, 0])

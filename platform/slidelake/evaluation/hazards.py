"""Cox's model with Breslow's rule for ties: its likelihood, its baseline, and hazard ratios."""

from dataclasses import dataclass

import numpy as np

from slidelake.arrays import Flags, Floats
from slidelake.evaluation.truth import Times

_LARGEST_LOG_RATIO = 20.0


@dataclass(frozen=True)
class HazardRatio:
    value: float
    low: float
    """Wald's 95% interval."""
    high: float

    def __str__(self) -> str:
        return f"{self.value:.2f} ({self.low:.2f} to {self.high:.2f})"


class PartialLikelihood:
    def __init__(self, truth: Times) -> None:
        self._events, self._order = truth.events, np.argsort(-truth.times)
        ordered = -truth.times[self._order]
        # Each patient's first and last place among those with the same time.
        self._first, self._last = (
            np.searchsorted(ordered, -truth.times),
            np.searchsorted(ordered, -truth.times, "right") - 1,
        )

    def __call__(self, risks: Floats) -> tuple[float, Floats, float]:
        """For risks [S, 1]: minus its log, the gradient of that, and about its mean second derivative."""
        risks = risks[:, 0].astype(float)
        at_risk = self.at_risk(risks, np.logaddexp)
        jumps = np.where(self._events, -at_risk, -np.inf)[self._order]
        expected = np.exp(risks + np.logaddexp.accumulate(jumps[::-1])[::-1][self._first])
        return float((at_risk - risks)[self._events].sum()), (expected - self._events)[:, None], self._events.mean()

    def at_risk(self, values: Floats, add: np.ufunc) -> Floats:
        """For each patient, the sum over those who were followed at least as long."""
        sums: Floats = add.accumulate(values[self._order])
        return sums[self._last]


def cumulative_hazard(truth: Times, risks: Floats, time: float) -> float:
    """By `time`, for a patient of risk 0."""
    from sksurv.linear_model.coxph import BreslowEstimator

    baseline = BreslowEstimator().fit(risks.clip(-15, 15), truth.events, truth.times).cum_baseline_hazard_
    return float(np.append(0, baseline.y)[np.searchsorted(baseline.x, time, side="right")])


def hazard_ratio(truth: Times, values: Floats) -> HazardRatio | None:
    """For a rise of 1 in `values`. None if it is unbounded, as when one group has no event."""
    from scipy.optimize import brentq

    at_risk = PartialLikelihood(truth).at_risk

    def slope_and_information(beta: float) -> tuple[float, float]:
        hazards = np.exp(beta * values - (beta * values).max())
        total, first, second = (at_risk(hazards * values**n, np.add)[truth.events] for n in range(3))
        return (values[truth.events] - first / total).sum(), (second / total - (first / total) ** 2).sum()

    bound = _LARGEST_LOG_RATIO / float(np.ptp(values) or 1)
    if not slope_and_information(-bound)[0] > 1e-6 or not slope_and_information(bound)[0] < -1e-6:
        return None
    beta = brentq(lambda beta: slope_and_information(beta)[0], -bound, bound)
    margin = 1.959964 / np.sqrt(slope_and_information(beta)[1])
    return HazardRatio(*np.exp([beta, beta - margin, beta + margin]).tolist())


def log_rank(truth: Times, group: Flags) -> float | None:
    """The p-value of the log-rank test between `group` and the rest. None if there is nothing to compare."""
    from scipy.stats import CensoredData, logrank

    if not truth.events.any() or group.all() or not group.any():
        return None
    with np.errstate(invalid="ignore", divide="ignore"):
        p = logrank(*(CensoredData.right_censored(part.times, ~part.events) for part in (truth[group], truth[~group])))
    return float(p.pvalue) if np.isfinite(p.pvalue) else None

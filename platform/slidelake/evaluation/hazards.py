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


def log_likelihood(truth: Times, risks: Floats) -> float:
    return float((risks - _log_at_risk(truth, risks))[truth.events].sum())


def cumulative_hazard(truth: Times, risks: Floats, time: float) -> float:
    """By `time`, for a patient of risk 0."""
    return float(np.exp(-_log_at_risk(truth, risks)[truth.events & (truth.times <= time)]).sum())


def hazard_ratio(truth: Times, values: Floats) -> HazardRatio | None:
    """For a rise of 1 in `values`. None if it is unbounded, as when one group has no event."""
    from scipy.optimize import brentq

    def slope_and_information(beta: float) -> tuple[float, float]:
        hazards = np.exp(beta * values - (beta * values).max())
        total, first, second = (_at_risk(truth, hazards * values**n, np.add)[truth.events] for n in range(3))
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


def _log_at_risk(truth: Times, risks: Floats) -> Floats:
    return _at_risk(truth, risks.astype(float), np.logaddexp)


def _at_risk(truth: Times, values: Floats, add: np.ufunc) -> Floats:
    """For each patient, the sum over those who were followed at least as long."""
    order = np.argsort(-truth.times)
    sums: Floats = add.accumulate(values[order])
    return sums[np.searchsorted(-truth.times[order], -truth.times, side="right") - 1]

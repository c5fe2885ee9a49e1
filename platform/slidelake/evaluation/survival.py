"""Scores of predicted risks. Each takes weights [S, B] and gives [B], with NaN where it is undefined."""

from dataclasses import dataclass

import numpy as np

from slidelake.arrays import Floats, Ints
from slidelake.evaluation.concordance import concordance, ratio
from slidelake.evaluation.truth import Times

# Uno's index stops where this share of patients is still followed, before its weights explode.
_LAST_FOLLOWED = 0.1


@dataclass(frozen=True)
class Censoring:
    """The chance of still being followed, estimated on all the scored patients."""

    times: Floats
    chances: Floats
    limit: float

    @classmethod
    def of(cls, truth: Times) -> "Censoring":
        from sksurv.nonparametric import kaplan_meier_estimator

        times, chances = kaplan_meier_estimator(truth.events, truth.times, reverse=True)
        return cls(times, np.append(1.0, chances), float(np.quantile(truth.times, 1 - _LAST_FOLLOWED)))

    def inverse(self, times: Floats) -> Floats:
        return ratio(np.ones(len(times)), self.chances[np.searchsorted(self.times, times, side="right")])


@dataclass(frozen=True)
class Ranked:
    """One fold's test patients."""

    rows: Ints
    truth: Times
    risks: Floats
    """The log of the hazard, relative to the median training patient's."""
    survival: Floats
    """The chance of no event by `horizon`."""
    horizon: float
    censoring: Censoring

    def metrics(self, weights: Floats) -> dict[str, Floats]:
        times, events = self.truth.times, self.truth.events
        inverse = self.censoring.inverse(times)
        return {
            "c_index": harrell(self.truth, self.risks, weights),
            "uno_c_index": concordance(
                _order(self.truth),
                self.risks,
                np.where(events & (times < self.censoring.limit), inverse**2, 0),
                weights,
            ),
            "brier": self._brier(inverse, weights),
        }

    def _brier(self, inverse: Floats, weights: Floats) -> Floats:
        if self.horizon >= self.censoring.times[-1]:
            return np.full(weights.shape[1], np.nan)
        lived = (1 - self.survival) ** 2 * self.censoring.inverse(np.array([self.horizon]))
        died = np.where(self.truth.events, self.survival**2 * inverse, 0)
        return ratio(np.where(self.truth.times > self.horizon, lived, died) @ weights, weights.sum(axis=0))


def harrell(truth: Times, risks: Floats, weights: Floats) -> Floats:
    return concordance(_order(truth), risks, truth.events.astype(float), weights)


def _order(truth: Times) -> Ints:
    """A patient who is censored at the time of an event has outlived it."""
    return 2 * np.unique(truth.times, return_inverse=True)[1] + ~truth.events

"""Means over folds, with intervals from resampling patients."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from slidelake.arrays import Floats, Ints
from slidelake.evaluation.classification import Classified
from slidelake.evaluation.concordance import known_mean
from slidelake.evaluation.survival import Ranked

RESAMPLES = 1000

Predicted = Classified | Ranked
Draws = dict[str, Floats]
"""For each metric [folds, 1 + RESAMPLES]. The first column is that of the patients as they are."""

_WEIGHTS_AT_ONCE = 4_000_000


@dataclass(frozen=True)
class Score:
    """None stands for undefined."""

    value: float | None
    low: float | None
    """The 95% interval."""
    high: float | None
    folds: list[float | None]

    @classmethod
    def of(cls, draws: Floats) -> "Score":
        means = known_mean(draws)
        defined = means[1:][np.isfinite(means[1:])]
        low, high = np.quantile(defined, [0.025, 0.975]) if len(defined) else (np.nan, np.nan)
        value, low, high, *folds = (float(x) if np.isfinite(x) else None for x in (means[0], low, high, *draws[:, 0]))
        return cls(value, low, high, folds)

    def __str__(self) -> str:
        if self.value is None or self.low is None:
            return "undefined"
        return f"{self.value:.3f} ({self.low:.3f} to {self.high:.3f})"


def resample(folds: Sequence[Predicted], patients: Ints, seed: int) -> Draws:
    """A patient is drawn as one, with all their slides in every fold.

    The same patients and seed give the same resamples, so two models' draws can be subtracted.
    """
    scored, places = np.unique(patients[np.concatenate([fold.rows for fold in folds])], return_inverse=True)
    by_fold = np.split(places, np.cumsum([len(fold.rows) for fold in folds])[:-1])
    parts = [
        [fold.metrics(weights[rows]) for fold, rows in zip(folds, by_fold, strict=True)]
        for weights in _weights(len(scored), len(places), seed)
    ]
    return {name: np.block([[part[f][name] for part in parts] for f in range(len(folds))]) for name in parts[0][0]}


def _weights(patients: int, cases: int, seed: int) -> Iterator[Floats]:
    """[patients, some resamples]: how often each was drawn."""
    random = np.random.default_rng(seed)
    yield np.ones((patients, 1), np.float32)
    step = max(1, _WEIGHTS_AT_ONCE // cases)
    for done in range(0, RESAMPLES, step):
        draws = [random.integers(patients, size=patients) for _ in range(min(step, RESAMPLES - done))]
        yield np.stack([np.bincount(drawn, minlength=patients) for drawn in draws], axis=1, dtype=np.float32)

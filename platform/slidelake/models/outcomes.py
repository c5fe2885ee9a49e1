"""From a head's scores to an answer: a class, or a risk and a chance of survival."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from slidelake.arrays import Floats, Ints


@dataclass(frozen=True)
class Classes:
    name: str
    classes: list[str]
    threshold: float | None
    """With two classes, the last is predicted from this probability up. With more, the likeliest is."""

    def decide(self, probabilities: Floats) -> Ints:
        codes = probabilities.argmax(axis=1) if self.threshold is None else probabilities[:, 1] >= self.threshold
        return np.asarray(codes, int)

    def answer(self, probabilities: Floats) -> dict[str, list[Any]]:
        columns = {"prediction": [self.classes[code] for code in self.decide(probabilities)]}
        return columns | {f"probability_{name}": probabilities[:, k].tolist() for k, name in enumerate(self.classes)}


@dataclass(frozen=True)
class Survival:
    name: str
    """The cohort's column of times."""
    event_column: str
    event_means_censored: bool
    median: float
    """The median score of the training patients."""
    horizon: float
    hazard: float
    """The cumulative hazard by `horizon` of a patient with the median score."""

    def risks(self, scores: Floats) -> Floats:
        """[S, 1] to [S]: the log of the hazard ratio to the median training patient."""
        return scores[:, 0] - self.median

    def survival(self, scores: Floats) -> Floats:
        return np.asarray(np.exp(-self.hazard * np.exp(self.risks(scores).clip(max=50))))

    def answer(self, scores: Floats) -> dict[str, list[Any]]:
        risks = self.risks(scores).tolist()
        return {
            "risk": risks,
            "risk_group": ["high" if risk > 0 else "low" for risk in risks],
            "horizon": [self.horizon] * len(risks),
            "survival": self.survival(scores).tolist(),
        }


Outcome = Classes | Survival

"""The head of a bag model, whose network has already made the logits."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from slidelake.arrays import Floats
from slidelake.models.heads.head import softmax

Form = Literal["classes", "cox", "hazards"]


@dataclass(frozen=True)
class Logits:
    form: Form
    start: int
    """Where this outcome's logits are among the inputs."""
    offset: Floats
    """[K]. Training balances the classes, and this gives each its real frequency back."""
    clinical: Floats
    """[F, K]: the weights of the last F inputs."""

    def __call__(self, inputs: Floats) -> Floats:
        logits = inputs[:, self.start : self.start + len(self.offset)] + self.offset.astype(float)
        logits += inputs[:, inputs.shape[1] - len(self.clinical) :] @ self.clinical
        if self.form != "hazards":
            return softmax(logits) if self.form == "classes" else logits
        # It orders patients as minus the sum of their survival curve does, on the scale of a log hazard.
        survival = np.exp(-np.logaddexp(0, logits).cumsum(axis=1)).mean(axis=1, keepdims=True)
        return np.asarray(np.log(-np.log(survival.clip(1e-300, 1 - 1e-15))))

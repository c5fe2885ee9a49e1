"""SimpleShot: the nearest class mean of centred vectors of unit length."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from slidelake.arrays import Flags, Floats
from slidelake.models.heads.head import Training, softmax
from slidelake.models.heads.knn import unit_length

if TYPE_CHECKING:
    from slidelake.evaluation.truth import Labels

# Squared distances are from 0 to 4. The method gives no probabilities, and these only rank.
_TEMPERATURE = 0.25


@dataclass(frozen=True)
class Settings:
    pass


@dataclass(frozen=True)
class SimpleShot:
    means: Floats
    """[K, F]"""
    present: Flags
    """The classes that had an example."""

    def __call__(self, inputs: Floats) -> Floats:
        nearness = 2 * unit_length(inputs) @ self.means.T - np.square(self.means).sum(axis=1)
        return softmax(np.where(self.present, nearness / _TEMPERATURE, -np.inf))


def fit(training: "Training[Labels]", settings: Settings) -> SimpleShot:
    members = np.eye(len(training.truth.classes), dtype=np.float32)[training.truth.codes[training.fitted]].T
    counts = members.sum(axis=1)
    return SimpleShot(members @ unit_length(training.inputs[training.fitted]) / counts.clip(min=1)[:, None], counts > 0)

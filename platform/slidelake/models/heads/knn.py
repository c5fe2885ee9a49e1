"""An unweighted vote of the k nearest training cases, by Euclidean distance."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from slidelake.arrays import Floats, Ints
from slidelake.models.heads.head import Training

if TYPE_CHECKING:
    from slidelake.evaluation.truth import Labels

_DISTANCES_AT_ONCE = 20_000_000


@dataclass(frozen=True)
class Settings:
    k: int | None = None
    """None is 20, or the mean size of a class if that is less."""
    normalize: bool = True
    """Whether the centred vectors are brought to unit length."""

    def __post_init__(self) -> None:
        if self.k is not None and self.k < 1:
            raise ValueError("k is 1 or more")


@dataclass(frozen=True)
class Neighbours:
    examples: Floats
    codes: Ints
    classes: int
    k: int
    normalize: bool

    def __call__(self, inputs: Floats) -> Floats:
        inputs = unit_length(inputs) if self.normalize else inputs
        halves = np.einsum("sf,sf->s", self.examples, self.examples) / 2
        votes = []
        for part in np.array_split(inputs, 1 + len(inputs) * len(halves) // _DISTANCES_AT_ONCE):
            nearest = np.argpartition(halves - part @ self.examples.T, self.k - 1, axis=1)[:, : self.k]
            votes.append(np.eye(self.classes)[self.codes[nearest]].mean(axis=1))
        return np.concatenate(votes)


def fit(training: "Training[Labels]", settings: Settings) -> Neighbours:
    examples, codes = training.inputs[training.fitted], training.truth.codes[training.fitted]
    k = min(settings.k or min(20, len(codes) // len(np.unique(codes))), len(codes))
    examples = unit_length(examples) if settings.normalize else examples
    return Neighbours(examples, codes, len(training.truth.classes), k, settings.normalize)


def unit_length(inputs: Floats) -> Floats:
    scaled: Floats = inputs / np.linalg.norm(inputs, axis=1, keepdims=True).clip(min=1e-12)
    return scaled

"""What every head offers, and what each is fitted on."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, Protocol, TypeVar

import numpy as np

from slidelake.arrays import Flags, Floats
from slidelake.models.heads.ridge import Components, Rotation

Known = TypeVar("Known")


class Head(Protocol):
    def __call__(self, inputs: Floats) -> Floats:
        """[S, F] to probabilities [S, K], or to scores of risk [S, 1]."""


@dataclass(frozen=True)
class Training(Generic[Known]):
    rotation: Rotation
    """All the inputs, shared by the labels of a multi-label model."""
    known: Flags
    """The S of them that have this outcome."""
    truth: Known
    fitted: Flags
    """The cases to fit on. The others are only there to be checked on."""
    checks: list[Flags]
    """Parts to hold out in turn, for tuning or stopping. With none, a head keeps its defaults."""
    seed: int
    mixture: tuple[int, int] | None = None
    """C and D, if the inputs start with PANTHER's vector."""

    @cached_property
    def inputs(self) -> Floats:
        """[S, F], centred and scaled."""
        return self.rotation.inputs if self.known.all() else self.rotation.inputs[self.known]

    @property
    def components(self) -> Components:
        return replace(self.rotation.components, values=self.rotation.components.values[self.known])


def softmax(logits: Floats) -> Floats:
    odds = np.exp(logits - logits.max(axis=1, keepdims=True), dtype=float)
    probabilities: Floats = odds / odds.sum(axis=1, keepdims=True)
    return probabilities

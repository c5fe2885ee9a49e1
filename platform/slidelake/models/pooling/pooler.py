"""What every way of pooling offers."""

from typing import Protocol, runtime_checkable

from slidelake.arrays import Floats


class Pooler(Protocol):
    def __call__(self, bag: Floats, device: str = "cpu") -> Floats:
        """[N, D] to [E], in float32. N is 1 or more."""


@runtime_checkable
class PrototypePooler(Pooler, Protocol):
    @property
    def prototypes(self) -> Floats:
        """[C, D]"""

    def assign(self, bag: Floats, device: str = "cpu") -> Floats:
        """[N, D] to [N, C]: how much of each tile goes to each prototype. Each row sums to 1."""

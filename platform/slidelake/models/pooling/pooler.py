"""What every way of pooling offers."""

from typing import Protocol

from slidelake.arrays import Floats


class Pooler(Protocol):
    def __call__(self, bag: Floats, device: str = "cpu") -> Floats:
        """[N, D] to [E], in float32. N is 1 or more."""

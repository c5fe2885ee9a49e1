"""The mean of a slide's tiles."""

from dataclasses import dataclass

import numpy as np

from slidelake.arrays import Floats


@dataclass(frozen=True)
class Mean:
    def __call__(self, bag: Floats, device: str = "cpu") -> Floats:
        return np.asarray(bag.mean(axis=0, dtype=np.float64), np.float32)

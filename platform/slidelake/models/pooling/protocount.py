"""ProtoCount: how many of a slide's tiles are nearest to each prototype."""

from dataclasses import dataclass

import numpy as np

from slidelake.arrays import Floats
from slidelake.models.pooling.blocks import Blocks


@dataclass(frozen=True)
class ProtoCount:
    prototypes: Floats
    """[C, D]"""

    def __call__(self, bag: Floats, device: str = "cpu") -> Floats:
        """[N, D] to [C], of unit length."""
        distances = Blocks(bag, device).squared_distances(self.prototypes)
        counts = np.bincount(distances.argmin(axis=1), minlength=len(self.prototypes))
        return (counts / np.linalg.norm(counts)).astype(np.float32)

"""ProtoCount: how many of a slide's tiles are nearest to each prototype."""

from dataclasses import dataclass

import numpy as np

from slidelake.arrays import Floats, Ints
from slidelake.models.pooling.blocks import Blocks


@dataclass(frozen=True)
class ProtoCount:
    prototypes: Floats
    """[C, D]"""

    def __call__(self, bag: Floats, device: str = "cpu") -> Floats:
        """[N, D] to [C], of unit length."""
        counts = np.bincount(self._nearest(bag, device), minlength=len(self.prototypes))
        return (counts / np.linalg.norm(counts)).astype(np.float32)

    def assign(self, bag: Floats, device: str = "cpu") -> Floats:
        """[N, D] to [N, C]: 1 for each tile's nearest prototype."""
        return np.asarray(self._nearest(bag, device)[:, None] == np.arange(len(self.prototypes)), np.float32)

    def _nearest(self, bag: Floats, device: str) -> Ints:
        distances = Blocks(bag, device).squared_distances(self.prototypes)
        return np.asarray(distances.argmin(axis=1))

"""H2T (Vu et al., 2023): the mean direction of the tiles that point most nearly along each prototype."""

from dataclasses import dataclass

import numpy as np

from slidelake.arrays import Floats
from slidelake.models.pooling.blocks import Blocks


@dataclass(frozen=True)
class H2T:
    prototypes: Floats
    """[C, D]"""

    def __call__(self, bag: Floats, device: str = "cpu") -> Floats:
        """[N, D] to [CD]. A prototype with no tiles has zeros."""
        members = self.assign(bag, device).astype(np.float64)
        shares = members / np.maximum(members.sum(axis=0), 1)
        blocks = Blocks(bag, device)
        return blocks.weighted_sums(shares * _inverse_lengths(bag)).astype(np.float32).ravel()

    def assign(self, bag: Floats, device: str = "cpu") -> Floats:
        """[N, D] to [N, C]: 1 for the prototype that each tile points along."""
        directions = unit_rows(self.prototypes)
        blocks = Blocks(bag, device)
        # What all the directions share cannot decide between them, and would only cost digits.
        apart = directions - directions.mean(axis=0)
        weights, offsets = blocks.put(apart).T, apart @ blocks.origin
        stacks = ((blocks.get(tiles @ weights) + offsets).argmax(axis=2) for tiles in blocks)
        nearest = np.concatenate([stack.ravel() for stack in stacks])
        return np.asarray(nearest[:, None] == np.arange(len(directions)), np.float32)


def unit_rows(rows: Floats, dtype: type = np.float64) -> Floats:
    return np.asarray(rows * _inverse_lengths(rows).astype(dtype))


def _inverse_lengths(rows: Floats) -> Floats:
    """[N, D] to [N, 1]. A row of zeros has no direction, and stays zero."""
    lengths = np.sqrt(np.einsum("nd,nd->n", rows, rows, dtype=np.float64))[:, None]
    return np.asarray(1 / np.where(lengths > 0, lengths, np.inf))

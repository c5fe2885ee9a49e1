"""How well prototypes serve a sample of tiles."""

from collections.abc import Sequence

import numpy as np

from slidelake.arrays import Floats, Ints
from slidelake.models.pooling.panther import Panther
from slidelake.models.pooling.pooler import Pooler
from slidelake.models.pooling.protocount import ProtoCount

# Fewer of a slide's tiles would often share a prototype by chance.
_ENOUGH_TILES = 20


def nearest_shares(prototypes: Floats, tiles: Floats) -> Floats:
    """The share of `tiles`, [T, D], that is nearest to each prototype, [C]."""
    counts = ProtoCount(prototypes)(tiles)
    return np.asarray(counts / counts.sum())


def collapses(pooler: Pooler, tiles: Floats, owners: Ints, sizes: Sequence[int]) -> dict[int, bool]:
    """Whether PANTHER puts a slide on one prototype, for those of which the sample has enough to tell.

    `owners`, [T], has each tile's slide, as an index into `sizes`, which counts all of each slide's tiles.
    """
    if not isinstance(pooler, Panther):
        return {}
    ends = np.cumsum(np.bincount(owners, minlength=len(sizes)))
    return {
        slide: bool(pooler.collapsed(pooler(tiles[rows])[None])[0])
        for slide, rows in enumerate(np.split(np.argsort(owners, kind="stable"), ends[:-1]))
        if len(rows) >= min(_ENOUGH_TILES, sizes[slide])
    }

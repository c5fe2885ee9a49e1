"""Each prototype's nearest tiles among many slides, found in one pass and in memory that does not grow with them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from slidelake.arrays import Floats
from slidelake.cluster.pooling import try_pooling
from slidelake.errors import SlideError
from slidelake.lake.feature_set import FeatureSet
from slidelake.maps.assignment import distances, nearest_members
from slidelake.models.pooling.pooler import PrototypePooler

_MOST_EACH, _MOST_IN_ALL = 12, 1024


class Near(NamedTuple):
    """In the order of choice: every slide's nearest tile comes before any slide's second."""

    rank: int
    distance: float
    slide_id: str
    row: int


class Nearest(NamedTuple):
    tiles: list[list[Near]]
    counts: list[int]
    """For each prototype, how many tiles are nearer to it than to any other. Only those are candidates."""
    failures: dict[str, str]


@dataclass(frozen=True)
class _Candidates:
    """It stands in for a pooler, so that it runs where the bag is read."""

    pooler: PrototypePooler
    most: int

    def __call__(self, bag: Floats, device: str = "cpu") -> Floats:
        """[N, D] to [C, 1 + 2 most]: each prototype's count of tiles, then the rows and distances of its nearest."""
        apart = distances(self.pooler, bag, device)
        codes, found = apart.argmin(axis=1), np.zeros((apart.shape[1], 1 + 2 * self.most))
        for number, count in zip(*np.unique(codes, return_counts=True), strict=True):
            rows = nearest_members(apart, codes, number, self.most)
            found[number, : 1 + 2 * len(rows)] = [count, *np.stack([rows, apart[rows, number]], axis=1).ravel()]
        return found


def find_nearest(features: FeatureSet, slide_ids: Sequence[str], pooler: PrototypePooler) -> Nearest:
    count = len(pooler.prototypes)
    most = min(_MOST_EACH, max(1, _MOST_IN_ALL // count))
    nearest = Nearest([[] for _ in range(count)], [0] * count, {})
    for index, result in try_pooling(features, [[slide_id] for slide_id in slide_ids], [_Candidates(pooler, most)]):
        if isinstance(result, SlideError):
            nearest.failures[slide_ids[index]] = str(result)
            continue
        for number, (members, *pairs) in enumerate(result[0].tolist()):
            ranks = range(min(int(members), most))
            own = [Near(rank, pairs[2 * rank + 1], slide_ids[index], int(pairs[2 * rank])) for rank in ranks]
            nearest.tiles[number] = sorted(nearest.tiles[number] + own)[:most]
            nearest.counts[number] += int(members)
    return nearest

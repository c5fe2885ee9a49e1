"""`read_bag`: one slide's features as arrays. It is for Python only."""

from pathlib import Path

from slidelake.lake.bags import Bag
from slidelake.lake.feature_set import FeatureSet
from slidelake.lake.lake import Lake


def read_bag(features: str, slide_id: str, *, lake: str | Path | None = None) -> Bag:
    """The embeddings and coordinates of the slide `slide_id` in the set `features`.

    A slide-level vector is a bag of one row.
    """
    feature_set = FeatureSet.open(Lake(lake), features)
    if bag := feature_set.bag(slide_id):
        return bag
    raise feature_set.lacks(slide_id)

"""Filling a lake with synthetic bags, without Ray, and reading it back without slidelake."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder

from slidelake.lake.bags import Bag, Outcome, write_outcome
from slidelake.lake.feature_set import FeatureSet
from slidelake.lake.lake import Lake
from slidelake.lake.records import SlideRecord

RECIPE = {"encoder": "synthetic", "mpp": 0.5, "tile": 256}


def feature_set(lake, name="s"):
    return FeatureSet.open_or_create(Lake(lake), name, RECIPE)


def bag_of(tiles):
    embeddings = np.random.default_rng(tiles).normal(size=(tiles, 4)).astype(np.float32)
    return Bag(embeddings, 256 * np.stack(np.divmod(np.arange(tiles), 100)[::-1], axis=1), 256)


def written(features, slide_id, tiles=3, preview=None, **facts):
    """A slide's files, not yet committed. With no tiles, it is a failure."""
    record = (
        SlideRecord(slide_id, "done", n_tiles=tiles, tile_px=256) if tiles else SlideRecord(slide_id, "failed", "x")
    )
    outcome = Outcome(replace(record, **facts), bag_of(tiles) if tiles else None, preview)
    return write_outcome(features.tiles.location, features.slides_location, outcome)


def add(lake, slides, name="s"):
    features = feature_set(lake, name)
    features.commit([written(features, slide_id, tiles) for slide_id, tiles in slides.items()])
    return features


def rows(lake, table, order="slide_id", version=None):
    """As delta-rs's own query engine sees the table."""
    query = QueryBuilder().register("t", DeltaTable(f"{lake}/{table}", version=version))
    return pa.table(query.execute(f"SELECT * FROM t ORDER BY {order}").read_all()).to_pylist()


def tile_counts(lake, name="s", version=None):
    return dict(Counter(row["slide_id"] for row in rows(lake, f"tiles/{name}", version=version)))


def listed_counts(lake, name="s"):
    listed = rows(lake, f"slides/{name}")
    assert len({row["slide_id"] for row in listed}) == len(listed)
    return {row["slide_id"]: row["n_tiles"] for row in listed}

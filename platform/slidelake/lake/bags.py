"""A slide's tiles as arrays, and as the one Parquet file that holds them in `tiles/SET`."""

import json
import uuid
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from slidelake import storage
from slidelake.lake import parquet
from slidelake.lake.delta_log import DataFile
from slidelake.lake.records import SlideRecord

TILE_SCHEMA = pa.schema(
    {"slide_id": pa.string(), "x": pa.int64(), "y": pa.int64(), "embedding": pa.list_(pa.float32())}
)
PREVIEW_FOLDER = "_previews"  # Delta tools leave folders that start with _ alone

_RECORD_KEY = b"slidelake.record"
_ROW_GROUP = 8192


@dataclass(frozen=True)
class Bag:
    """One slide's tiles, row by row from the top left."""

    embeddings: NDArray[np.float32]
    """[N, D]"""
    coords: NDArray[np.int64]
    """[N, 2]: x and y of each tile's top-left corner, in level-0 pixels."""
    tile_px: int | None
    """A tile's side in level-0 pixels."""


@dataclass(frozen=True)
class Outcome:
    """A slide that is finished and not yet written."""

    record: SlideRecord
    bag: Bag | None = None
    preview: bytes | None = None


@dataclass(frozen=True)
class Written:
    """A slide that is written and not yet committed."""

    record: SlideRecord
    file: DataFile | None = None


def write_outcome(tiles_location: str, slides_location: str, outcome: Outcome) -> Written:
    record, bag = outcome.record, outcome.bag
    if outcome.preview:
        record = replace(record, preview=f"{PREVIEW_FOLDER}/{uuid.uuid4().hex}.webp")
        storage.write_bytes(f"{slides_location}/{record.preview}", outcome.preview)
    if bag is None:
        return Written(record)

    path = parquet.new_path()
    record = replace(record, file=path)
    order = np.lexsort(bag.coords.T)
    dimension = bag.embeddings.shape[1]
    # The file carries its own row of slides/SET, from which that table is repaired after a crash.
    schema = TILE_SCHEMA.with_metadata({_RECORD_KEY: json.dumps(vars(record))})
    groups = [
        pa.record_batch(
            [
                pa.repeat(record.slide_id, len(rows)),
                *np.ascontiguousarray(bag.coords[rows].T),
                pa.ListArray.from_arrays(
                    np.arange(len(rows) + 1, dtype=np.int32) * dimension, bag.embeddings[rows].ravel()
                ),
            ],
            schema=schema,
        )
        for rows in np.split(order, range(_ROW_GROUP, len(order), _ROW_GROUP))
    ]
    file = parquet.write_file(
        tiles_location,
        path,
        pa.Table.from_batches(groups),
        row_group_size=_ROW_GROUP,
        compression="none",  # embeddings do not compress
        use_dictionary=["slide_id"],
        write_statistics=["slide_id", "x", "y"],
    )
    return Written(record, file)


def read_record(tiles_location: str, path: str) -> SlideRecord | None:
    """The record in a file's footer. None if slidelake did not write that file."""
    text = (parquet.open_file(tiles_location, path).metadata.metadata or {}).get(_RECORD_KEY)
    return SlideRecord(**json.loads(text)) if text else None


def read_bag_file(tiles_location: str, path: str) -> Bag:
    file = parquet.open_file(tiles_location, path)
    rows = file.read(["x", "y", "embedding"])
    values = np.concatenate([chunk.flatten().to_numpy() for chunk in rows["embedding"].chunks])
    coords = np.stack([rows["x"].to_numpy(), rows["y"].to_numpy()], axis=1)
    return Bag(values.reshape(len(rows), -1), coords, json.loads(file.metadata.metadata[_RECORD_KEY])["tile_px"])

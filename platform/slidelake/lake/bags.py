"""A slide's tiles as arrays, and as the one Parquet file that holds them in `tiles/SET`."""

import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from slidelake import storage
from slidelake.errors import SlideError
from slidelake.lake import parquet
from slidelake.lake.delta_log import DataFile
from slidelake.lake.records import SlideRecord

TILE_SCHEMA = pa.schema(
    {"slide_id": pa.string(), "x": pa.int64(), "y": pa.int64(), "embedding": pa.list_(pa.float32())}
)
SCHEMAS = {"tiles": TILE_SCHEMA, "embeddings": pa.schema(map(TILE_SCHEMA.field, ("slide_id", "embedding")))}
PREVIEW_FOLDER = "_previews"  # Delta tools leave folders that start with _ alone

_RECORD_KEY = b"slidelake.record"
_ROW_GROUP = 8192


@dataclass(frozen=True)
class Bag:
    """One slide's tiles, row by row from the top left or, if ingested, in their file's order."""

    embeddings: NDArray[np.float32]
    """[N, D]"""
    coords: NDArray[np.int64] | None
    """[N, 2]: x and y of each tile's top-left corner, in level-0 pixels. None if an ingested file had none."""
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
    """Write an extracted slide, with its tiles sorted."""
    record, bag = outcome.record, outcome.bag
    if outcome.preview:
        record = replace(record, preview=f"{PREVIEW_FOLDER}/{uuid.uuid4().hex}.webp")
        storage.write_bytes(f"{slides_location}/{record.preview}", outcome.preview)
    if bag is None:
        return Written(record)
    if bag.coords is not None:
        order = np.lexsort(bag.coords.T)
        bag = replace(bag, embeddings=bag.embeddings[order], coords=bag.coords[order])
    return write_bag(tiles_location, TILE_SCHEMA, record, bag)


def write_bag(tiles_location: str, schema: pa.Schema, record: SlideRecord, bag: Bag) -> Written:
    """Write the rows in the order that they have."""
    path = parquet.new_path()
    record = replace(record, file=path)
    # The file carries its own row of slides/SET, from which that table is repaired after a crash.
    schema = schema.with_metadata({_RECORD_KEY: json.dumps(vars(record))})
    starts = range(0, len(bag.embeddings), _ROW_GROUP)
    groups = [_row_group(schema, record.slide_id, bag, slice(start, start + _ROW_GROUP)) for start in starts]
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


def _row_group(schema: pa.Schema, slide_id: str, bag: Bag, rows: slice) -> pa.RecordBatch:
    embedding = parquet.to_column(bag.embeddings[rows])
    count = len(embedding)
    x, y = [pa.nulls(count, pa.int64())] * 2 if bag.coords is None else np.ascontiguousarray(bag.coords[rows].T)
    columns = {"slide_id": pa.repeat(slide_id, count), "x": x, "y": y, "embedding": embedding}
    return pa.record_batch([columns[name] for name in schema.names], schema=schema)


def read_record(tiles_location: str, path: str) -> SlideRecord | None:
    """The record in a file's footer. None if slidelake did not write that file."""
    text = (parquet.open_file(tiles_location, path).metadata.metadata or {}).get(_RECORD_KEY)
    return SlideRecord(**json.loads(text)) if text else None


def read_embeddings(tiles_location: str, file: DataFile) -> NDArray[np.float32]:
    """[N, D], and nothing else, on this thread alone."""
    with _blaming(file):
        return parquet.read_matrix(tiles_location, file.path)


def read_coords(tiles_location: str, file: DataFile) -> NDArray[np.int64] | None:
    """As `Bag.coords`, without reading the embeddings."""
    with _blaming(file):
        return _coords(parquet.read_columns(tiles_location, file.path, ["x", "y"]))


def _coords(rows: pa.Table) -> NDArray[np.int64] | None:
    placed = "x" in rows.column_names and not rows["x"].null_count
    return np.stack([rows["x"].to_numpy(), rows["y"].to_numpy()], axis=1) if placed else None


@contextmanager
def _blaming(file: DataFile) -> Iterator[None]:
    try:
        yield
    except parquet.DamagedError as error:
        raise SlideError(
            f"The features of {file.first_id!r} are lost: {error}. Restore that file, or `remove` the slide and "
            "extract or ingest it again."
        ) from None
    except OSError as error:
        raise SlideError(f"Cannot read the features of {file.first_id!r}, {file.path}: {error}") from None


def read_bag_file(tiles_location: str, path: str) -> Bag:
    file = parquet.open_file(tiles_location, path)
    rows = file.read([name for name in file.schema_arrow.names if name != "slide_id"])
    values = parquet.to_matrix(rows["embedding"])
    return Bag(values, _coords(rows), json.loads(file.metadata.metadata[_RECORD_KEY])["tile_px"])

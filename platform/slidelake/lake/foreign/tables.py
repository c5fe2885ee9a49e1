"""Reading Parquet files: a row for each tile, with its vector in one list column or in numbered columns."""

import re
from collections import defaultdict
from collections.abc import Collection
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute, parquet

from slidelake.errors import SlideError
from slidelake.lake.foreign.contents import COORD_KEYS, Contents, check_size, choose, first_of

_XY = (("x", "y"), ("coord_x", "coord_y"), ("coords_x", "coords_y"), ("tile_x", "tile_y"))


def read(opened: BinaryIO, keys: Collection[str], header_only: bool) -> Contents:
    file = parquet.ParquetFile(opened, page_checksum_verification=True)
    names, metadata = file.schema_arrow.names, file.metadata
    numbered = [] if first_of(keys, names) else _numbered(file.schema_arrow)
    vector = numbered or [choose(keys, names)]
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    check_size((sum(group.column(n).num_values for group in groups for n in range(group.num_columns)),))
    if not metadata.num_rows:
        return Contents((0,), "float32", np.zeros(0, np.float32))
    if header_only:
        first = _matrix(pa.table(next(file.iter_batches(1, columns=vector, use_threads=False))), vector)
        return Contents((metadata.num_rows, first.shape[1]), first.dtype.name)

    place = next((list(pair) for pair in (*_XY, *zip(COORD_KEYS)) if set(pair) <= set(names)), [])
    rows = file.read([name for name in names if name in {*vector, *place, "slide_id"}], use_threads=False)
    if "slide_id" in names and len(rows["slide_id"].unique()) > 1:
        raise SlideError("Its `slide_id` column names several slides. Write one file for each slide.")
    placed = any(rows[name].null_count < len(rows) for name in place)
    values = _matrix(rows, vector)
    return Contents(values.shape, values.dtype.name, values, _matrix(rows, place) if placed else None)


def _numbered(schema: pa.Schema) -> list[str]:
    """The longest run of columns such as `0`, `1`, ... or `feat_0`, `feat_1`, ..., in the order of their numbers."""
    runs = defaultdict(list)
    for column in schema:
        if pa.types.is_floating(column.type) and (parts := re.fullmatch(r"(.*?)(\d+)", column.name)):
            runs[parts[1]].append((int(parts[2]), column.name))
    longest = max(runs.values(), key=len, default=[])
    return [name for _, name in sorted(longest)]


def _matrix(rows: pa.Table, names: list[str]) -> NDArray[Any]:
    """[N, D] from one list column or D plain ones. A null value becomes NaN."""
    first = rows[names[0]]
    if not pa.types.is_nested(first.type):
        return np.stack([rows[name].to_numpy() for name in names], axis=1)
    if first.null_count or len(compute.list_value_length(first).unique()) > 1:
        raise SlideError(f"The lists in its `{names[0]}` are missing in places, or differ in length. Make it again.")
    return np.asarray(compute.list_flatten(first).to_numpy()).reshape(len(rows), -1)

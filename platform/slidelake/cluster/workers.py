"""What runs in Ray's workers. A fault in one slide is returned as data, so that it stops no other."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from slidelake.cluster.parcels import Piece
from slidelake.cluster.resources import ResourcePlan
from slidelake.encoders.loading import load_runtime
from slidelake.encoders.runtime import Embeddings
from slidelake.encoders.spec import Precision
from slidelake.encoders.weights import Encoder
from slidelake.errors import RefusedError, SlideError
from slidelake.pixels import Pixels
from slidelake.slides.readers.base import Reader
from slidelake.slides.readers.opening import open_slide
from slidelake.slides.thumbnail import Mask
from slidelake.slides.tiles import read_tiles

Result = TypeVar("Result")

# The slide that this worker read last: its next parcel is usually more of the same.
_open_slides: dict[tuple[object, ...], Reader] = {}


def attempt(function: Callable[..., Result], *arguments: Any) -> Result | SlideError:
    """The result of work on one slide, or why there is none."""
    try:
        return function(*arguments)
    except SlideError as error:
        return SlideError(str(error))
    except OSError as error:
        return SlideError(f"The file cannot be read: {error}. Check its permissions and its storage, and run again.")
    except Exception as error:
        return SlideError(f"The file could not be understood ({type(error).__name__}: {error}). It may be damaged.")


def read_parcel(parcel: Sequence[Piece]) -> pa.Table:
    """A row for each tile. A tile that is not `readable` has no meaningful pixels; `error` fails its slide."""
    started = time.perf_counter()
    counts = [len(piece.corners) for piece in parcel]
    tile = parcel[0].tiling.tile
    pixels = np.zeros((sum(counts), tile, tile, 3), np.uint8)
    readable: list[bool] = []
    errors: list[str | None] = []
    for piece, count in zip(parcel, counts, strict=True):
        result = attempt(_read_piece, piece, pixels[len(readable) :][:count])
        readable += [False] * count if isinstance(result, SlideError) else result.tolist()
        errors += [str(result) if isinstance(result, SlideError) else None] * count
    x, y = np.concatenate([piece.corners for piece in parcel]).T.copy()
    return pa.table(
        {
            "slide_id": [piece.source.slide_id for piece in parcel for _ in piece.corners],
            "sets": pa.array([piece.sets for piece in parcel for _ in piece.corners], pa.list_(pa.string())),
            "x": x,
            "y": y,
            "pixels": _to_column(pixels),
            "readable": readable,
            "error": pa.array(errors, pa.string()),
            "read_seconds": np.full(len(x), (time.perf_counter() - started) / len(x)),
        }
    )


def _read_piece(piece: Piece, out: Pixels) -> Mask:
    key = (piece.source.files, piece.route.reader)
    if key not in _open_slides:
        while _open_slides:
            _open_slides.popitem()[1].close()
        _open_slides[key] = open_slide(piece.source, piece.route.reader)
    try:
        _, readable = read_tiles(_open_slides[key], piece.route, piece.tiling, piece.corners, out)
        piece.source.check_unchanged()
    except BaseException:
        _open_slides.pop(key).close()
        raise
    return readable


class EncodeTiles:
    """The actor. It holds every set's encoder, and swaps a parcel's `pixels` for each one's embeddings."""

    def __init__(
        self, encoders: Mapping[str, tuple[Encoder, Precision]], resources: ResourcePlan, exact: bool, tile: int
    ) -> None:
        self._encoders = {name: _SetEncoder(*encoder, resources, exact, tile) for name, encoder in encoders.items()}
        self._tile = tile
        self._busy_until = 0.0

    def __call__(self, parcel: pa.Table) -> pa.Table:
        started = time.perf_counter()
        pixels = from_column(parcel["pixels"], np.uint8).reshape(-1, self._tile, self._tile, 3)
        readable, sets = parcel["readable"].to_numpy(), parcel["sets"].to_pylist()
        rows = parcel.drop_columns(["pixels", "error"])
        for name, encoder in self._encoders.items():
            embeddings, error = encoder.encode(pixels, readable & [name in names for names in sets])
            rows = rows.append_column(f"embedding/{name}", _to_column(embeddings))
            rows = rows.append_column(f"error/{name}", pa.repeat(error, len(rows)) if error else parcel["error"])
        # Calls overlap, so each counts only the time since the one before it ended.
        started, self._busy_until = max(started, self._busy_until), time.perf_counter()
        seconds = pa.array(np.full(len(parcel), max(0, self._busy_until - started) / len(parcel)))
        rows = rows.append_column("encode_seconds", seconds)
        return rows.append_column("encoded_at", pa.repeat(time.time(), len(parcel)))


class _SetEncoder:
    def __init__(self, encoder: Encoder, precision: Precision, resources: ResourcePlan, exact: bool, tile: int) -> None:
        runtime = load_runtime(encoder, resources.device, resources.encoder_threads)
        self._encode = partial(runtime.encode, precision=precision, exact=exact)
        # Compile now, and learn the embedding's length.
        self._dimension = self._encode(np.zeros((1, tile, tile, 3), np.uint8)).shape[1]

    def encode(self, pixels: Pixels, wanted: Mask) -> tuple[Embeddings, str | None]:
        """[N, D], of which only the `wanted` rows mean anything, and none if there is an error."""
        embeddings = np.zeros((len(pixels), self._dimension), np.float32)
        if wanted.any():
            try:
                embeddings[wanted] = self._encode(pixels if wanted.all() else pixels[wanted])
            except (RuntimeError, MemoryError, RefusedError) as error:
                # After a CUDA fault every later call fails too. Ray starts another actor, and retries the parcel.
                if type(error).__name__ == "AcceleratorError":
                    os._exit(1)
                return embeddings, f"The encoder failed: {error}"[:500]
        return embeddings, None


def deliveries(rows: pa.Table) -> Iterator[tuple[str, str, pa.Table]]:
    """An encoded parcel, taken apart: a set's name, a slide's id, and its rows with that set's embedding and error."""
    start = 0
    for (slide_id, sets), run in groupby(zip(rows["slide_id"].to_pylist(), rows["sets"].to_pylist(), strict=True)):
        piece = rows.slice(start, len(list(run)))
        start += len(piece)
        for name in sets:
            own = {f"embedding/{name}": "embedding", f"error/{name}": "error"}
            yield name, slide_id, piece.rename_columns(own)


def _to_column(array: np.ndarray) -> pa.Array:
    """One row for each item along the first axis, without a copy."""
    return pa.Array.from_buffers(pa.binary(array[0].nbytes), len(array), [None, pa.py_buffer(array)])


def from_column(column: pa.ChunkedArray, dtype: type) -> np.ndarray:
    """The reverse of `_to_column`, as [N, values]."""
    chunk = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    width = chunk.type.byte_width
    data = np.frombuffer(chunk.buffers()[1], np.uint8, len(chunk) * width, chunk.offset * width)
    return data.view(dtype).reshape(len(chunk), -1)

"""What runs in Ray's workers. A fault in one slide is returned as data, so that it stops no other."""

import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from slidelake.cluster.parcels import Piece
from slidelake.cluster.resources import ResourcePlan
from slidelake.encoders.loading import load_runtime
from slidelake.encoders.runtime import Precision
from slidelake.encoders.weights import Encoder
from slidelake.errors import SlideError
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
    """The actor: it swaps a parcel's `pixels` for `embedding`."""

    def __init__(self, encoder: Encoder, resources: ResourcePlan, precision: Precision, exact: bool, tile: int) -> None:
        self._runtime = load_runtime(encoder, resources.device, resources.encoder_threads)
        self._precision: Precision = precision
        self._exact, self._tile = exact, tile
        # Compile now, and learn the embedding's length.
        self._dimension = self._runtime.encode(np.zeros((1, tile, tile, 3), np.uint8), precision, exact=exact).shape[1]
        self._busy_until = 0.0

    def __call__(self, parcel: pa.Table) -> pa.Table:
        started = time.perf_counter()
        pixels = from_column(parcel["pixels"], np.uint8).reshape(-1, self._tile, self._tile, 3)
        readable = parcel["readable"].to_numpy()
        embeddings = np.zeros((len(parcel), self._dimension), np.float32)
        if readable.any():
            tiles = pixels if readable.all() else pixels[readable]
            try:
                embeddings[readable] = self._runtime.encode(tiles, self._precision, exact=self._exact)
            except (RuntimeError, MemoryError) as error:
                errors = pa.repeat(f"The encoder failed: {error}"[:500], len(parcel))
                parcel = parcel.drop_columns("error").append_column("error", errors)
        # Calls overlap, so each counts only the time since the one before it ended.
        started, self._busy_until = max(started, self._busy_until), time.perf_counter()
        seconds = pa.array(np.full(len(parcel), max(0, self._busy_until - started) / len(parcel)))
        rows = parcel.drop_columns("pixels").append_column("encode_seconds", seconds)
        rows = rows.append_column("encoded_at", pa.repeat(time.time(), len(parcel)))
        return rows.append_column("embedding", _to_column(embeddings))


def _to_column(array: np.ndarray) -> pa.Array:
    """One row for each item along the first axis, without a copy."""
    return pa.Array.from_buffers(pa.binary(array[0].nbytes), len(array), [None, pa.py_buffer(array)])


def from_column(column: pa.ChunkedArray, dtype: type) -> np.ndarray:
    """The reverse of `_to_column`, as [N, values]."""
    chunk = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    width = chunk.type.byte_width
    data = np.frombuffer(chunk.buffers()[1], np.uint8, len(chunk) * width, chunk.offset * width)
    return data.view(dtype).reshape(len(chunk), -1)

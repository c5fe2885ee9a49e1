"""What every runtime offers: uint8 tiles in, finite float32 embeddings out."""

from abc import ABC, abstractmethod
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from slidelake.encoders.spec import Precision, Transform
from slidelake.pixels import Pixels, resize

Embeddings = NDArray[np.float32]
Device = Literal["cpu", "cuda"]

MAX_CALL_BYTES = 64 << 20


def most_tiles(side: int) -> int:
    """How many tiles of `side` px to give a runtime at once. It is a power of two, so a GPU's batches divide it."""
    return 1 << max(1, (MAX_CALL_BYTES // (3 * side * side)).bit_length() - 1)


class Runtime(ABC):
    """An encoder, loaded on a device. Its methods may be called from several threads at once."""

    name: str
    precisions: tuple[Precision, ...]
    """What this device computes well, fastest first. The last is always float32."""

    def __init__(self, transform: Transform) -> None:
        self.transform = transform

    def encode(self, tiles: Pixels, precision: Precision, *, exact: bool = False) -> Embeddings:
        """[N, T, T, 3] tiles to [N, D]. Tiles that overflow in `precision` are redone in float32."""
        embeddings = self._encode(tiles, precision, exact)
        overflowed = ~np.isfinite(embeddings).all(axis=1)
        if overflowed.any() and precision != "float32":
            embeddings[overflowed] = self._encode(tiles[overflowed], "float32", exact)
        return embeddings

    @abstractmethod
    def encode_plain(self, tiles: Pixels) -> Embeddings:
        """The plain pipeline's result, which every faster path is held to: Pillow, then float32."""

    @abstractmethod
    def _encode(self, tiles: Pixels, precision: Precision, exact: bool) -> Embeddings: ...

    def _fit(self, tile: Pixels, exact: bool) -> Pixels:
        """One [T, T, 3] tile, resized and cropped to the model's input."""
        transform = self.transform
        resized = resize(tile, transform.resize, transform.interpolation, exact=exact)
        return resized[transform.window, transform.window]


def cosines(first: Embeddings, second: Embeddings) -> NDArray[np.float64]:
    """Row-by-row cosine similarity of two [N, D] arrays. A row that is not finite gives NaN."""
    a, b = first.astype(np.float64), second.astype(np.float64)
    with np.errstate(invalid="ignore"):
        similarity: NDArray[np.float64] = (a * b).sum(1) / np.sqrt((a * a).sum(1) * (b * b).sum(1))
    return similarity

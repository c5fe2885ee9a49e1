"""A bag in blocks of tiles, so that pooling reads it from memory once and needs no room for a copy.

The poolers are written in what NumPy and PyTorch share. The device `cpu` is NumPy's, and never imports PyTorch.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from slidelake.arrays import Floats

Array = Any
"""NumPy's or PyTorch's."""

_CACHED_VALUES = 1 << 17  # a block stays in a core's own cache from one operation to the next
_DEVICE_VALUES = 1 << 24


class Blocks:
    """The tiles of a bag, [N, D], less `origin`, [D].

    Distances and variances are differences of squares, which lose digits unless the origin is among the tiles.
    """

    def __init__(self, bag: Floats, origin: Floats, device: str) -> None:
        self.library: Any = np
        if device != "cpu":
            import torch

            self.library = torch
        self.origin = origin.astype(np.float32)
        self._bag, self._device = bag, device
        self._rows = max(16, (_CACHED_VALUES if device == "cpu" else _DEVICE_VALUES) // bag.shape[1])
        # Double precision costs a small bag nothing, and a GPU less than the copy to it. It also rules out TF32.
        self._dtype = np.float32 if device == "cpu" and len(bag) > self._rows else self.library.float64

    def __iter__(self) -> Iterator[Array]:
        """Each block, [B, D], is the caller's to overwrite, and lasts until the next."""
        origin = self.put(self.origin)
        room = self.library.empty(self._bag[: self._rows].shape, dtype=self._dtype, device=self._device)
        for start in range(0, len(self._bag), self._rows):
            tiles = self._bag[start : start + self._rows]
            if self.library is not np:
                tiles = self.library.tensor(np.ascontiguousarray(tiles), device=self._device)
            yield self.library.subtract(tiles, origin, out=room[: len(tiles)])

    def put(self, values: Any) -> Array:
        """`values`, where the blocks are and in their precision."""
        return self.library.asarray(values, dtype=self._dtype, device=self._device, copy=True)

    def zeros(self, *shape: int) -> Array:
        """Room for a sum over blocks, in double precision."""
        return self.library.zeros(shape, dtype=self.library.float64, device=self._device)

    def get(self, values: Array) -> Floats:
        return np.asarray(values if self.library is np else values.cpu())

    def squared_distances(self, points: Floats) -> Floats:
        """From each tile to each of `points`, [C, D], as [N, C]."""
        points = points.astype(np.float64) - self.origin
        doubled = self.put(2 * points.T)
        parts = [self.get((tiles * tiles).sum(axis=1, keepdims=True) - tiles @ doubled) for tiles in self]
        distances: Floats = np.maximum(np.concatenate(parts) + (points**2).sum(axis=1), 0)
        return distances

    def weighted_sums(self, weights: Floats) -> Floats:
        """[N, C] to [C, D], of the tiles as they were given."""
        sums, start = self.zeros(weights.shape[1], len(self.origin)), 0
        for tiles in self:
            sums += self.put(weights[start : start + len(tiles)]).T @ tiles
            start += len(tiles)
        return self.get(sums) + np.outer(weights.sum(axis=0), self.origin)

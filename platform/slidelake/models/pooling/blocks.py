"""A bag in blocks of tiles, so that pooling reads it from memory once and needs no room for a copy.

The poolers are written in what NumPy and PyTorch share. The device `cpu` is NumPy's, and never imports PyTorch.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from slidelake.arrays import Floats

Array = Any
"""NumPy's or PyTorch's."""

# A stack of blocks stays in a core's own cache, and with 16 prototypes OpenBLAS multiplies each without repacking.
_CACHED_VALUES = 60 << 10
# Several blocks go through each call, since threads that make many short calls queue for the interpreter.
_STACKED = 4
_SMALL_BAG_VALUES = 1 << 17
_CACHE_LINE = 64
_RECENT_TERMS = 8
_ORIGIN_TILES = 32
_DEVICE_VALUES = 1 << 24


class Blocks:
    """The tiles of a bag, [N, D], less `origin`, [D], which is the mean of a few of them.

    Distances and variances are differences of squares, which lose digits unless the origin is among the tiles.
    """

    def __init__(self, bag: Floats, device: str) -> None:
        self.library: Any = np
        if device != "cpu":
            import torch

            self.library = torch
        self.origin = bag[:: math.ceil(len(bag) / _ORIGIN_TILES)].mean(axis=0, dtype=np.float64).astype(np.float32)
        self._bag, self._device = bag, device
        self._rows = max(16, (_CACHED_VALUES if device == "cpu" else _DEVICE_VALUES) // bag.shape[1])
        # Double precision costs a small bag nothing, and a GPU less than the copy to it. It also rules out TF32.
        self._dtype = np.float32 if device == "cpu" and bag.size > _SMALL_BAG_VALUES else self.library.float64

    def __iter__(self) -> Iterator[Array]:
        """Each stack of G blocks, [G, B, D], is the caller's to overwrite, and lasts until the next."""
        origin, most = self.put(self.origin), self._rows * (_STACKED if self.library is np else 1)
        room = self._empty(self._bag[:most].shape)
        for start in range(0, len(self._bag), most):
            tiles = self._bag[start : start + most]
            if self.library is not np:
                tiles = self.library.tensor(np.ascontiguousarray(tiles), device=self._device)
            shifted = self.library.subtract(tiles, origin, out=room[: len(tiles)])
            yield shifted.reshape(-1, self._rows if len(tiles) == most else len(tiles), tiles.shape[1])

    def put(self, values: Floats) -> Array:
        """`values`, where the blocks are and in their precision."""
        room = self._empty(values.shape)
        room[:] = values if self.library is np else self.library.tensor(np.ascontiguousarray(values))
        return room

    def get(self, values: Array) -> Floats:
        return np.asarray(values if self.library is np else values.cpu())

    def squared_distances(self, points: Floats) -> Floats:
        """From each tile to each of `points`, [C, D], as [N, C]."""
        points = points.astype(np.float64) - self.origin
        doubled = self.put(2 * points).T
        stacks = (self.get((tiles * tiles).sum(axis=2, keepdims=True) - tiles @ doubled) for tiles in self)
        parts = [part for stack in stacks for part in stack]
        distances: Floats = np.maximum(np.concatenate(parts) + (points**2).sum(axis=1), 0)
        return distances

    def weighted_sums(self, weights: Floats) -> Floats:
        """[N, C] to [C, D], of the tiles as they were given."""
        sums, start = Total(self), 0
        for tiles in self:
            own = weights[start : (start := start + math.prod(tiles.shape[:2]))]
            sums.add(self.put(own.reshape(*tiles.shape[:2], -1)).mT @ tiles)
        return np.asarray(sums.get() + np.outer(weights.sum(axis=0), self.origin))

    def _empty(self, shape: tuple[int, ...]) -> Array:
        if self.library is not np:
            return self.library.empty(shape, dtype=self._dtype, device=self._device)
        # NumPy's own arrays can start inside a cache line, which halves the speed of its widest instructions.
        size = math.prod(shape) * np.dtype(self._dtype).itemsize
        raw = np.empty(size + _CACHE_LINE, np.uint8)
        return raw[-raw.ctypes.data % _CACHE_LINE :][:size].view(self._dtype).reshape(shape)


class Total:
    """A sum over blocks. A few terms are added in their own precision, which is quicker, and those sums in double."""

    def __init__(self, blocks: Blocks) -> None:
        self._blocks, self._terms = blocks, 0
        self._recent: Array = 0
        self._earlier: Any = np.float64(0)

    def add(self, terms: Array) -> None:
        """One for each block of a stack."""
        if self._terms == _RECENT_TERMS:
            self._earlier, self._recent, self._terms = self.get(), 0, 0
        self._recent += terms.sum(axis=0)
        self._terms += 1

    def get(self) -> Floats:
        return np.asarray(self._earlier + self._blocks.get(self._recent))

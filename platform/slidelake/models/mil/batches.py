"""From bags to padded, standardised batches of similar sizes."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from slidelake.arrays import Floats, Ints
from slidelake.models.inputs import Scaler
from slidelake.models.mil.trained import samples

_STEPS_SORTED_TOGETHER = 8
_CPU_TILES_AT_ONCE, _GPU_BYTES_AT_ONCE = 4096, 256 << 20
_SAMPLED_BAGS, _SAMPLED_TILES = 256, 128
_READERS = 4


class Bags(Protocol):
    @property
    def sizes(self) -> Ints: ...

    def __getitem__(self, case: int) -> Tensor:
        """[N, D]"""


class Batch(NamedTuple):
    rows: Tensor
    bags: Tensor
    mask: Tensor


def tile_statistics(bags: Bags, rows: Ints, seed: int) -> tuple[Floats, Floats]:
    """The mean and scale that standardise tiles, from a sample in which every bag weighs about the same."""
    random = np.random.default_rng(seed)
    chosen = random.permutation(rows)[:_SAMPLED_BAGS]
    tiles = [bags[row][samples(int(bags.sizes[row]), _SAMPLED_TILES, seed)[0]].numpy() for row in chosen]
    scaler = Scaler.fit(np.concatenate(tiles), each_feature=True)
    return scaler.mean, scaler.scale * np.float32(math.sqrt(len(scaler.mean)))


def steps_of(rows: Ints, sizes: Ints, batch: int, random: np.random.Generator) -> list[Ints]:
    """The cases of each step. A few steps' worth are sorted by size at a time, so a batch is both even and random."""
    count = math.ceil(len(rows) / batch)
    steps = np.array_split(random.permutation(rows), count)
    for start in range(0, count, _STEPS_SORTED_TOGETHER):
        some = steps[start : start + _STEPS_SORTED_TOGETHER]
        together = np.concatenate(some)
        steps[start : start + len(some)] = np.array_split(
            together[np.argsort(sizes[together], kind="stable")], len(some)
        )
    return [steps[at] for at in random.permutation(count)]


class Batcher:
    def __init__(self, bags: Bags, mean: Floats, scale: Floats, most_tiles: int | None, device: str) -> None:
        self._bags, self._most, self._device = bags, most_tiles, device
        self._scale, self._shift = torch.tensor(scale, device=device), torch.tensor(-mean * scale, device=device)
        self._sizes = np.minimum(bags.sizes, most_tiles or bags.sizes.max())
        self._at_once = _CPU_TILES_AT_ONCE if device == "cpu" else _GPU_BYTES_AT_ONCE // (4 * max(len(mean), 512))
        self._room = torch.empty(0)

    def parts(self, rows: Ints) -> list[Ints]:
        """`rows` by size, in as few batches as fit, none of them more than half padding."""
        parts: list[list[int]] = []
        for row in rows[np.argsort(-self._sizes[rows], kind="stable")]:
            longest = self._sizes[parts[-1][0]] if parts else 0
            padded = (len(parts[-1]) + 1) * longest if parts else math.inf
            if padded > self._at_once or longest > 2 * self._sizes[row] + 64:
                parts.append([])
            parts[-1].append(row)
        return list(map(np.array, parts))

    def batches(self, parts: Iterable[Ints], seed: int) -> Iterator[Batch]:
        """Each lasts until the next. `seed` chooses the tiles of bags over the cap."""
        if self._device == "cpu":  # a reader's thread would only take a core from the network
            yield from (self._finish(rows, self._gather(rows, seed)) for rows in parts)
            return
        ahead: deque[tuple[Ints, Future[Tensor]]] = deque()
        with ThreadPoolExecutor(_READERS) as pool:
            for rows in parts:
                ahead.append((rows, pool.submit(self._gather, rows, seed)))
                if len(ahead) > _READERS:
                    yield self._finish(ahead[0][0], ahead.popleft()[1].result())
            yield from (self._finish(rows, gathered.result()) for rows, gathered in ahead)

    def _gather(self, rows: Ints, seed: int) -> Tensor:
        """Standardised on the way for a CPU, and pinned for a GPU, which standardises it itself."""
        tiles: Sequence[Tensor] = [self._bags[row][samples(self._bags.sizes[row], self._most, seed)[0]] for row in rows]
        shape, on_cpu = (len(rows), len(tiles[0]), len(self._scale)), self._device == "cpu"
        if on_cpu and len(self._room) < math.prod(shape):  # fresh memory costs more than filling it
            self._room = torch.empty(math.prod(shape))
        padded = self._room[: math.prod(shape)].view(shape) if on_cpu else torch.empty(shape, pin_memory=True)
        for place, own in zip(padded, tiles, strict=True):
            if on_cpu:
                torch.addcmul(self._shift, own, self._scale, out=place[: len(own)])
            else:
                place[: len(own)] = own
            place[len(own) :] = 0
        return padded

    def _finish(self, rows: Ints, padded: Tensor) -> Batch:
        mask = np.arange(padded.shape[1]) < self._sizes[rows, None]
        batch = Batch(*(torch.as_tensor(part).to(self._device, non_blocking=True) for part in (rows, padded, mask)))
        return (
            batch if padded is batch.bags else batch._replace(bags=torch.addcmul(self._shift, batch.bags, self._scale))
        )

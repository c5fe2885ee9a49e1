"""Bags decoded once on each node, and then read through the page cache. So a cohort need not fit in memory.

The cache lasts as long as a run uses it. A killed run's is found again when it resumes, or else cleared by the next.
"""

import fcntl
import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from slidelake.encoders.weights import cache_folder
from slidelake.errors import RefusedError
from slidelake.lake.bags import read_embeddings
from slidelake.lake.delta_log import DataFile

LIMIT_VARIABLE = "SLIDELAKE_BAG_CACHE_GB"

_MOST_MAPS = 16_384  # Linux gives a process 65,530
_IN_USE, _LIMIT = "in-use", "limit"


class CachedBags:
    """The files of a case are one bag. Cases are cached in their order until the limit, and the rest are read anew.

    Every epoch reads every bag, so evicting one for another would gain nothing.
    """

    def __init__(self, location: str, cases: Sequence[Sequence[DataFile]], dimension: int, folder: Path) -> None:
        self.sizes = np.array([sum(file.rows for file in files) for files in cases])
        self._location, self._cases, self._dimension, self._folder = location, cases, dimension, folder
        self._admitted = 4 * dimension * self.sizes.cumsum() <= int((folder / _LIMIT).read_text())
        self._mapped = lru_cache(_MOST_MAPS)(self._map)

    def __getitem__(self, case: int) -> Tensor:
        if not self._admitted[case]:
            return torch.from_numpy(self._decode(case))
        try:
            return self._mapped(case)
        except FileNotFoundError:
            bag, draft = self._decode(case), self._folder / uuid.uuid4().hex
            try:
                draft.write_bytes(bag.data)
                draft.rename(self._folder / str(case))
            except OSError:  # something else has filled the disk
                draft.unlink(missing_ok=True)
                self._admitted[case] = False
            return torch.from_numpy(bag)

    def _map(self, case: int) -> Tensor:
        """PyTorch's map, unlike Python's, keeps no file open."""
        path, values = self._folder / str(case), int(self.sizes[case]) * self._dimension
        if path.stat().st_size != 4 * values:
            raise FileNotFoundError
        return torch.from_file(str(path), shared=False, size=values, dtype=torch.float32).view(-1, self._dimension)

    def _decode(self, case: int) -> np.ndarray:
        parts = [read_embeddings(self._location, file) for file in self._cases[case]]
        return np.concatenate(parts) if len(parts) > 1 else np.require(parts[0], requirements=["C", "W"])


@contextmanager
def cached_bags(location: str, cases: Sequence[Sequence[DataFile]], dimension: int, key: str) -> Iterator[CachedBags]:
    """The processes of a node that give one `key` share a cache, and the last to leave deletes it."""
    root = cache_folder() / "bags"
    # The boot's id keeps out files that a power cut left unwritten, and other nodes that share this home folder.
    folder = root / f"{_boot()}-{key}"
    try:
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        with FileLock(root / "lock"):
            folder.mkdir(exist_ok=True)
            holder = (folder / _IN_USE).open("a+")
            fcntl.flock(holder, fcntl.LOCK_SH)
            _clear_unused(root)
            if not (folder / _LIMIT).exists():
                (folder / _LIMIT).write_text(str(_limit(folder)))
    except OSError as error:
        raise RefusedError(
            f"Cannot keep bags in {root}: {error.strerror}. Set XDG_CACHE_HOME to a local disk."
        ) from error
    try:
        yield CachedBags(location, cases, dimension, folder)
    finally:
        with FileLock(root / "lock"):
            holder.close()
            _clear_unused(root)


def _clear_unused(root: Path) -> None:
    for marker in root.glob(f"*/{_IN_USE}"):
        with suppress(OSError), marker.open("a+") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(marker.parent)


def _limit(folder: Path) -> int:
    try:
        given = os.environ.get(LIMIT_VARIABLE)
        return int(float(given) * 1e9) if given else shutil.disk_usage(folder).free // 2
    except (ValueError, OverflowError):
        raise RefusedError(f"{LIMIT_VARIABLE} must be a number of gigabytes.") from None


def _boot() -> str:
    import psutil

    return f"{psutil.boot_time():.0f}"

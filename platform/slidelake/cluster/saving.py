"""Committing results in waves as they finish, so that a crash loses only the last few seconds."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from deltalake.exceptions import DeltaError

from slidelake.errors import StoppedError

Item = TypeVar("Item")

_WAVE_SECONDS = 2.0
_WAVE_BYTES = 32 << 20
_COMMITTING_SHARE = 0.1


@contextmanager
def in_waves(commit: Callable[[list[Item]], None], location: str) -> Iterator[Callable[[Item, int], None]]:
    """Gives the function that takes each result and its bytes. Leaving, even by an error, saves the rest."""
    wave: list[Item] = []
    held, due = 0, time.monotonic() + _WAVE_SECONDS

    def flush() -> None:
        items, wave[:] = list(wave), []
        try:
            commit(items)
        except (OSError, DeltaError) as error:
            raise StoppedError(f"Cannot commit to {location}: {error}") from error

    def save(item: Item, size: int) -> None:
        nonlocal held, due
        wave.append(item)
        held += size
        if (began := time.monotonic()) > due or held >= _WAVE_BYTES:
            flush()
            # A commit takes longer as the table grows, and the workers wait for it.
            held, due = 0, began + max(_WAVE_SECONDS, (time.monotonic() - began) / _COMMITTING_SHARE)

    try:
        yield save
    finally:
        if wave:
            flush()

"""Saving slides as they finish: workers write the Parquet, and one thread of the driver commits it."""

import threading
import time
from collections.abc import Callable, Collection
from typing import Self

import ray
from deltalake.exceptions import DeltaError

from slidelake.cluster.tasks import RETRIES, result_of
from slidelake.errors import StoppedError
from slidelake.lake.bags import Outcome, Written, write_outcome
from slidelake.lake.feature_set import FeatureSet
from slidelake.lake.records import SlideRecord

_WAVE_SECONDS = 1.0
_MAX_WAITING_BYTES = 256 << 20


class Committer:
    """Slides that finish within a second of each other share a commit. Leaving the block saves the last."""

    def __init__(
        self, features: FeatureSet, stale: Collection[str], writers: int, on_saved: Callable[[SlideRecord], None]
    ) -> None:
        self.seconds = 0.0
        self._features, self._stale, self._writers, self._on_saved = features, stale, writers, on_saved
        self._waiting: list[Outcome] = []
        self._waiting_bytes = 0
        self._changed = threading.Condition()
        self._closing = False
        self._error: BaseException | None = None
        self._thread = threading.Thread(target=self._run, name="commit", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        with self._changed:
            self._closing = True
            self._changed.notify_all()
        self._thread.join()
        if not kind:
            self.check()

    def save(self, outcome: Outcome) -> None:
        """Queue a slide. Waits if the lake is slower than the encoders, so that memory stays flat."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting_bytes < _MAX_WAITING_BYTES or self._error)
            self.check()
            self._waiting.append(outcome)
            self._waiting_bytes += outcome.bag.embeddings.nbytes if outcome.bag else 0
            self._changed.notify_all()

    def check(self) -> None:
        """Raise what stopped the commits, if anything has."""
        if isinstance(self._error, OSError | DeltaError):
            raise StoppedError(f"Cannot write to {self._features.tiles.location}: {self._error}") from self._error
        if self._error:
            raise self._error

    def _run(self) -> None:
        try:
            while wave := self._next_wave():
                self._commit(wave)
        except BaseException as error:
            with self._changed:
                self._error = error
                self._changed.notify_all()

    def _next_wave(self) -> list[Outcome]:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or self._closing)
            self._changed.wait_for(lambda: self._closing or self._waiting_bytes >= _MAX_WAITING_BYTES, _WAVE_SECONDS)
            wave, self._waiting, self._waiting_bytes = self._waiting, [], 0
            self._changed.notify_all()
        return wave

    def _commit(self, wave: list[Outcome]) -> None:
        started = time.perf_counter()
        task = ray.remote(_write).options(num_cpus=0, max_retries=RETRIES)
        places = (self._features.tiles.location, self._features.slides_location)
        shares = [wave[first :: self._writers] for first in range(min(self._writers, len(wave)))]
        written = [slide for share in result_of([task.remote(*places, share) for share in shares]) for slide in share]
        self._features.commit(written, self._stale)
        self.seconds += time.perf_counter() - started
        for slide in written:
            self._on_saved(slide.record)


def _write(tiles_location: str, slides_location: str, outcomes: list[Outcome]) -> list[Written]:
    return [write_outcome(tiles_location, slides_location, outcome) for outcome in outcomes]

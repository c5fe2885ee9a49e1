"""An extraction's progress on standard error, and the account of where its time went."""

import math
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from slidelake.reports.terminal import duration

_LOG_SECONDS = 10


class Progress:
    """A live line on a terminal or in a notebook; in a log, a plain line every ten seconds."""

    def __init__(self, slides: int, slide_bytes: int, note: str = "") -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._note = note
        self._saves: Counter[Hashable] = Counter()
        self._failed: set[Hashable] = set()
        self._finished = 0
        self._saving = threading.Lock()  # each set commits in a thread of its own
        self._slides, self._slide_bytes = slides, slide_bytes
        self._phase = "starting"
        self._planned_slides = self._planned_bytes = self._planned_tiles = self._tiles = 0
        self._began, self._latest = math.inf, -math.inf

    @contextmanager
    def shown(self) -> Iterator[None]:
        console = Console(stderr=True)
        if console.is_terminal or console.is_jupyter:
            with Live(
                console=console, get_renderable=self._bar, refresh_per_second=2, transient=True, redirect_stdout=False
            ):
                yield
            return
        finished = threading.Event()

        def log() -> None:
            while not finished.wait(_LOG_SECONDS):
                console.print(Text(self.line()), soft_wrap=True)

        thread = threading.Thread(target=log, daemon=True)
        thread.start()
        try:
            yield
        finally:
            finished.set()
            thread.join()
            if self._tiles:
                self._phase = "extracting"
                console.print(Text(self.line()), soft_wrap=True)

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        self._phase, started = name, time.perf_counter()
        try:
            yield
        finally:
            self.seconds[name] += time.perf_counter() - started

    def planned(self, slide_bytes: int, tiles: int) -> None:
        self._planned_slides += 1
        self._planned_bytes += slide_bytes
        self._planned_tiles += tiles

    def encoded(self, tiles: int, at: float, read_seconds: float, encode_seconds: float) -> None:
        """`at` is by the encoder's clock. Parcels reach the driver in bursts, which would flatter the rate."""
        self._tiles += tiles
        self._began, self._latest = min(self._began, at - encode_seconds), max(self._latest, at)
        self.seconds["reading"] += read_seconds
        self.seconds["encoding"] += encode_seconds

    def saved(self, slide: Hashable, sets: int, *, failed: bool) -> None:
        """One of the `sets` that need `slide` has saved it. It is finished when all have, and failed if any says so."""
        with self._saving:
            self._saves[slide] += 1
            self._finished += self._saves[slide] == sets
            if failed:
                self._failed.add(slide)

    @property
    def tiles_per_second(self) -> float | None:
        """The steady rate, from the start of encoding to the latest parcel. A run of under a second has none."""
        seconds = self._latest - self._began
        return self._tiles / seconds if seconds >= 1 else None

    def line(self) -> str:
        return f"{self._state()} ({self._note})" if self._note else self._state()

    def _state(self) -> str:
        if self._phase == "planning":
            return f"planning: {self._planned_slides:,}/{self._slides:,} slides, {self._planned_tiles:,} tiles"
        if self._phase != "extracting":
            return {"starting": "starting Ray", "checking": "preparing the encoder and checking the fast path"}[
                self._phase
            ]
        total = self._expected_tiles()
        parts = [f"{self._finished:,}/{self._slides:,} slides", f"{self._tiles:,}/{total:,} tiles"]
        if self._failed:
            parts.insert(1, f"{len(self._failed):,} failed")
        if rate := self.tiles_per_second:
            parts += [f"{rate:,.1f} tiles/s", f"{duration(max(0, total - self._tiles) / rate)} left"]
        return f"extracting: {', '.join(parts)}"

    def _expected_tiles(self) -> int:
        """Slides that are not planned yet are judged by their size."""
        return round(self._planned_tiles * self._slide_bytes / self._planned_bytes) if self._planned_bytes else 0

    def _bar(self) -> Table:
        total = self._expected_tiles() if self._phase == "extracting" else None
        row = Table.grid(padding=(0, 1))
        row.add_row(ProgressBar(total=total, completed=self._tiles, width=16), Text(self.line()))
        return row

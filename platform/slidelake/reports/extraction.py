"""What `extract` returns. Each prints as its summary, and its fields are the `--json` value."""

from dataclasses import dataclass, field, replace

from slidelake.reports.outcome import Outcome
from slidelake.reports.terminal import count, duration, failure_lines, printable, size

_DRY_RUN = "This was a dry run: nothing was written."


@dataclass(frozen=True, kw_only=True)
class Summary(Outcome):
    lake: str
    unreadable_tiles: int = 0
    inky: int = 0
    """Slides of which much was left out as ink."""
    tiles_per_second: float | None = None
    runtime: str | None = None
    seconds: dict[str, float] = field(default_factory=dict)
    """Wall time for total, starting, planning, checking and extracting. Reading, encoding and writing
    overlap within extracting, and are summed over workers. With several sets, total is the command's,
    writing is this set's, and the rest are those of the pass that it shared."""
    passed_over: dict[str, int] = field(default_factory=dict)
    """How many files of each extension were not taken for slides."""

    def __str__(self) -> str:
        lines = [self._headline("in the set")]
        if self.tiles:
            rate = f" at {self.tiles_per_second:,.1f} tiles/s" if self.tiles_per_second else ""
            lines.append(
                f"{count(self.tiles, 'tile')}{rate} ({self.runtime}) to {printable(self.lake)}/tiles/{self.name}"
            )
        if self.unreadable_tiles:
            lines.append(
                f"{count(self.unreadable_tiles, 'damaged tile')} left out: see n_unreadable in slides.{self.name}"
            )
        if self.inky:
            lines.append(
                f"Much was left out as ink in {count(self.inky, 'slide')}: see `slidelake status {self.name} "
                "--html qc.html`. If it is a special stain, use --keep-ink."
            )
        lines += _passed_over(self.passed_over)
        if "planning" in self.seconds:
            phases = self._spent("starting", "planning", "checking", "extracting")
            lines.append(f"Time: {duration(self.seconds['total'])} ({phases})")
            lines.append(f"Work, side by side: {self._spent('reading', 'encoding', 'writing')}")
        return "\n".join([*lines, *self._failure_lines()])

    def _spent(self, *phases: str) -> str:
        return ", ".join(f"{phase} {duration(self.seconds.get(phase, 0))}" for phase in phases)


@dataclass(frozen=True)
class Summaries:
    """Of several encoders, in the order given."""

    sets: list[Summary]

    @property
    def exit_code(self) -> int:
        return max(summary.exit_code for summary in self.sets)

    def __str__(self) -> str:
        summaries = [str(replace(summary, passed_over={})) for summary in self.sets]
        return "\n\n".join([*summaries, *_passed_over(self.sets[0].passed_over)])


@dataclass(frozen=True)
class Estimate:
    name: str
    slides: int
    skipped: int
    sampled: int = 0
    failures: dict[str, str] = field(default_factory=dict)
    """Among the sampled slides."""
    tiles: int = 0
    hours: float = 0
    """With several sets, this one's share of its pass."""
    disk_bytes: int = 0
    runtime: str | None = None
    passed_over: dict[str, int] = field(default_factory=dict)

    def __str__(self) -> str:
        return "\n".join([*self.lines(), *_passed_over(self.passed_over), _DRY_RUN])

    def lines(self) -> list[str]:
        lines = [f"{self.name}: {count(self.slides, 'slide')} to extract, {self.skipped:,} already in the set"]
        if self.tiles:
            lines.append(
                f"From {count(self.sampled, 'planned slide')}: about {count(self.tiles, 'tile')}, "
                f"{duration(3600 * self.hours)} ({self.runtime}) and {size(self.disk_bytes)}"
            )
        if self.failures:
            lines += ["Would fail:", *failure_lines(self.failures)]
        return lines


@dataclass(frozen=True)
class Estimates:
    """Of several encoders, in the order given, with their totals."""

    sets: list[Estimate]
    hours: float
    disk_bytes: int

    def __str__(self) -> str:
        lines = [line for estimate in self.sets for line in estimate.lines()]
        if self.hours:
            lines.append(f"In all: about {duration(3600 * self.hours)} and {size(self.disk_bytes)}")
        return "\n".join([*lines, *_passed_over(self.sets[0].passed_over), _DRY_RUN])


def _passed_over(counts: dict[str, int]) -> list[str]:
    kinds = [f"{number:,} {printable(kind)}" for kind, number in counts.items()]
    return [f"Not taken for slides: {', '.join(kinds[:8])}{', ...' * (len(kinds) > 8)}"] if kinds else []

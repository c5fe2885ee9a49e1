"""How the slides of one set fared, which `extract`, `ingest` and `export` report alike."""

from dataclasses import dataclass, field

from slidelake.reports.terminal import count, failure_lines


@dataclass(frozen=True, kw_only=True)
class Outcome:
    name: str
    done: int = 0
    empty: int = 0
    failed: int = 0
    skipped: int = 0
    """Slides that were there already."""
    tiles: int = 0
    failures: dict[str, str] = field(default_factory=dict)

    @property
    def exit_code(self) -> int:
        return int(self.failed > 0)

    def _headline(self, where: str) -> str:
        already = f", {self.skipped:,} already {where}" if self.skipped else ""
        return f"{self.name}: {count(self.done, 'slide')} done, {self.empty:,} empty, {self.failed:,} failed{already}"

    def _failure_lines(self) -> list[str]:
        return ["Failed:", *failure_lines(self.failures)] if self.failures else []

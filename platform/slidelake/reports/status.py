"""What `status` returns."""

import json
from dataclasses import astuple, dataclass
from typing import Any

from slidelake.reports.cohort import CohortStatus
from slidelake.reports.terminal import count, failure_lines, printable, size, table


@dataclass(frozen=True)
class SetStatus:
    name: str
    table: str
    """The table that holds its vectors, as SQL names it."""
    done: int
    empty: int
    failed: int
    tiles: int
    disk_bytes: int
    recipe: dict[str, Any]
    failures: dict[str, str]
    page: str | None = None

    def headline(self) -> str:
        slides = f"{count(self.done, 'slide')} done, {self.empty:,} empty, {self.failed:,} failed"
        rows = count(self.tiles, "tile") if self.table.startswith("tiles.") else count(self.done, "slide vector")
        return f"{slides}; {rows} in {size(self.disk_bytes)}"

    def __str__(self) -> str:
        lines = [f"{self.name}: {self.headline()}", "Recipe:"]
        lines += [f"  {key}: {json.dumps(value)}" for key, value in self.recipe.items()]
        if self.failures:
            lines += ["Failed:", *failure_lines(self.failures)]
        if self.page:
            lines.append(f"Wrote {printable(self.page)}")
        return "\n".join(lines)


@dataclass(frozen=True)
class LakeStatus:
    lake: str
    sets: list[SetStatus]
    cohorts: list[CohortStatus]

    def __str__(self) -> str:
        rows = (
            (
                s.name,
                s.recipe["encoder"],
                s.recipe["mpp"],
                s.recipe["tile"],
                s.done,
                s.empty,
                s.failed,
                s.tiles,
                size(s.disk_bytes),
                s.table,
            )
            for s in self.sets
        )
        header = ("set", "encoder", "mpp", "tile", "done", "empty", "failed", "tiles", "disk", "table")
        parts = [f"Lake {printable(self.lake)}", table(header, rows) if self.sets else "It has no feature sets."]
        if self.cohorts:
            parts += ["", table(("cohort", "rows", "slides", "patients"), map(astuple, self.cohorts))]
        return "\n".join(parts)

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
        lines = [f"{self.name}: {self.headline()}", *_recipe_lines(self.recipe)]
        if self.failures:
            lines += ["Failed:", *failure_lines(self.failures)]
        if self.page:
            lines.append(f"Wrote {printable(self.page)}")
        return "\n".join(lines)


@dataclass(frozen=True)
class EmbeddingStatus:
    """A table that `embed` made."""

    name: str
    rows: int
    disk_bytes: int
    features: str | None
    pool: str | None
    images: str | None
    recipe: dict[str, Any]

    def __str__(self) -> str:
        source = f"{self.features} by {self.pool}" if self.features else self.images
        headline = f"embeddings.{self.name}: {count(self.rows, 'vector')} in {size(self.disk_bytes)}, from {source}"
        return "\n".join([printable(headline), *_recipe_lines(self.recipe)])


@dataclass(frozen=True)
class LakeStatus:
    lake: str
    sets: list[SetStatus]
    cohorts: list[CohortStatus]
    embeddings: list[EmbeddingStatus]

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
        if self.embeddings:
            made = (
                (e.name, e.features or e.images, e.recipe["encoder"], e.pool, e.rows, size(e.disk_bytes))
                for e in self.embeddings
            )
            parts += ["", table(("embeddings", "from", "encoder", "pool", "rows", "disk"), made)]
        if self.cohorts:
            parts += ["", table(("cohort", "rows", "slides", "patients"), map(astuple, self.cohorts))]
        return "\n".join(parts)


def _recipe_lines(recipe: dict[str, Any]) -> list[str]:
    return ["Recipe:", *(f"  {key}: {json.dumps(value)}" for key, value in recipe.items())]

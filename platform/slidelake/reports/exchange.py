"""What `ingest` and `export` return. Each prints as its summary, and its fields are the `--json` value."""

from dataclasses import dataclass, field
from typing import Any

from slidelake.reports.outcome import Outcome
from slidelake.reports.terminal import count, duration, printable, size


@dataclass(frozen=True, kw_only=True)
class _Exchange(Outcome):
    seconds: dict[str, float]
    notes: dict[str, int] = field(default_factory=dict)
    """What the user should know, and of how many slides."""

    def _text(self, *details: str) -> str:
        lines = [f"{self._headline('there')}, in {duration(self.seconds['total'])}", *filter(None, details)]
        lines += [f"{count(slides, 'slide')}: {note}." for note, slides in self.notes.items()]
        return "\n".join([*map(printable, lines), *self._failure_lines()])


@dataclass(frozen=True, kw_only=True)
class Ingested(_Exchange):
    lake: str
    table: str | None = None
    """As SQL names it. None if no file could be read, so that no set was made."""
    recipe: dict[str, Any] | None = None
    passed_over: dict[str, int] = field(default_factory=dict)
    """How many files of each extension were not taken for features."""

    def __str__(self) -> str:
        kinds = ", ".join(f"{number:,} {kind}" for kind, number in list(self.passed_over.items())[:8])
        others = kinds and f"Not taken for features: {kinds}"
        if not self.recipe:
            return self._text("No file holds features that can be read, so no set was made.", others)
        rows = count(self.tiles, "tile") if self.recipe["level"] == "tile" else count(self.done, "slide vector")
        stated = ", ".join(f"{key} {_stated(self.recipe[key])}" for key in ("encoder", "mpp", "tile", "dimension"))
        return self._text(f"{rows} to {self.table} in {self.lake}" if self.done else "", f"Recipe: {stated}", others)


def _stated(value: object) -> str:
    return "not stated" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)


@dataclass(frozen=True, kw_only=True)
class Export(_Exchange):
    folder: str
    format: str
    disk_bytes: int = 0

    def __str__(self) -> str:
        layout = f"{self.format.upper()}'s layout"
        return self._text(f"{size(self.disk_bytes)} to {self.folder}, in {layout}" if self.disk_bytes else "")

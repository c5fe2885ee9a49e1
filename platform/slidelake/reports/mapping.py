"""What `map` returns. It prints as its summary, and its fields are the `--json` value."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from slidelake.reports.terminal import count, duration, failure_lines, printable

_SHOWN = 20


@dataclass(frozen=True)
class SlideMap:
    slide_id: str
    shows: str
    tiles: int
    source: str | None
    """The slide's file. None if the map is on a blank ground."""
    answers: dict[str, dict[str, Any]]
    """For each outcome, the columns of a served prediction."""
    png: str
    page: str
    geojson: str
    notes: list[str]


@dataclass(frozen=True)
class PrototypeFiles:
    page: str
    names_file: str
    names: list[str | None]
    slides: int
    """Those that were searched for the nearest tiles."""
    reused: bool
    """Whether those tiles are an earlier run's."""
    notes: list[str]


@dataclass(frozen=True)
class Mapped:
    model: str
    version: int
    features: str
    folder: str
    maps: list[SlideMap]
    prototypes: PrototypeFiles | None
    failures: dict[str, str]
    seconds: dict[str, float]

    @property
    def exit_code(self) -> int:
        return int(bool(self.failures))

    def __str__(self) -> str:
        made = f"{count(len(self.maps), 'map')} in {self.folder}, in {duration(self.seconds['total'])}"
        lines = [f"{self.model}, version {self.version}: {made}"]
        for each in self.maps[:_SHOWN]:
            lines.append(f"  {each.slide_id}: {'; '.join([count(each.tiles, 'tile'), *in_words(each.answers)[:3]])}")
            lines.append(f"    {each.page}, with .png and .geojson")
        lines += [f"  ... and {len(self.maps) - _SHOWN:,} more"] * (len(self.maps) > _SHOWN)
        notes = Counter(note for each in self.maps for note in each.notes).most_common(_SHOWN)
        lines += [f"{count(slides, 'slide')}: " * (len(self.maps) > 1) + note for note, slides in notes]
        if files := self.prototypes:
            lines.append(f"Each prototype's nearest tiles in {count(files.slides, 'slide')}: {files.page}")
            named = f"{sum(map(bool, files.names)):,} of {len(files.names):,} are named"
            lines += [f"{named}. To name them, edit {files.names_file} and give it with --names.", *files.notes]
        return printable("\n".join(lines + (["Failed:", *failure_lines(self.failures)] if self.failures else [])))


def in_words(answers: Mapping[str, Mapping[str, Any]]) -> list[str]:
    return [
        f"{outcome}: {own['prediction']}, with probability {own['probability_' + own['prediction']]:.2f}"
        if "prediction" in own
        else f"{own['risk_group']} risk by this slide; survival at {outcome} {own['horizon']:g}: {own['survival']:.2f}"
        for outcome, own in answers.items()
    ]

"""What `pretrain` and `embed` return. Each prints as its summary, and its fields are the `--json` value."""

from dataclasses import dataclass, field
from typing import Any

from slidelake.reports.terminal import count, duration, failure_lines, printable

_SHOWN = 3


@dataclass(frozen=True, kw_only=True)
class Pretrained:
    name: str
    version: int
    uri: str
    kind: str
    features: str
    settings: dict[str, Any]
    length: int
    """Of a slide's vector."""
    slides: int
    patients: int
    """Those that are known."""
    slides_without_patient: int
    tiles: int
    """In the sample."""
    prototypes_from: str | None
    shares: list[float]
    """Of the sample's tiles, those nearest to each prototype."""
    judged: int
    """The slides with enough tiles in the sample to tell whether they collapse."""
    collapsed: list[str]
    seconds: dict[str, float]

    def __str__(self) -> str:
        sample = f"{count(self.tiles, 'tile')} of {self.features}"
        source = f"{self.prototypes_from}, tried on {sample}" if self.prototypes_from else sample
        lines = [
            f"{self.name}: version {self.version} registered as {self.uri}, in {duration(self.seconds['total'])}",
            f"{self.kind} with {count(len(self.shares), 'prototype')} from {source}; {self.length:,} values a slide",
            f"The prototypes are nearest to between {min(self.shares):.1%} and {max(self.shares):.1%} of those tiles.",
        ]
        if self.slides:
            lines.append(
                f"It has seen {count(self.slides, 'slide')} and {count(self.patients, 'known patient')}, "
                "and `train` does not score them with it."
            )
        else:
            lines.append("The file does not say whose tiles it was fitted on. --cohort names them, against leakage.")
        if self.slides_without_patient:
            lines.append(
                f"No patient is known for {count(self.slides_without_patient, 'slide')}, so other slides of the same "
                "people can still be scored. Give a --cohort that has case_id."
            )
        if self.collapsed:
            lines.append(_collapse(self.collapsed, self.judged))
        return printable("\n".join(lines))


@dataclass(frozen=True, kw_only=True)
class Embedded:
    name: str
    lake: str
    table: str
    """As SQL names it."""
    origin: str
    unit: str
    """`slide` or `image`."""
    pool: str | None
    done: int
    failed: int
    skipped: int
    """Rows that were there already."""
    dropped: int
    """Rows whose slide has left the set, or whose image the folder."""
    length: int | None
    """Of a vector, if any was made."""
    failures: dict[str, str]
    collapsed: list[str]
    """Of the slides that were done, those that PANTHER put on one prototype."""
    seconds: dict[str, float]
    passed_over: dict[str, int] = field(default_factory=dict)
    """How many files of each extension were not taken for images."""

    @property
    def exit_code(self) -> int:
        return int(self.failed > 0)

    def __str__(self) -> str:
        counts = [f"{count(self.done, self.unit)} done", f"{self.failed:,} failed"]
        counts += [f"{self.skipped:,} already there"] * bool(self.skipped)
        counts += [f"{self.dropped:,} gone and dropped"] * bool(self.dropped)
        length = f", {self.length:,} values each" if self.length else ""
        lines = [
            f"{self.name}: {', '.join(counts)}, in {duration(self.seconds['total'])}",
            f"{self.table} in {self.lake} holds {self.origin}{length}",
        ]
        if self.passed_over:
            kinds = (f"{number:,} {kind}" for kind, number in list(self.passed_over.items())[:8])
            lines.append(f"Not taken for images: {', '.join(kinds)}")
        if self.collapsed:
            lines.append(_collapse(self.collapsed, self.done))
        failures = ["Failed:", *failure_lines(self.failures)] if self.failures else []
        return "\n".join([*map(printable, lines), *failures])


def _collapse(slide_ids: list[str], among: int) -> str:
    return (
        f"{len(slide_ids):,} of {count(among, 'slide')} collapsed onto one prototype, and PANTHER says little more of "
        f"those than their mean: {', '.join(slide_ids[:_SHOWN])}{', ...' * (len(slide_ids) > _SHOWN)}. A small or "
        "uniform slide does that. If large, varied ones do, the prototypes are from other tissue, or too few."
    )

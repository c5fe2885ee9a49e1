"""Sharing the work between an extraction's feature sets: those of one scale make one pass over the slides.

Ray and the readers are imported only when a pass starts: a command with nothing to do never needs them.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Literal, TypeVar

from slidelake.cluster.resources import ResourcePlan, cluster_nodes, plan_resources
from slidelake.encoders.runtime import Device
from slidelake.encoders.weights import Encoder
from slidelake.errors import RefusedError
from slidelake.lake.feature_set import FeatureSet
from slidelake.lake.recipes import Recipe
from slidelake.lake.resume import Backlog
from slidelake.slides.settings import TileSettings
from slidelake.slides.source import Source

if TYPE_CHECKING:
    from slidelake.reports.progress import Progress
    from slidelake.slides.plan import SlidePlan
    from slidelake.slides.readers.base import ReaderName

Report = TypeVar("Report")


@dataclass(frozen=True)
class Target:
    """One encoder's feature set, and what it still needs."""

    name: str
    encoder: Encoder
    settings: TileSettings
    recipe: Recipe
    existing: FeatureSet | None
    backlog: Backlog

    @property
    def skipped(self) -> int:
        return len(self.backlog.finished)


@dataclass(frozen=True)
class Reading:
    """The options of `extract` that have the same names. They hold for every pass."""

    slide_mpp: float | None
    reader: "ReaderName | None"
    exact: bool


@dataclass(frozen=True)
class Pass:
    """Each slide of `wanted` is planned once and read once, for the sets that it names."""

    targets: Mapping[str, Target]
    wanted: Mapping[Source, tuple[str, ...]]
    settings: TileSettings
    reading: Reading
    resources: ResourcePlan
    progress: "Progress"

    def planner(self) -> Callable[[Source], "SlidePlan"]:
        """A function that is light to send to workers."""
        from slidelake.slides.plan import plan_slide

        return partial(
            plan_slide,
            settings=self.settings,
            slide_mpp=self.reading.slide_mpp,
            reader_name=self.reading.reader,
            band=self.resources.band,
        )


def name_sets(encoders: Sequence[str], name: str | None) -> list[str]:
    """The set of each of `encoders`, as the user spelt them. `name` is `--name`."""
    if name and len(encoders) == 1:
        return [name]
    owners: dict[str, str] = {}
    for encoder in encoders:
        own = (f"{name}_" if name else "") + re.sub("[^A-Za-z0-9]", "_", encoder.lower())
        if own in owners:
            raise RefusedError(
                f"The encoders {owners[own]} and {encoder} would both write to the set {own!r}. "
                "Extract one of them by itself, with another --name."
            )
        owners[own] = encoder
    return list(owners)


def in_passes(
    targets: Iterable[Target],
    reading: Reading,
    device: Device | Literal["auto"],
    work: Callable[[Pass], dict[str, Report]],
) -> dict[str, Report]:
    """Do `work` for each scale and device at which some set needs slides, on one Ray. None starts for nothing."""
    reports: dict[str, Report] = {}
    if not (targets := [target for target in targets if target.backlog.pending]):
        return reports
    from slidelake.cluster.session import ray_session
    from slidelake.reports.progress import Progress

    with ExitStack() as ray:
        start = Progress(0, 0)
        with start.shown(), start.phase("starting"):
            ray.enter_context(ray_session())
            import_module("slidelake.cluster.stream")  # slow, and so counted here
        passes: dict[tuple[TileSettings, ResourcePlan], dict[str, Target]] = {}
        for target in targets:
            resources = plan_resources(cluster_nodes(), "cpu" if target.encoder.is_graph else device)
            passes.setdefault((target.settings, resources), {})[target.name] = target
        for number, ((settings, resources), sharing) in enumerate(passes.items(), 1):
            wanted = _wanted_by(sharing.values())
            note = f"pass {number} of {len(passes)}" if len(passes) > 1 else ""
            progress = Progress(len(wanted), sum(source.size for source in wanted), note)
            progress.seconds["starting"] = start.seconds.pop("starting", 0)
            with progress.shown():
                reports |= work(Pass(sharing, wanted, settings, reading, resources, progress))
    return reports


def _wanted_by(targets: Iterable[Target]) -> dict[Source, tuple[str, ...]]:
    """Each slide that any of `targets` needs, with the names of those that do."""
    wanted: dict[Source, tuple[str, ...]] = {}
    for target in targets:
        for source in target.backlog.pending:
            wanted[source] = (*wanted.get(source, ()), target.name)
    return wanted

"""The driver's side of `extract`: plan, check, stream and commit, one wave of slides after another."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial

from slidelake.cluster.assembly import failure, without_tiles
from slidelake.cluster.checking import check_paths
from slidelake.cluster.committer import Committer
from slidelake.cluster.passes import Pass
from slidelake.cluster.tasks import map_slides
from slidelake.cluster.wave import Wave
from slidelake.errors import SlideError
from slidelake.lake.feature_set import FeatureSet
from slidelake.lake.lake import Lake
from slidelake.lake.records import SlideRecord
from slidelake.reports.contact_sheet import has_much_ink
from slidelake.reports.extraction import Summary
from slidelake.slides.plan import SlidePlan

# A wave ends at this many parcels for each encoder, or slides: hours on a CPU, a quarter of one on a GPU.
# That bounds the driver's memory, and makes the restart of the encoders between waves negligible.
_WAVE_PARCELS = 16_384
_WAVE_SLIDES = 2_048


def run_pass(job: Pass, lake: Lake) -> dict[str, Summary]:
    """Save in each set one outcome for each slide that it needs."""
    saved: dict[str, list[SlideRecord]] = {name: [] for name in job.targets}
    sharers = {(source.slide_id, source.location): len(sets) for source, sets in job.wanted.items()}

    def on_saved(name: str, record: SlideRecord) -> None:
        saved[name].append(record)
        slide = (record.slide_id, str(record.source))
        job.progress.saved(slide, sharers[slide], failed=record.status == "failed")

    committers: dict[str, Committer] = {}
    runtimes: dict[str, str] = {}
    with ExitStack() as committing:
        for name, target in job.targets.items():
            features = target.existing or FeatureSet.open_or_create(lake, name, target.recipe)
            committer = Committer(features, target.backlog.stale, job.resources.encoders, partial(on_saved, name))
            committers[name] = committing.enter_context(committer)
        for plans in _plan_waves(job, committers):
            with job.progress.phase("checking"):
                paths = check_paths(job, plans)
            runtimes |= {name: path.description for name, path in paths.items()}
            wave = Wave(job, paths, committers, plans)
            plans.clear()
            with job.progress.phase("extracting"):
                wave.run()
    return {name: _summary(job, lake, name, saved[name], runtimes.get(name), committers[name]) for name in job.targets}


def _plan_waves(job: Pass, committers: Mapping[str, Committer]) -> Iterator[list[SlidePlan]]:
    """The slides that have tiles. The others' outcomes are saved here."""
    planned = map_slides(job.planner(), job.wanted, job.resources)
    while True:
        wave: list[SlidePlan] = []
        parcels = 0.0
        with job.progress.phase("planning"):
            for source, plan in planned:
                job.progress.planned(source.size, 0 if isinstance(plan, SlideError) else len(plan.corners))
                if isinstance(plan, SlideError) or not len(plan.corners):
                    outcome = failure(source, plan) if isinstance(plan, SlideError) else without_tiles(plan)
                    for name in job.wanted[source]:
                        committers[name].save(outcome)
                else:
                    wave.append(plan)
                    parcels += len(plan.corners) / job.resources.parcel_tiles(plan.tiling.tile)
                if max(parcels / _WAVE_PARCELS, len(wave) / _WAVE_SLIDES) >= job.resources.encoders:
                    break
        if not wave:
            return
        yield wave


def _summary(
    job: Pass, lake: Lake, name: str, saved: Sequence[SlideRecord], runtime: str | None, committer: Committer
) -> Summary:
    statuses = Counter(record.status for record in saved)
    return Summary(
        name=name,
        lake=lake.location,
        done=statuses["done"],
        empty=statuses["empty"],
        failed=statuses["failed"],
        skipped=job.targets[name].skipped,
        tiles=sum(record.n_tiles for record in saved),
        unreadable_tiles=sum(record.n_unreadable for record in saved if record.status == "done"),
        inky=sum(has_much_ink(record.tissue_mm2, record.ink_mm2) for record in saved),
        tiles_per_second=job.progress.tiles_per_second,
        runtime=runtime,
        seconds={**job.progress.seconds, "writing": committer.seconds},
        failures={record.slide_id: record.error for record in saved if record.error},
    )

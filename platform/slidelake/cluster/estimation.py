"""`extract --dry-run`: planning a sample of the slides, timing the work, and scaling up."""

import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from math import ceil

from slidelake.cluster.checking import CheckedPath, check_paths
from slidelake.cluster.parcels import Piece, share
from slidelake.cluster.passes import Pass
from slidelake.cluster.tasks import map_slides
from slidelake.cluster.workers import read_parcel
from slidelake.reports.extraction import Estimate
from slidelake.slides.plan import SlidePlan
from slidelake.slides.source import Source

_SAMPLE_SLIDES = 64
_TIMED_SLIDES = 4


def estimate_pass(job: Pass) -> dict[str, Estimate]:
    """Tiles are scaled from the sample by file size, which follows the tissue's area closely."""
    scales = _sample(job.wanted)
    with job.progress.phase("planning"):
        results = list(map_slides(job.planner(), scales, job.resources))
    plans = [plan for _, plan in results if isinstance(plan, SlidePlan) and len(plan.corners)]
    estimates = {}
    for name, target in job.targets.items():
        own = [(source, result) for source, result in results if name in job.wanted[source]]
        failures = {source.slide_id: str(error) for source, error in own if not isinstance(error, SlidePlan)}
        tiles = round(sum(scales[source] * len(plan.corners) for source, plan in own if isinstance(plan, SlidePlan)))
        estimates[name] = Estimate(name, len(target.backlog.pending), target.skipped, len(own), failures, tiles)
    if not plans:
        return estimates

    with job.progress.phase("checking"):
        paths = check_paths(job, plans, timed=True)
        reading = _reading_seconds(job, plans, paths, scales)
    encoding = {name: estimates[name].tiles / (path.tiles_per_second or float("inf")) for name, path in paths.items()}
    hours = _seconds(job, reading, sum(encoding.values()), scales) / 3600
    for name, path in paths.items():
        # What the sets have in common is counted once, and divided as their encoding is.
        part = encoding[name] / sum(encoding.values()) if any(encoding.values()) else 1 / len(paths)
        disk_bytes = estimates[name].tiles * (4 * (path.dimension or 0) + 16)
        estimates[name] = replace(estimates[name], hours=part * hours, disk_bytes=disk_bytes, runtime=path.description)
    return estimates


def _sample(wanted: Mapping[Source, tuple[str, ...]]) -> dict[Source, float]:
    """Slides of all sizes, each with how many like it it stands for.

    Slides that different sets need are sampled apart, so that a small backlog is not lost in a large one.
    """
    backlogs: dict[tuple[str, ...], list[Source]] = defaultdict(list)
    for source, sets in wanted.items():
        backlogs[sets].append(source)
    scales: dict[Source, float] = {}
    for sources in backlogs.values():
        sample = sorted(sources, key=lambda source: source.size)[:: ceil(len(sources) / _SAMPLE_SLIDES)]
        scales |= dict.fromkeys(sample, _bytes(sources) / max(1, _bytes(sample)))
    return scales


def _reading_seconds(
    job: Pass, plans: Sequence[SlidePlan], paths: Mapping[str, CheckedPath], scales: Mapping[Source, float]
) -> float:
    """Of one core, for the whole pass."""
    reads = share(paths[name].piece(p, job.wanted[p.source]) for p in plans for name in job.wanted[p.source])
    size = job.resources.parcel_tiles(plans[0].tiling.tile)
    pieces = [replace(read, corners=read.corners[:size]) for read in reads[-_TIMED_SLIDES:]]
    timings = [s for _, s in map_slides(_seconds_per_tile, pieces, job.resources) if isinstance(s, float)]
    return sum(scales[read.source] * len(read.corners) for read in reads) * sum(timings) / max(1, len(timings))


def _seconds(job: Pass, reading: float, encoding: float, sample: Iterable[Source]) -> float:
    """The pass's wall time, from what one core would spend `reading` and one actor `encoding`."""
    resources, spent = job.resources, job.progress.seconds
    encoding /= resources.encoders
    # A CPU reads and encodes by turns; a GPU encodes while the cores read.
    on_gpu = resources.device == "cuda"
    seconds = max(encoding, reading / resources.readers) if on_gpu else encoding + reading / resources.planners
    return seconds + _bytes(job.wanted) / max(1, _bytes(sample)) * spent["planning"] + spent["checking"]


def _bytes(sources: Iterable[Source]) -> int:
    return sum(source.size for source in sources)


def _seconds_per_tile(piece: Piece) -> float:
    started = time.perf_counter()
    return 1 / len(read_parcel([piece])) * (time.perf_counter() - started)

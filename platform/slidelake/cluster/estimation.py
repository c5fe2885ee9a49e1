"""`extract --dry-run`: planning a sample of the slides, timing the work, and scaling up."""

import time
from collections.abc import Sequence
from math import ceil

from slidelake.cluster.checking import check_path
from slidelake.cluster.extraction import Extraction
from slidelake.cluster.parcels import Piece
from slidelake.cluster.tasks import map_slides
from slidelake.cluster.workers import read_parcel
from slidelake.reports.extraction import Estimate
from slidelake.slides.plan import SlidePlan
from slidelake.slides.source import Source

_SAMPLE_SLIDES = 64
_TIMED_SLIDES = 4


def estimate(job: Extraction, name: str, sources: Sequence[Source], skipped: int) -> Estimate:
    """Tiles are scaled from the sample by file size, which follows the tissue's area closely."""
    sample = sorted(sources, key=lambda source: source.size)[:: ceil(len(sources) / _SAMPLE_SLIDES)]
    with job.progress.phase("planning"):
        results = list(map_slides(job.plan_slide, sample, job.resources))
    plans = [plan for _, plan in results if isinstance(plan, SlidePlan) and len(plan.corners)]
    failures = {source.slide_id: str(error) for source, error in results if not isinstance(error, SlidePlan)}
    scale = sum(source.size for source in sources) / max(1, sum(source.size for source in sample))
    tiles = round(scale * sum(len(plan.corners) for plan in plans))
    if not tiles:
        return Estimate(name, len(sources), skipped, len(sample), failures)

    resources = job.resources
    with job.progress.phase("checking"):
        path = check_path(plans, job.encoder, resources, exact=job.exact, timed=True)
        size = resources.parcel_tiles(plans[0].tiling.tile)
        pieces = [Piece(p.source, path.route(p), p.tiling, p.corners[:size]) for p in plans[-_TIMED_SLIDES:]]
        timings = [s for _, s in map_slides(_seconds_per_tile, pieces, resources) if isinstance(s, float)]
    reading = tiles * sum(timings) / max(1, len(timings))
    encoding = tiles / (path.tiles_per_second or float("inf")) / resources.encoders
    # A CPU reads and encodes by turns; a GPU encodes while the cores read.
    on_gpu = resources.device == "cuda"
    seconds = max(encoding, reading / resources.readers) if on_gpu else encoding + reading / resources.planners
    seconds += scale * job.progress.seconds["planning"] + job.progress.seconds["checking"]
    disk_bytes = tiles * (4 * (path.dimension or 0) + 16)
    return Estimate(
        name, len(sources), skipped, len(sample), failures, tiles, seconds / 3600, disk_bytes, path.description
    )


def _seconds_per_tile(piece: Piece) -> float:
    started = time.perf_counter()
    return 1 / len(read_parcel([piece])) * (time.perf_counter() - started)

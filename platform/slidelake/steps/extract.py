"""`extract`: slides to tile embeddings."""

import re
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import KW_ONLY, asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from annotated_types import Ge, Gt, Le

from slidelake.errors import RefusedError
from slidelake.reports.extraction import Estimate, Summary
from slidelake.steps.verb import Help, LakeOptions, verb

if TYPE_CHECKING:
    from slidelake.cluster.extraction import Extraction
    from slidelake.encoders.weights import Encoder
    from slidelake.lake.feature_set import FeatureSet
    from slidelake.lake.resume import Backlog
    from slidelake.reports.progress import Progress
    from slidelake.slides.settings import TileSettings


@dataclass(frozen=True)
class ExtractOptions(LakeOptions):
    slides: Annotated[Sequence[str | Path] | str | Path, Help("slide files, folders, globs or .csv manifests", "SLIDE")]
    _: KW_ONLY
    encoder: Annotated[str, Help("dinov2-small, resnet50 or timm:NAME", "E")]
    name: Annotated[str | None, Help("the feature set to add to (default: the encoder's name)", "SET")] = None
    mpp: Annotated[
        float | None, Ge(0.01), Le(100), Help("microns per pixel to encode at (default: the encoder's)", "X")
    ] = None
    tile: Annotated[
        int | None, Ge(16), Le(4096), Help("a tile's side in pixels at --mpp (default: the encoder's)", "PX")
    ] = None
    slide_mpp: Annotated[
        float | None,
        Ge(0.01),
        Le(100),
        Help("the scans' microns per pixel, where a file's is missing or implausible", "X"),
    ] = None
    overlap: Annotated[
        float, Ge(0), Le(0.9), Help("the share of a tile's side that its neighbour repeats", "SHARE")
    ] = 0.0
    min_tissue: Annotated[float, Gt(0), Le(1), Help("the least share of a tile that must be tissue", "SHARE")] = 0.25
    keep_ink: Annotated[bool, Help("do not look for pen marks: for special stains in their colours")] = False
    icc: Annotated[bool, Help("convert to sRGB with each slide's colour profile, where it has one")] = False
    stain: Annotated[Literal["macenko"] | None, Help("normalise H&E stains")] = None
    exact: Annotated[bool, Help("full decoding and float32, to match the plain pipeline at cosine 0.9999")] = False
    reader: Annotated[
        Literal["tiff", "cucim", "openslide"] | None, Help("force one reader (default: the fastest for each file)")
    ] = None
    device: Annotated[Literal["auto", "cpu", "cuda"], Help("where to encode")] = "auto"
    dry_run: Annotated[bool, Help("estimate tiles, hours and disk, and write nothing")] = False


@verb(ExtractOptions)
def extract(options: ExtractOptions) -> Summary | Estimate:
    """Encode the tissue of slides into a feature set.

    Each slide is committed to tiles/SET as it finishes, with a row in slides/SET. Running the same
    command again does only what is missing, failed or changed.
    """
    started = time.perf_counter()
    from slidelake.encoders.lookup import find_encoder
    from slidelake.encoders.weights import Encoder
    from slidelake.lake.feature_set import FeatureSet
    from slidelake.lake.lake import Lake
    from slidelake.lake.resume import find_backlog
    from slidelake.slides.discovery import find_slides
    from slidelake.slides.file_kinds import suffix
    from slidelake.slides.settings import TileSettings

    lake = Lake(options.lake)
    name = options.name or re.sub("[^A-Za-z0-9]", "_", options.encoder.lower())
    existing = FeatureSet.find(lake, name)
    sources, others = find_slides(options.slides, with_images=options.slide_mpp is not None)
    passed_over = dict(Counter(suffix(file) or "no extension" for file in others).most_common())
    _check_installed(options.reader)
    spec = find_encoder(options.encoder)
    encoder = Encoder.resolve(spec)
    settings = TileSettings(
        mpp=options.mpp or spec.mpp,
        tile=options.tile or spec.tile,
        overlap=options.overlap,
        min_tissue=options.min_tissue,
        keep_ink=options.keep_ink,
        icc=options.icc,
        stain=options.stain,
    )
    recipe = _recipe(encoder, settings, options.exact)
    if existing:
        existing.check_recipe(recipe)
    records, lost = (existing.records(), existing.lost_files()) if existing else ({}, set())
    backlog = find_backlog(name, sources, records, options.slide_mpp, lost)
    skipped = len(backlog.finished)
    if existing and not options.dry_run:
        existing.update_ledger(backlog.moved)
    if not backlog.pending:
        if options.dry_run:
            return Estimate(name, 0, skipped, passed_over=passed_over)
        seconds = {"total": time.perf_counter() - started}
        return Summary(name, lake.location, skipped=skipped, seconds=seconds, passed_over=passed_over)

    from slidelake.reports.progress import Progress

    progress = Progress(len(backlog.pending), sum(source.size for source in backlog.pending))
    with progress.shown(), ExitStack() as ray:
        with progress.phase("starting"):
            job = _start(ray, options, encoder, settings, progress)
        if options.dry_run:
            from slidelake.cluster.estimation import estimate

            return replace(estimate(job, name, backlog.pending, skipped), passed_over=passed_over)
        totals = _run(job, existing or FeatureSet.open_or_create(lake, name, recipe), backlog)
    return Summary(
        name,
        lake.location,
        skipped=skipped,
        tiles_per_second=progress.tiles_per_second,
        runtime=progress.runtime,
        seconds={"total": time.perf_counter() - started, **progress.seconds},
        passed_over=passed_over,
        **totals,
    )


def _recipe(encoder: "Encoder", settings: "TileSettings", exact: bool) -> dict[str, Any]:
    """All that decides a slide's rows, beyond the slide."""
    spec = encoder.spec
    return {
        "encoder": spec.name,
        "weights_sha256": encoder.sha256,
        "preprocessing": asdict(spec.transform),
        "pooling": spec.pooling,
        **asdict(settings),
        "exact": exact,
    }


def _check_installed(reader: str | None) -> None:
    from importlib.util import find_spec

    if reader == "cucim" and not find_spec("cucim"):
        raise RefusedError('--reader cucim needs cuCIM. On Linux, run `pip install ".[cucim]"` in the checkout.')


def _start(
    ray: ExitStack, options: ExtractOptions, encoder: "Encoder", settings: "TileSettings", progress: "Progress"
) -> "Extraction":
    from slidelake.cluster.session import ray_session

    ray.enter_context(ray_session())

    from slidelake.cluster.extraction import Extraction
    from slidelake.cluster.resources import cluster_nodes, plan_resources
    from slidelake.slides.plan import plan_slide

    resources = plan_resources(cluster_nodes(), options.device)
    plan = partial(
        plan_slide, settings=settings, slide_mpp=options.slide_mpp, reader_name=options.reader, band=resources.band
    )
    return Extraction(encoder, plan, options.exact, options.reader is None, resources, progress)


def _run(job: "Extraction", features: "FeatureSet", backlog: "Backlog") -> dict[str, Any]:
    from slidelake.cluster.committer import Committer
    from slidelake.lake.records import SlideRecord
    from slidelake.reports.contact_sheet import has_much_ink

    saved: list[SlideRecord] = []

    def on_saved(record: SlideRecord) -> None:
        saved.append(record)
        job.progress.statuses[record.status] += 1

    with Committer(features, backlog.stale, job.resources.encoders, on_saved) as committer:
        job.run(backlog.pending, committer)
    job.progress.seconds["writing"] = committer.seconds
    return {
        **job.progress.statuses,
        "tiles": sum(record.n_tiles for record in saved),
        "unreadable_tiles": sum(record.n_unreadable for record in saved if record.status == "done"),
        "inky": sum(has_much_ink(record.tissue_mm2, record.ink_mm2) for record in saved),
        "failures": {record.slide_id: record.error for record in saved if record.error},
    }

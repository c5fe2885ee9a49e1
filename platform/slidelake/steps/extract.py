"""`extract`: slides to tile embeddings."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import KW_ONLY, asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from annotated_types import Ge, Gt, Le

from slidelake.errors import RefusedError
from slidelake.reports.extraction import Estimate, Estimates, Summaries, Summary
from slidelake.steps.encoder_choice import Channels, TrustRemoteCode, choose_encoders, encoder_recipe
from slidelake.steps.verb import Help, LakeOptions, verb

if TYPE_CHECKING:
    from slidelake.cluster.passes import Pass, Target
    from slidelake.encoders.weights import Encoder
    from slidelake.lake.lake import Lake
    from slidelake.slides.settings import TileSettings
    from slidelake.slides.source import Source


@dataclass(frozen=True)
class ExtractOptions(LakeOptions):
    slides: Annotated[Sequence[str | Path] | str | Path, Help("slide files, folders, globs or .csv manifests", "SLIDE")]
    _: KW_ONLY
    encoder: Annotated[
        Sequence[str] | str,
        Help(
            "a name from `slidelake encoders`, timm:NAME, hf:REPOSITORY or FILE.onnx; repeat it for several",
            "E",
            repeated=True,
        ),
    ]
    weights: Annotated[
        Sequence[str | Path] | str | Path,
        Help("a local checkpoint or folder for the encoder; E=PATH where there are several", "PATH", repeated=True),
    ] = ()
    mean: Annotated[Channels | None, Help("normalise with this mean, on a scale of 0 to 1", "R,G,B")] = None
    std: Annotated[Channels | None, Help("and this standard deviation (default: the encoder's)", "R,G,B")] = None
    trust_remote_code: TrustRemoteCode = False
    name: Annotated[
        str | None, Help("the feature set to add to (default: the encoder's name); SET_ENCODER for several", "SET")
    ] = None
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
def extract(options: ExtractOptions) -> Summary | Summaries | Estimate | Estimates:
    """Encode the tissue of slides into a feature set.

    Each slide is committed to tiles/SET as it finishes, with a row in slides/SET. Running the same
    command again does only what is missing, failed or changed. Several encoders make a set each, and
    read each tile once where their scales agree.
    """
    started = time.perf_counter()
    from slidelake.cluster.passes import Reading, in_passes
    from slidelake.lake.lake import Lake
    from slidelake.slides.discovery import find_slides
    from slidelake.slides.file_kinds import suffix

    lake = Lake(options.lake)
    if options.name:
        lake.table("tiles", options.name)  # a bad name is refused before any weights are fetched
    sources, others = find_slides(options.slides, with_images=options.slide_mpp is not None)
    passed_over = dict(Counter(suffix(file) or "no extension" for file in others).most_common())
    _check_installed(options.reader)
    targets = _targets(options, lake, sources)
    reading = Reading(options.slide_mpp, options.reader, options.exact)

    if options.dry_run:
        estimated = {t.name: Estimate(t.name, 0, t.skipped) for t in targets}
        estimated |= in_passes(targets, reading, options.device, _estimate)
        estimates = [replace(estimate, passed_over=passed_over) for estimate in estimated.values()]
        totals = sum(e.hours for e in estimates), sum(e.disk_bytes for e in estimates)
        return Estimates(estimates, *totals) if len(estimates) > 1 else estimates[0]

    for target in targets:
        if target.existing:
            target.existing.update_ledger(target.backlog.moved)
    done = {t.name: Summary(name=t.name, lake=lake.location, skipped=t.skipped) for t in targets}
    done |= in_passes(targets, reading, options.device, partial(_run, lake))
    total = {"total": time.perf_counter() - started}
    summaries = [replace(s, seconds=total | s.seconds, passed_over=passed_over) for s in done.values()]
    return Summaries(summaries) if len(summaries) > 1 else summaries[0]


def _targets(options: ExtractOptions, lake: "Lake", sources: Sequence["Source"]) -> list["Target"]:
    """Each encoder's set. Whatever can be refused is refused here, before anything is written."""
    from slidelake.cluster.passes import Target, name_sets
    from slidelake.lake.feature_set import FeatureSet
    from slidelake.lake.resume import find_backlog
    from slidelake.slides.settings import TileSettings

    encoders = choose_encoders(options.encoder, options.weights, options.mean, options.std, options.trust_remote_code)
    if options.device == "cuda" and (graphs := [text for text, encoder in encoders.items() if encoder.is_graph]):
        raise RefusedError(
            f"{graphs[0]} is an ONNX file or a SavedModel, and those run on the CPU. Leave --device out."
        )
    targets = []
    for name, encoder in zip(name_sets(list(encoders), options.name), encoders.values(), strict=True):
        settings = TileSettings(
            mpp=options.mpp or encoder.spec.mpp,
            tile=options.tile or encoder.spec.tile,
            overlap=options.overlap,
            min_tissue=options.min_tissue,
            keep_ink=options.keep_ink,
            icc=options.icc,
            stain=options.stain,
        )
        recipe = _recipe(encoder, settings, options.exact)
        if existing := FeatureSet.find(lake, name):
            existing.check_recipe(recipe)
        else:
            encoder.check_loads()
        records, lost = (existing.records(), existing.lost_files()) if existing else ({}, set())
        backlog = find_backlog(name, sources, records, options.slide_mpp, lost)
        targets.append(Target(name, encoder, settings, recipe, existing, backlog))
    return targets


def _recipe(encoder: "Encoder", settings: "TileSettings", exact: bool) -> dict[str, Any]:
    """All that decides a slide's rows, beyond the slide."""
    return {**encoder_recipe(encoder), **asdict(settings), "exact": exact}


def _check_installed(reader: str | None) -> None:
    from importlib.util import find_spec

    if reader == "cucim" and not find_spec("cucim"):
        raise RefusedError('--reader cucim needs cuCIM. On Linux, run `pip install ".[cucim]"` in the checkout.')


def _estimate(job: "Pass") -> dict[str, Estimate]:
    from slidelake.cluster.estimation import estimate_pass

    return estimate_pass(job)


def _run(lake: "Lake", job: "Pass") -> dict[str, Summary]:
    from slidelake.cluster.extraction import run_pass

    return run_pass(job, lake)

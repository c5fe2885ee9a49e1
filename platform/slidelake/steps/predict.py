"""`predict`: a registered model's answers for a feature set, or for slides."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from annotated_types import Ge, Le

from slidelake.errors import RefusedError
from slidelake.reports.training import PredictionSummary
from slidelake.steps.encoder_choice import TrustRemoteCode, choose_encoders
from slidelake.steps.extract import extract
from slidelake.steps.verb import Help, LakeOptions, verb

if TYPE_CHECKING:
    from slidelake.lake.lake import Lake
    from slidelake.registry.registry import Registered

_TILE_SETTINGS = ("mpp", "tile", "overlap", "min_tissue", "keep_ink", "icc", "stain", "exact")


@dataclass(frozen=True)
class PredictOptions(LakeOptions):
    model: Annotated[str, Help("a registered model: NAME, NAME@ALIAS or a models:/ URI", "MODEL")]
    slides: Annotated[
        Sequence[str | Path] | str | Path, Help("slide files, folders, globs or manifests, to extract first", "SLIDE")
    ] = ()
    _: KW_ONLY
    features: Annotated[str | None, Help("or a feature set", "SET")] = None
    name: Annotated[str, Help("the table of predictions to write", "P")]
    cohort: Annotated[
        str | None, Help("only this cohort's slides, with their patients, covariates and labels", "C")
    ] = None
    where: Annotated[str | None, Help("a condition on the cohort's columns", "SQL")] = None
    slide_mpp: Annotated[
        float | None,
        Ge(0.01),
        Le(100),
        Help("the scans' microns per pixel, where a file's is missing or implausible", "X"),
    ] = None
    encoder: Annotated[str | None, Help("where the model's encoder is, if its name does not find it", "E")] = None
    weights: Annotated[str | Path | None, Help("a local checkpoint or folder for that encoder", "PATH")] = None
    trust_remote_code: TrustRemoteCode = False


@verb(PredictOptions)
def predict(options: PredictOptions) -> PredictionSummary:
    """Apply a registered model to a feature set, or to slides.

    Slides are first extracted as the model's own were. Features of another encoder or scale are refused.
    The answers go to predictions/P.
    """
    if bool(options.slides) == bool(options.features):
        raise RefusedError("Give either slides or --features SET.")
    if options.where and not options.cohort:
        raise RefusedError("--where is a condition on a cohort. Name it with --cohort.")
    from slidelake.lake.lake import Lake
    from slidelake.lake.predictions import check_replaceable
    from slidelake.registry.registry import Registry
    from slidelake.study.applying import apply_model, choose_slides
    from slidelake.study.source import check_fits, open_source

    lake = Lake(options.lake)
    check_replaceable(lake, options.name, out_of_fold=False)
    registered = Registry(lake.location).load(options.model)
    if not registered.model.predictor:
        raise RefusedError(f"The model {registered.name!r} only pools. Use it with `embed --pool` or `train --pool`.")
    if registered.model.covariates and not options.cohort:
        needed = ", ".join(registered.model.covariates[:10])
        raise RefusedError(f"The model {registered.name!r} also needs {needed}. Name a cohort with them in --cohort.")

    features, wanted, failures = _extract(options, lake, registered) if options.slides else (options.features, None, {})
    source = open_source(Lake(lake.location), features)
    check_fits(registered.name, registered.model, source)
    slide_ids = source.slide_ids if wanted is None else wanted
    selection = choose_slides(lake, options.cohort, options.where, slide_ids)
    return apply_model(registered, source, selection, lake, options.name, len(slide_ids), failures)


def _extract(options: PredictOptions, lake: "Lake", registered: "Registered") -> tuple[str, list[str], dict[str, str]]:
    """The set, the slides that are now in it, and why the others are not. Models of one recipe share a set."""
    from slidelake.cluster.passes import name_sets
    from slidelake.lake.feature_set import FeatureSet
    from slidelake.lake.lake import Lake
    from slidelake.lake.recipes import as_stated, table_kind
    from slidelake.slides.discovery import find_slides

    recipe = registered.model.recipe
    if table_kind(recipe) != "tiles" or not all(as_stated(recipe).get(key) for key in ("encoder", "mpp", "tile")):
        raise RefusedError(
            f"The model {registered.name!r} does not record the tile encoder and scale of its features, so slides "
            "cannot be encoded for it. Make their features as its own were made, and give --features."
        )
    sources = find_slides(options.slides, with_images=options.slide_mpp is not None).slides
    if options.cohort:  # refused now, and not after hours of extraction
        from slidelake.lake.cohorts.selection import select

        select(lake, options.cohort, options.where, [source.slide_id for source in sources])
    statistics = recipe.get("preprocessing", {})
    encoding: dict[str, Any] = {
        "encoder": options.encoder or recipe["encoder"],
        "weights": [options.weights] if options.weights else [],
        "mean": statistics.get("mean"),
        "std": statistics.get("std"),
        "trust_remote_code": options.trust_remote_code,
    }
    [encoder] = choose_encoders(*encoding.values()).values()
    if encoder.spec.name != recipe["encoder"] or encoder.sha256 != recipe.get("weights_sha256", encoder.sha256):
        raise RefusedError(
            f"The model {registered.name!r} was fitted on features of {recipe['encoder']} with other weights than "
            "those at hand. Name the right ones with --weights."
        )
    digest = hashlib.sha256(json.dumps(recipe, sort_keys=True).encode()).hexdigest()[:8]
    name = f"predict_{name_sets([recipe['encoder']], None)[0][:60]}_{digest}"
    settings = {key: recipe[key] for key in _TILE_SETTINGS if recipe.get(key) is not None}
    extract(options.slides, name=name, slide_mpp=options.slide_mpp, lake=lake.location, **encoding, **settings)

    records = FeatureSet.open(Lake(lake.location), name).records()
    own = [records[source.slide_id] for source in sources]
    failures = {record.slide_id: record.error or "No tissue was found." for record in own if record.status != "done"}
    if len(failures) == len(own):
        raise RefusedError(f"No slide has features to predict from. {own[0].slide_id}: {failures[own[0].slide_id]}")
    return name, sorted(record.slide_id for record in own if record.status == "done"), failures

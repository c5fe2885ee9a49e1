"""`pretrain`: a pooler, fitted without labels and registered."""

import time
from dataclasses import KW_ONLY, asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from annotated_types import Ge, Le

from slidelake.errors import RefusedError
from slidelake.reports.pooling import Pretrained
from slidelake.steps.settings import Settings, read_settings
from slidelake.steps.verb import Help, LakeOptions, verb

if TYPE_CHECKING:
    from slidelake.arrays import Floats
    from slidelake.lake.feature_set import FeatureSet
    from slidelake.lake.lake import Lake
    from slidelake.models.pooling.fitting import PrototypeSettings


@dataclass(frozen=True)
class PretrainOptions(LakeOptions):
    kind: Annotated[Literal["panther", "h2t", "ot", "protocount"], Help("panther, h2t, ot or protocount", "KIND")]
    _: KW_ONLY
    features: Annotated[str, Help("the feature set to learn from", "SET")]
    name: Annotated[str, Help("the model to register a version of", "MODEL")]
    cohort: Annotated[str | None, Help("use only this cohort's slides (default: all of the set's)", "C")] = None
    where: Annotated[str | None, Help("and only its rows that meet this condition", "SQL")] = None
    prototypes: Annotated[
        str | Path | None, Help("take the prototypes from a .pkl, .npy, .pt or .safetensors file", "FILE")
    ] = None
    seed: Annotated[int, Ge(0), Le(2**32 - 1), Help("decides the sample of tiles, and k-means", "N")] = 0
    set: Settings = ()


@verb(PretrainOptions)
def pretrain(options: PretrainOptions) -> Pretrained:
    """Fit prototypes to a sample of a set's tiles, and register the pooler that uses them.

    `embed --pool MODEL` and `train --pool MODEL` then take it. The model remembers the slides and
    patients that it saw, so that they are not scored with it.
    """
    started = time.perf_counter()
    from slidelake.cluster.pooling import sample_tiles
    from slidelake.lake.feature_set import FeatureSet
    from slidelake.lake.lake import Lake
    from slidelake.models.pooling import diagnosis, fitting
    from slidelake.models.seen import Seen
    from slidelake.models.slide_model import SlideModel
    from slidelake.registry.registry import Registry

    [settings] = read_settings(options.set, fitting.settings_of(options.kind))
    lake = Lake(options.lake)
    features = FeatureSet.open(lake, options.features).require_tiles()
    patients, inputs = _slides(lake, features, options)
    prototypes = None
    if options.prototypes:
        prototypes, settings = _given_prototypes(options.prototypes, features, settings)
    registry = Registry(lake.location)
    registry.check_can_register(options.name)

    slide_ids = list(patients)
    tiles, owners = sample_tiles(features, slide_ids, fitting.sample_size(settings), options.seed)
    if prototypes is None:
        prototypes = fitting.fit_prototypes(tiles, settings, options.seed)
    pooler = fitting.build_pooler(options.kind, prototypes, settings)
    shares = diagnosis.nearest_shares(prototypes, tiles).tolist()
    sizes = [file.rows for file in features.files_of(slide_ids).values()]
    judged = diagnosis.collapses(pooler, tiles, owners, sizes)
    collapsed = [slide_ids[index] for index, collapses in judged.items() if collapses]

    # A file's prototypes saw none of the set, unless a cohort says that they did.
    seen = patients if options.cohort or not options.prototypes else {}
    known = {patient for patient in seen.values() if patient}
    model = SlideModel(dict(features.recipe), tiles.shape[1], pooler, Seen.of(seen, known))
    given = {key: value for key, value in vars(options).items() if key not in ("set", "lake")}
    with registry.run(
        options.name,
        verb="pretrain",
        kind=options.kind,
        options=given | {f"set.{key}": value for key, value in asdict(settings).items()},
        inputs=inputs,
        recipe=features.recipe,
    ) as run:
        counts: dict[str, Any] = {"slides": len(seen), "patients": len(known), "tiles": len(tiles)}
        run.log_metrics(counts | {"collapsed": len(collapsed), "least_share": min(shares), "most_share": max(shares)})
        version = run.register(model, headline=f"{len(prototypes)} prototypes")
    return Pretrained(
        **counts,
        name=options.name,
        version=version,
        uri=f"models:/{options.name}/{version}",
        kind=options.kind,
        features=features.name,
        settings=asdict(settings),
        length=len(pooler(tiles[:1])),
        slides_without_patient=sum(not patient for patient in seen.values()),
        prototypes_from=str(options.prototypes) if options.prototypes else None,
        shares=shares,
        judged=len(judged),
        collapsed=collapsed,
        seconds={"total": time.perf_counter() - started},
    )


def _slides(
    lake: "Lake", features: "FeatureSet", options: PretrainOptions
) -> tuple[dict[str, str | None], dict[str, int]]:
    """Each slide's patient, where known, and the Delta version of each table that is read."""
    from slidelake.lake.cohorts.ids import patient_of

    slide_ids, inputs = list(features.files_of()), {f"tiles.{features.name}": features.tiles.version}
    stated: list[str | None] = [None] * len(slide_ids)
    if options.cohort:
        from slidelake.lake.cohorts.selection import select

        chosen = select(lake, options.cohort, options.where, slide_ids)
        slide_ids, stated = chosen.rows["slide_id"].to_pylist(), chosen.rows["case_id"].to_pylist()
        inputs[f"cohorts.{chosen.name}"] = chosen.version
    elif options.where:
        raise RefusedError("--where is a condition on a cohort's columns. Name the cohort with --cohort.")
    return {slide: case or patient_of(slide, None) for slide, case in zip(slide_ids, stated, strict=True)}, inputs


def _given_prototypes(
    path: str | Path, features: "FeatureSet", settings: "PrototypeSettings"
) -> tuple["Floats", "PrototypeSettings"]:
    from slidelake import storage
    from slidelake.lake.foreign.prototypes import read_prototypes
    from slidelake.models.pooling.prototypes import check_prototypes

    prototypes = read_prototypes(location := storage.locate(path))
    count, dimension = prototypes.shape
    if dimension != (wanted := features.dimension()):
        raise RefusedError(
            f"The prototypes in {location} have {dimension} values, and the features of {features.name!r} have "
            f"{wanted}. Give those that were fitted on this encoder, or leave --prototypes out."
        )
    if settings.prototypes not in (count, type(settings).prototypes):
        raise RefusedError(f"{location} has {count} prototypes. Leave --set prototypes={settings.prototypes} out.")
    check_prototypes(prototypes, location, "Fit them again, by leaving --prototypes out.")
    try:
        return prototypes, replace(settings, prototypes=count)
    except ValueError as error:
        raise RefusedError(f"{location} has {count:,} rows, and {error}. Is it a bag of tiles?") from None

"""`ingest`: other tools' feature files to a feature set."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from annotated_types import Ge, Le, MaxLen

from slidelake.reports.exchange import Ingested
from slidelake.steps.verb import Help, LakeOptions, as_list, verb

if TYPE_CHECKING:
    from slidelake.lake.feature_set import FeatureSet
    from slidelake.lake.resume import Backlog
    from slidelake.slides.source import Source


@dataclass(frozen=True)
class IngestOptions(LakeOptions):
    files: Annotated[
        Sequence[str | Path] | str | Path,
        Help(".h5, .pt, .npy or .parquet files, one for each slide; or folders, globs or .csv manifests", "FILE"),
    ]
    _: KW_ONLY
    name: Annotated[str, Help("the feature set to add to", "SET")]
    encoder: Annotated[
        str | None, MaxLen(200), Help("the encoder that made them, by any name (default: as the files state)", "E")
    ] = None
    mpp: Annotated[
        float | None, Ge(0.01), Le(100), Help("the microns per pixel that it saw (default: as the files state)", "X")
    ] = None
    tile: Annotated[
        int | None, Ge(1), Le(1 << 16), Help("a tile's side in pixels at --mpp (default: as the files state)", "PX")
    ] = None
    slide_mpp: Annotated[
        float | None,
        Ge(0.01),
        Le(100),
        Help("the scans' microns per pixel, which turns STAMP's coordinates into level-0 pixels", "X"),
    ] = None


@verb(IngestOptions)
def ingest(options: IngestOptions) -> Ingested:
    """Add features made by CLAM, TRIDENT, STAMP or PANTHER to a feature set.

    Bags go to tiles/SET, and slide-level vectors to embeddings/SET. No pickle is ever run. Running the
    same command again does only what is missing, failed or changed.
    """
    started = time.perf_counter()
    from slidelake.cluster.ingestion import ingest_files
    from slidelake.lake.feature_set import FeatureSet
    from slidelake.lake.foreign.encoder_names import our_name
    from slidelake.lake.foreign.folders import find_features
    from slidelake.lake.foreign.isolation import helpers
    from slidelake.lake.foreign.survey import settle_recipe, survey_files
    from slidelake.lake.lake import Lake
    from slidelake.lake.resume import Backlog
    from slidelake.slides.file_kinds import suffix

    lake, name = Lake(options.lake), options.name
    features = FeatureSet.find(lake, name)
    sources, others = find_features(as_list(options.files))
    said = {"encoder": our_name((options.encoder or "").strip()), "mpp": options.mpp, "tile": options.tile}
    given = {key: value for key, value in said.items() if value}

    def summary(**facts: Any) -> Ingested:
        passed_over = dict(Counter(suffix(file) or "no extension" for file in others).most_common())
        seconds = {"total": time.perf_counter() - started}
        return Ingested(name=name, lake=lake.location, seconds=seconds, passed_over=passed_over, **facts)

    with helpers():
        if features:
            backlog = _resume(features, sources, given, options.slide_mpp)
        else:
            survey = survey_files(sources)
            if not (recipe := settle_recipe(survey, given)):
                return summary(empty=len(survey.empty), failed=len(survey.failures), failures=survey.failures)
            features, backlog = FeatureSet.open_or_create(lake, name, recipe), Backlog(sources)
        records, notes = ingest_files(features, backlog, options.slide_mpp)
    return summary(
        **Counter[str](record.status for record in records),
        skipped=len(backlog.finished),
        tiles=sum(record.n_tiles for record in records),
        table=f"{features.kind}.{name}",
        recipe=dict(features.recipe),
        failures={record.slide_id: record.error for record in records if record.error},
        notes=dict(notes),
    )


def _resume(
    features: "FeatureSet", sources: Sequence["Source"], given: Mapping[str, Any], slide_mpp: float | None
) -> "Backlog":
    """Options that are left out are the set's. Files that are all of another kind are refused, not failed."""
    from slidelake.lake.foreign.folders import supersedes
    from slidelake.lake.foreign.reading import fingerprint
    from slidelake.lake.foreign.survey import conflicts, survey_files
    from slidelake.lake.recipes import INGESTED, as_stated
    from slidelake.lake.resume import find_backlog

    recipe = {**as_stated(features.recipe), **INGESTED, **given}
    features.check_recipe(recipe)
    records = features.records()
    known = {record.source for record in records.values()}
    if known.isdisjoint(source.location for source in sources):
        kinds = list(survey_files(sources).stated.values())
        if kinds and all(conflicts(stated, recipe) for stated in kinds):
            features.check_recipe({**recipe, **kinds[0]})
    for source in sources:
        if (record := records.get(source.slide_id)) and supersedes(source.location, record.source or ""):
            records[source.slide_id] = replace(record, source=source.location, size=None)  # as if changed in place
    backlog = find_backlog(features.name, sources, records, slide_mpp, features.lost_files(), fingerprint)
    features.update_ledger(backlog.moved)
    return backlog

"""`status`: what the lake holds."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from slidelake.errors import RefusedError
from slidelake.reports.status import EmbeddingStatus, LakeStatus, SetStatus
from slidelake.steps.verb import Help, LakeOptions, verb

if TYPE_CHECKING:
    from slidelake.lake.embedding_table import EmbeddingTable
    from slidelake.lake.feature_set import FeatureSet
    from slidelake.lake.records import SlideRecord


@dataclass(frozen=True)
class StatusOptions(LakeOptions):
    name: Annotated[
        str | None, Help("one feature set or embeddings.EMB, to see its recipe and its failures", "SET")
    ] = None
    _: KW_ONLY
    html: Annotated[str | Path | None, Help("write the set's quality-control page to this file", "FILE")] = None


@verb(StatusOptions)
def status(options: StatusOptions) -> LakeStatus | SetStatus | EmbeddingStatus:
    """Show the lake's feature sets, embeddings and cohorts, or one set in detail."""
    from slidelake.lake.cohorts.store import describe_all
    from slidelake.lake.embedding_table import EmbeddingTable
    from slidelake.lake.feature_set import FeatureSet
    from slidelake.lake.lake import Lake

    lake = Lake(options.lake).require()
    if options.name is None:
        if options.html:
            raise RefusedError("--html draws one set. Name it: `slidelake status SET --html FILE`.")
        sets = [_summarise(features, features.records()) for features in FeatureSet.find_all(lake)]
        return LakeStatus(lake.location, sets, describe_all(lake), list(map(_describe, EmbeddingTable.find_all(lake))))
    if options.name.startswith("embeddings."):
        if options.html:
            raise RefusedError("--html draws a feature set's slides. Leave it out, or name the set.")
        return _describe(EmbeddingTable.open(lake, options.name.removeprefix("embeddings.")))
    features = FeatureSet.open(lake, options.name)
    records = features.records()
    summary = _summarise(features, records, page=str(options.html) if options.html else None)
    if options.html:
        _write_page(Path(options.html), features, list(records.values()), summary)
    return summary


def _describe(table: "EmbeddingTable") -> EmbeddingStatus:
    origin, files = table.origin, table.log.files.values()
    rows, size = sum(file.rows for file in files), sum(file.size for file in files)
    return EmbeddingStatus(table.name, rows, size, origin.features, origin.pool, origin.images, origin.recipe)


def _summarise(features: "FeatureSet", records: Mapping[str, "SlideRecord"], page: str | None = None) -> SetStatus:
    statuses = Counter(record.status for record in records.values())
    return SetStatus(
        name=features.name,
        table=f"{features.kind}.{features.name}",
        done=statuses["done"],
        empty=statuses["empty"],
        failed=statuses["failed"],
        tiles=sum(record.n_tiles for record in records.values()),
        disk_bytes=sum(file.size for file in features.tiles.files.values()),
        recipe=dict(features.recipe),
        failures={slide_id: record.error for slide_id, record in records.items() if record.error},
        page=page,
    )


def _write_page(path: Path, features: "FeatureSet", records: Sequence["SlideRecord"], summary: SetStatus) -> None:
    from concurrent.futures import ThreadPoolExecutor

    from slidelake import storage
    from slidelake.reports.contact_sheet import Card, render_contact_sheet

    def card(record: "SlideRecord") -> Card:
        try:
            picture = storage.read_bytes(f"{features.slides_location}/{record.preview}") if record.preview else None
        except FileNotFoundError:  # a running job has just replaced the slide
            picture = None
        return Card(**{f.name: getattr(record, f.name) for f in fields(Card) if f.name != "picture"}, picture=picture)

    with ThreadPoolExecutor(16 if storage.is_remote(features.slides_location) else 1) as pool:
        page = render_contact_sheet(features.name, summary.headline(), list(pool.map(card, records)))
    try:
        storage.write_bytes(storage.locate(path), page.encode())
    except OSError as error:
        raise RefusedError(f"Cannot write {path}: {error.strerror}.") from error

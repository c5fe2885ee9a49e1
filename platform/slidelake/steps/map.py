"""`map`: a model's attention, or its prototypes, drawn over slides."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from annotated_types import Ge

from slidelake.errors import RefusedError, SlideError
from slidelake.reports.mapping import Mapped
from slidelake.steps.verb import Help, LakeOptions, as_list, verb

if TYPE_CHECKING:
    from slidelake.lake.lake import Lake
    from slidelake.registry.registry import Registered
    from slidelake.study.source import Tiles


@dataclass(frozen=True)
class MapOptions(LakeOptions):
    slide_ids: Annotated[
        Sequence[str] | str, Help("the slides to draw; with none, only the page of a model's prototypes", "SLIDE_ID")
    ] = ()
    _: KW_ONLY
    features: Annotated[str, Help("the feature set that has them", "SET")]
    model: Annotated[str, Help("a registered model with attention or prototypes", "MODEL")]
    out: Annotated[str | Path, Help("the folder or URI to write to", "FOLDER")]
    slides: Annotated[
        Sequence[str | Path] | str | Path,
        Help("the slides' files, a folder or a manifest, if they have moved or were ingested", "PATH"),
    ] = ()
    tile_px: Annotated[
        int | None, Ge(1), Help("a tile's side in level-0 pixels, where an ingested set does not record it", "PX")
    ] = None
    names: Annotated[str | Path | None, Help("the CSV file that names the prototypes, to keep in the lake", "FILE")] = (
        None
    )
    cohort: Annotated[str | None, Help("look for the prototypes' nearest tiles in this cohort only", "C")] = None
    where: Annotated[str | None, Help("a condition on the cohort's columns", "SQL")] = None


@verb(MapOptions)
def map(options: MapOptions) -> Mapped:
    """Draw a model's attention, or its prototypes, over slides.

    Each slide gets a PNG, a page with its top tiles, and GeoJSON for QuPath. Prototypes also get a page of
    their nearest tiles across the set, and a file in which to name them.
    """
    started = time.perf_counter()
    if options.where and not options.cohort:
        raise RefusedError("--where is a condition on a cohort. Name it with --cohort.")
    from slidelake import storage
    from slidelake.lake.lake import Lake
    from slidelake.lake.prototype_names import read_names, write_names
    from slidelake.lake.recipes import is_ingested
    from slidelake.maps.names_file import read_names_file
    from slidelake.maps.placing import Placer
    from slidelake.maps.prototype_page import write_prototype_files
    from slidelake.maps.scans import Scans
    from slidelake.maps.slide_map import Mapper, map_stems
    from slidelake.models.pooling.pooler import PrototypePooler
    from slidelake.reports.tally import tally

    lake = Lake(options.lake)
    source, registered = _open(lake, options)
    pooler = registered.model.pooler if isinstance(registered.model.pooler, PrototypePooler) else None
    if not pooler and (options.names or options.cohort):
        flag = "--names" if options.names else "--cohort"
        raise RefusedError(f"{flag} is for prototypes, and the model {registered.name!r} has none. Leave it out.")
    if not pooler and not options.slide_ids:
        raise RefusedError(f"Name a slide to map, such as {source.slide_ids[0]!r}.")

    placer = Placer(
        source.features, Scans(as_list(options.slides), ingested=is_ingested(source.recipe)), options.tile_px
    )
    cohort = _cohort(lake, options, source)
    slides, maps, prototypes = [], [], None
    failures: dict[str, str] = {}
    for slide_id in dict.fromkeys(as_list(options.slide_ids)):
        with _failing_alone(slide_id, failures):
            slides.append(placer.place(slide_id))
    if not options.slide_ids:
        with _failing_alone(cohort[0], failures):
            placer.corners(cohort[0])  # a set with no coordinates is refused before it is searched
    given = read_names_file(storage.locate(options.names), pooler) if pooler and options.names else {}
    folder = storage.output_folder(options.out)
    if pooler and given:
        write_names(lake, pooler, read_names(lake, pooler) | given)

    mapper, stems = Mapper(registered, placer, read_names(lake, pooler)), map_stems(placer.records)
    with tally("mapping", len(slides)) as advance:
        for slide in slides:
            with _failing_alone(slide.slide_id, failures):
                maps.append(mapper.write(slide, f"{folder}/{stems[slide.slide_id]}"))
            advance()
    if pooler:
        prototypes, unread = write_prototype_files(pooler, mapper.made_by, mapper.names, placer, cohort, folder)
        failures = unread | failures
    seconds = {"total": time.perf_counter() - started}
    return Mapped(registered.name, registered.version, source.name, folder, maps, prototypes, failures, seconds)


def _open(lake: "Lake", options: MapOptions) -> tuple["Tiles", "Registered"]:
    from slidelake.maps.reading import check_can_map
    from slidelake.registry.registry import Registry
    from slidelake.study.source import Tiles, check_fits, open_source

    source = open_source(lake, options.features)
    if not isinstance(source, Tiles):
        raise RefusedError(f"{source.name!r} has one vector for each slide, and no tiles to map. Give a set of tiles.")
    registered = Registry(lake.location).load(options.model)
    check_can_map(registered.name, registered.model)
    check_fits(registered.name, registered.model, source)
    return source, registered


def _cohort(lake: "Lake", options: MapOptions, source: "Tiles") -> list[str]:
    if not options.cohort:
        return source.slide_ids
    from slidelake.lake.cohorts.selection import select

    return list(select(lake, options.cohort, options.where, source.slide_ids).rows["slide_id"].to_pylist())


@contextmanager
def _failing_alone(slide_id: str, failures: dict[str, str]) -> Iterator[None]:
    try:
        yield
    except SlideError as error:
        failures[slide_id] = str(error)

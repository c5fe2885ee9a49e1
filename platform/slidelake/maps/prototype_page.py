"""The page of each prototype's nearest tiles across a cohort."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from posixpath import basename

from slidelake import storage
from slidelake.cluster.spreading import on_threads, thread_count
from slidelake.errors import RefusedError, SlideError
from slidelake.lake.prototype_names import identity
from slidelake.maps.assignment import called, colour_of
from slidelake.maps.gallery import Strip, Tile, read_gallery
from slidelake.maps.names_file import offer_names_file
from slidelake.maps.nearest import Near, find_nearest
from slidelake.maps.placing import Placer
from slidelake.models.pooling.pooler import PrototypePooler
from slidelake.reports.mapping import PrototypeFiles
from slidelake.reports.pages import render
from slidelake.reports.tally import tally
from slidelake.reports.terminal import count


@dataclass(frozen=True)
class _Examples:
    key: str
    """A hash of all that they depend on."""
    tiles: list[list[Tile]]
    counts: list[int]
    failures: dict[str, str]


def write_prototype_files(
    pooler: PrototypePooler, title: str, names: Mapping[int, str], placer: Placer, slide_ids: Sequence[str], folder: str
) -> tuple[PrototypeFiles, dict[str, str]]:
    """With the slides that could not be read. A tile cannot be judged unseen, so those with no file are passed over."""
    records = [placer.records[slide_id] for slide_id in slide_ids]
    threads = thread_count(any(storage.is_remote(record.source or "") for record in records))
    places = {record.slide_id: files for record, files in on_threads(placer.scans.whereabouts, records, threads)}
    searched = [slide_id for slide_id in slide_ids if places[slide_id]] or list(slide_ids)
    notes = []
    if missing := sum(not files for files in places.values()):
        effect = "No tile can be shown" if missing == len(slide_ids) else "The nearest tiles come from the others"
        notes.append(f"No file was found for {count(missing, 'slide')}. {effect}. Give them with --slides.")

    inputs = [(placer.records[slide_id].file, places[slide_id]) for slide_id in searched]
    key = hashlib.sha256(repr((identity(pooler), type(pooler).__name__, placer.tile_px, inputs)).encode()).hexdigest()
    examples = _kept(cache := f"{folder}/prototypes.cache.json", key)
    if not (reused := examples is not None):
        examples = _gather(key, pooler, placer, searched)
        storage.write_bytes(cache, json.dumps(asdict(examples)).encode())
    assert examples

    names_file = f"{folder}/prototypes-{identity(pooler)}.csv"
    if not offer_names_file(names_file, pooler, names):
        notes.append(f"{basename(names_file)} has other names than the lake. To use them, give it with --names.")
    total = max(1, sum(examples.counts))
    strips = [
        Strip(f"{called(number, names)}: nearest to {members / total:.1%} of the tiles", colour_of(number), tiles)
        for number, (tiles, members) in enumerate(zip(examples.tiles, examples.counts, strict=True))
    ]
    scope = f"{count(sum(examples.counts), 'tile')} of {count(len(searched), 'slide')} in {placer.features.name}"
    page = render(
        "prototype_page.html", made_by=title, scope=scope, file=basename(names_file), strips=strips, notes=notes
    )
    storage.write_bytes(location := f"{folder}/prototypes.html", page.encode())
    named = [names.get(number) for number in range(len(strips))]
    return PrototypeFiles(location, names_file, named, len(searched), reused, notes), examples.failures


def _kept(location: str, key: str) -> _Examples | None:
    """Those of an earlier run. What failed then may work now."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        kept = json.loads(storage.read_bytes(location))
        if kept["key"] == key and not kept["failures"]:
            return _Examples(key, [[Tile(**tile) for tile in own] for own in kept["tiles"]], kept["counts"], {})
    return None


def _gather(key: str, pooler: PrototypePooler, placer: Placer, slide_ids: Sequence[str]) -> _Examples:
    chosen, counts, failures = find_nearest(placer.features, slide_ids, pooler)
    by_slide: dict[str, list[Near]] = {}
    for near in (near for own in chosen for near in own):
        by_slide.setdefault(near.slide_id, []).append(near)
    tiles: dict[Near, Tile] = {}
    with tally("reading tiles", len(by_slide)) as advance:
        for slide_id, own in by_slide.items():
            try:
                tiles.update(zip(own, _read(placer, slide_id, [near.row for near in own]), strict=True))
            except (RefusedError, SlideError, OSError) as error:
                failures[slide_id] = f"Its tiles are missing from the page of prototypes. {error}"
            advance()
    return _Examples(key, [[tiles[near] for near in own if near in tiles] for own in chosen], counts, failures)


def _read(placer: Placer, slide_id: str, rows: list[int]) -> list[Tile]:
    corners, captions = placer.corners(slide_id)[rows], [slide_id] * len(rows)
    if not placer.scans.whereabouts(placer.records[slide_id]):
        return read_gallery(None, placer.features.recipe, 0, corners, captions)
    slide = placer.place(slide_id)
    with slide.opened() as reader:
        return read_gallery(reader, placer.features.recipe, slide.tile_px, corners, captions)

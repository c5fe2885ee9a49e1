"""One feature file to one slide of a set: read, checked and written, ready to commit."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slidelake import storage
from slidelake.errors import SlideError, StoppedError
from slidelake.lake.bags import SCHEMAS, Bag, Written, write_bag
from slidelake.lake.foreign.patches import with_patches
from slidelake.lake.foreign.placing import place
from slidelake.lake.foreign.reading import (
    blaming_the_file,
    describe,
    digest,
    open_whole,
    read_contents,
    rows_and_dimension,
)
from slidelake.lake.foreign.statements import Statement, read_statement
from slidelake.lake.foreign.survey import conflicts
from slidelake.lake.recipes import Recipe, table_kind
from slidelake.lake.records import SlideRecord
from slidelake.slides.file_kinds import suffix
from slidelake.slides.source import Source

_ROUNDED = "float64 values were rounded to float32"
_MISMATCHED = "A separate file of coordinates was left out, since it is damaged or lists other tiles"


class Imported(NamedTuple):
    slide: Written
    notes: tuple[str, ...] = ()
    """What the user should know of a slide that did not fail."""


def failure(source: Source, error: SlideError) -> Imported:
    return Imported(Written(replace(_record(source), error=f"{source.location}: {error}")))


def _record(source: Source) -> SlideRecord:
    facts: dict[str, Any] = {"source": source.location, "size": source.size, "modified_ns": source.modified_ns}
    return SlideRecord(source.slide_id, "failed", reader=suffix(source.files[0])[1:], **facts)


@dataclass(frozen=True)
class Importer:
    table_location: str
    recipe: Recipe
    """As stated, so with None for an unknown encoder."""
    slide_mpp: float | None

    def __call__(self, source: Source) -> Imported | StoppedError:
        """A lake that cannot be written to is no file's fault, and is returned so that it stops the run."""
        notes: list[str] = []
        try:
            with blaming_the_file():
                record, bag = self._read(source, notes)
                source.check_unchanged()
        except SlideError as error:
            return failure(source, error)
        if not bag:
            return Imported(Written(record))
        try:
            return Imported(write_bag(self.table_location, SCHEMAS[table_kind(self.recipe)], record, bag), (*notes,))
        except OSError as error:
            return StoppedError(f"Cannot write to {self.table_location}: {storage.explain(error)}")

    def _read(self, source: Source, notes: list[str]) -> tuple[SlideRecord, Bag | None]:
        with open_whole(source.files[0]) as opened:
            contents = read_contents(source.files[0], opened)
            digests = [digest(opened)]
        rows, dimension = rows_and_dimension(contents)
        for file in source.files[1:]:
            with open_whole(file) as opened:
                digests.append(digest(opened))
                joined = with_patches(contents, file, opened) if rows and self.recipe["level"] == "tile" else contents
            notes += [] if joined else [_MISMATCHED]
            contents = joined or contents
        statement = read_statement(source.location, contents.attributes)
        scans = {"manifest": source.mpp, "file": statement.scan_mpp, "option": self.slide_mpp}
        origin, mpp = next(((origin, mpp) for origin, mpp in scans.items() if mpp), (None, None))
        record = replace(
            _record(source), fingerprint="+".join(digests), precision=contents.dtype, mpp=mpp, mpp_source=origin
        )
        if not rows:
            return replace(record, status="empty"), None

        self._check_fits(describe(contents, statement))
        embeddings = _finite(np.asarray(contents.values).reshape(rows, dimension))
        notes += [_ROUNDED] * (contents.dtype == "float64")
        if self.recipe["level"] == "slide":  # TRIDENT leaves the tiles' coordinates beside a slide's vector
            return replace(record, status="done"), Bag(embeddings, None, None)
        coords, note = (None, None) if contents.coords is None else place(contents.coords, rows, statement, mpp)
        notes += filter(None, [note])
        tile_px = self._tile_px(statement, mpp)
        return replace(record, status="done", n_tiles=rows, tile_px=tile_px), Bag(embeddings, coords, tile_px)

    def _check_fits(self, stated: dict[str, Any]) -> None:
        for key in conflicts(stated, self.recipe):
            own = "unstated" if self.recipe[key] is None else repr(self.recipe[key])
            raise SlideError(f"Its {key} is {stated[key]!r}, and the set's is {own}. Ingest it into another set.")

    def _tile_px(self, statement: Statement, scan_mpp: float | None) -> int | None:
        mpp, tile = self.recipe["mpp"], self.recipe["tile"]
        tile_um = statement.tile_um or (mpp and tile and mpp * tile)
        return statement.tile_px or (round(tile_um / scan_mpp) if tile_um and scan_mpp else None)


def _finite(values: NDArray[Any]) -> NDArray[np.float32]:
    with np.errstate(over="ignore", invalid="ignore"):
        embeddings = np.ascontiguousarray(values, np.float32)
    if bad := np.count_nonzero(~np.isfinite(embeddings).all(axis=1)):
        raise SlideError(
            f"{bad:,} of its {len(values):,} rows hold NaN, or values beyond float32. Extract the slide again; "
            "float16 inference is the usual cause."
        )
    return embeddings

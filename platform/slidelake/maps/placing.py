"""Where a slide's tiles lie, how large they are, and what they can be drawn on."""

from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass

import numpy as np

from slidelake.arrays import Ints
from slidelake.errors import RefusedError, SlideError
from slidelake.lake.bags import read_coords
from slidelake.lake.delta_log import DataFile
from slidelake.lake.feature_set import FeatureSet
from slidelake.lake.records import SlideRecord
from slidelake.maps.scans import Scans
from slidelake.slides.grid import MAX_TILE_PX, tile_side
from slidelake.slides.readers.base import Reader
from slidelake.slides.readers.opening import open_slide
from slidelake.slides.resolution import choose_mpp
from slidelake.slides.source import Source

_FEWEST_NEIGHBOURS = 3


@dataclass(frozen=True)
class Placed:
    slide_id: str
    file: DataFile
    tile_px: int
    mpp: float | None
    source: Source | None
    notes: list[str]

    def opened(self) -> AbstractContextManager[Reader | None]:
        return open_slide(self.source) if self.source else nullcontext()


class Placer:
    def __init__(self, features: FeatureSet, scans: Scans, tile_px: int | None) -> None:
        self.features, self.scans, self.tile_px = features, scans, tile_px
        self.records, self._files = features.records(), features.files_of()

    def corners(self, slide_id: str) -> Ints:
        """[N, 2]"""
        if slide_id not in self._files:
            raise self.features.lacks(slide_id)
        corners = read_coords(self.features.tiles.location, self._files[slide_id])
        if corners is None:
            raise RefusedError(
                f"The features of {slide_id!r} in {self.features.name!r} have no coordinates, so nothing says where "
                "their tiles lie. Ingest files that have `coords`, or their `patches` files too, or extract the slide."
            )
        return corners

    def place(self, slide_id: str) -> Placed:
        corners = self.corners(slide_id)
        record = self.records[slide_id]
        source, mpp, notes = self.scans.find(record), record.mpp, []
        if not source:
            notes.append(
                f"{self.scans.absence(record)}, so the map is on a blank ground, and the GeoJSON lacks the offset that "
                "QuPath needs for an MRXS or SCN. Give the slide with --slides."
            )
        elif self.scans.ingested:
            with open_slide(source) as reader:
                _check_covers(reader, source, corners)
                with suppress(SlideError):
                    mpp = choose_mpp(reader.resolution, source.mpp or mpp, None)[0]
            notes.append("The slide's file was matched by its id alone. Check that the tiles lie on its tissue.")
        if not (tile_px := self._stated_side(record, mpp)):
            tile_px = _spacing(slide_id, corners)
            notes.append(
                f"The set does not record the size of a tile, so each is drawn as wide as their spacing, {tile_px:,} "
                "px. If they overlapped, give it with --tile-px."
            )
        if tile_px > MAX_TILE_PX:
            raise RefusedError(f"The tiles of {slide_id!r} are {tile_px:,} px wide, and the limit is {MAX_TILE_PX:,}.")
        return Placed(slide_id, self._files[slide_id], tile_px, mpp, source, notes)

    def _stated_side(self, record: SlideRecord, mpp: float | None) -> int | None:
        tile, scale = self.features.recipe.get("tile"), self.features.recipe.get("mpp")
        return record.tile_px or self.tile_px or (tile_side(tile, scale, mpp) if tile and scale and mpp else None)


def _check_covers(reader: Reader, source: Source, corners: Ints) -> None:
    base, (x, y) = reader.levels[0], corners.max(axis=0)
    if x >= base.width or y >= base.height:
        raise RefusedError(
            f"{source.location} is not the slide that was encoded: it is {base.width:,} x {base.height:,} px, and "
            f"tiles start as far out as {x:,} across and {y:,} down. Give the scan that the features came from."
        )


def _spacing(slide_id: str, corners: Ints) -> int:
    """The step of the tiles' grid: the distance at which most of them have their neighbours in a row or a column."""
    gaps = []
    for along in (0, 1):
        steps = np.diff(corners[np.lexsort((corners[:, along], corners[:, 1 - along]))], axis=0)
        gaps.append(steps[(steps[:, 1 - along] == 0) & (steps[:, along] > 0), along])
    sizes, counts = np.unique(np.concatenate(gaps), return_counts=True)
    if counts.max(initial=0) < max(_FEWEST_NEIGHBOURS, len(corners) / 2, counts.sum() / 2):
        raise RefusedError(
            f"The set does not record the size of the tiles of {slide_id!r}, and they form no grid that tells it. "
            "Give a tile's side in level-0 pixels with --tile-px."
        )
    return int(sizes[counts.argmax()])

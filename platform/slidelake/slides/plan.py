"""Planning one slide: its resolution, its tissue, and the tiles to read."""

from dataclasses import dataclass, replace

import numpy as np

from slidelake.errors import SlideError
from slidelake.slides.colour import fit_macenko
from slidelake.slides.grid import Corners, reading_order, select_tiles, tile_side
from slidelake.slides.preview import draw_preview
from slidelake.slides.readers.base import Reader, ReaderName
from slidelake.slides.readers.opening import open_slide
from slidelake.slides.resolution import MppSource, check_fine_enough, choose_mpp
from slidelake.slides.settings import TileSettings
from slidelake.slides.source import Source, fingerprint
from slidelake.slides.thumbnail import read_thumbnail
from slidelake.slides.tiles import Route, Tiling, read_tiles, routes
from slidelake.slides.tissue import Tissue, check_brightfield, find_tissue
from slidelake.slides.user_mask import read_mask

_STAIN_SAMPLE_TILES = 32


@dataclass(frozen=True)
class SlidePlan:
    source: Source
    fingerprint: str
    mask_fingerprint: str | None
    size: tuple[int, int]
    mpp: float
    mpp_source: MppSource
    tissue_mm2: float
    ink_mm2: float
    preview: bytes
    tiling: Tiling
    corners: Corners  # in reading order
    routes: list[Route]  # fastest first
    kind: str  # slides of one kind lose the same by each route, so one check serves them all


def plan_slide(
    source: Source,
    settings: TileSettings,
    *,
    slide_mpp: float | None = None,
    reader_name: ReaderName | None = None,
    band: int = 16,
) -> SlidePlan:
    """Raises SlideError for a slide that cannot be extracted. `band` is the height, in tiles, of a block."""
    source.check_unchanged()
    with open_slide(source, reader_name) as reader:
        base = reader.levels[0]
        mpp, mpp_source = choose_mpp(reader.resolution, source.mpp, slide_mpp)
        thumbnail = read_thumbnail(reader, mpp)
        if thumbnail.unreadable.all():
            raise SlideError("None of the file's pixels can be decoded. Copy or export it again.")
        check_brightfield(thumbnail)
        check_fine_enough(mpp, settings.mpp)
        tiling = Tiling(tile_side(settings.tile, settings.mpp, mpp), settings.tile, settings.icc)

        if source.mask:
            found = Tissue(read_mask(source.mask, reader, thumbnail), np.zeros_like(thumbnail.unreadable))
            wanted = found.tissue
        else:
            found = find_tissue(thumbnail, keep_ink=settings.keep_ink)
            # Damage may hide tissue. Its tiles are planned, so that they are read or else counted.
            wanted = found.tissue | thumbnail.unreadable
        size = (base.width, base.height)
        corners = select_tiles(
            wanted, thumbnail.downsample, size, tiling.tile_px, settings.overlap, settings.min_tissue
        )
        if settings.stain and len(corners):
            sample = evenly_spread(corners, _STAIN_SAMPLE_TILES)
            tiles, readable = read_tiles(reader, Route(reader.name, "exact"), tiling, sample)
            tiling = replace(tiling, stain_map=fit_macenko(tiles[readable]))
        ways = routes(reader, tiling)
        plan = SlidePlan(
            source=source,
            fingerprint=fingerprint(source.files),
            mask_fingerprint=fingerprint([source.mask]) if source.mask else None,
            size=size,
            mpp=mpp,
            mpp_source=mpp_source,
            tissue_mm2=thumbnail.area_mm2(found.tissue),
            ink_mm2=thumbnail.area_mm2(found.ink),
            preview=draw_preview(thumbnail, found, corners, tiling.tile_px),
            tiling=tiling,
            corners=reading_order(corners, 1 if base.strips else band * tiling.tile_px),
            routes=ways,
            kind=_kind(reader, tiling, ways),
        )
    source.check_unchanged()
    return plan


def evenly_spread(corners: Corners, count: int) -> Corners:
    return corners.take(np.unique(np.linspace(0, len(corners) - 1, count).round().astype(int)), axis=0)


def _kind(reader: Reader, tiling: Tiling, ways: list[Route]) -> str:
    levels = [(route.decoding, reader.levels[route.level]) for route in ways]
    scales = " ".join(f"{decoding}:{level.downsample:.1f}/{level.shrink}" for decoding, level in levels)
    return f"{reader.name} {reader.resolution.vendor} {reader.codec} {tiling.tile_px / tiling.tile:.1f}x {scales}"

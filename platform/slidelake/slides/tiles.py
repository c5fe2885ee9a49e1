"""Reading a block of tiles at the encoder's scale."""

from dataclasses import dataclass
from math import ceil, floor
from typing import Literal

import numpy as np

from slidelake.pixels import Box, Pixels, resize
from slidelake.slides.colour import StainMap, normalise_stain, srgb_converter
from slidelake.slides.grid import Corners
from slidelake.slides.readers.base import Reader, ReaderName, Region
from slidelake.slides.thumbnail import Mask

Decoding = Literal["pyramid", "scaled", "full", "exact"]

# A level may be this much coarser than the target, so that "40x" scans of 0.25 to 0.275 µm/px decode at half scale.
_LEVEL_SLACK = 1.1
_MAX_GROUP_BYTES = 256 << 20  # of pixels not yet resized


@dataclass(frozen=True)
class Route:
    """One way to get a slide's tiles.

    `pyramid` reads a stored lower level, `scaled` decodes level 0's JPEG tiles smaller, `full` decodes
    level 0 whole, and `exact` does so and resizes with Pillow, as the plain pipeline does.
    """

    reader: ReaderName
    decoding: Decoding
    level: int = 0


@dataclass(frozen=True)
class Tiling:
    """What a tile of one slide is: `tile_px` level-0 pixels a side, resized to `tile`, then recoloured."""

    tile_px: int
    tile: int
    icc: bool = False
    stain_map: StainMap | None = None


def routes(reader: Reader, tiling: Tiling) -> list[Route]:
    """The ways to read this slide, fastest first."""
    levels = reader.levels
    limit = max(1, _LEVEL_SLACK * tiling.tile_px / tiling.tile)
    usable = [index for index, level in enumerate(levels) if level.downsample <= limit]
    pyramid = max(usable, key=lambda i: (levels[i].downsample / levels[i].shrink, levels[i].shrink))
    scaled = max((i for i in usable if levels[i].downsample == levels[i].shrink), key=lambda i: levels[i].shrink)
    shortcuts = [Route(reader.name, "pyramid", pyramid)] if pyramid != scaled else []
    shortcuts += [Route(reader.name, "scaled", scaled)] if scaled else []
    return [*shortcuts, Route(reader.name, "full"), Route(reader.name, "exact")]


def read_tiles(
    reader: Reader, route: Route, tiling: Tiling, corners: Corners, out: Pixels | None = None
) -> tuple[Pixels, Mask]:
    """[N, tile, tile, 3] tiles, and which could be read. The others' pixels mean nothing."""
    downsample = reader.levels[route.level].downsample
    profile = reader.icc_profile() if tiling.icc else None
    to_srgb = srgb_converter(profile) if profile else None
    tiles = np.empty((len(corners), tiling.tile, tiling.tile, 3), np.uint8) if out is None else out
    readable = np.zeros(len(corners), bool)
    group = max(1, int(_MAX_GROUP_BYTES / (3 * (tiling.tile_px / downsample) ** 2)))
    for start in range(0, len(corners), group):
        windows = [_window(x, y, tiling.tile_px, downsample) for x, y in corners[start : start + group].tolist()]
        in_place = all(box == (0, 0, tiling.tile, tiling.tile) for _, box in windows)
        regions = [region for region, _ in windows]
        for number, pixels in reader.read_many(route.level, regions, tiles[start:] if in_place else None):
            if pixels is None:
                continue
            tile = resize(pixels, tiling.tile, "bicubic", exact=route.decoding == "exact", box=windows[number][1])
            tile = to_srgb(tile) if to_srgb else tile
            # NumPy skips the copy when the tile is already in its place.
            tiles[start + number] = normalise_stain(tile, tiling.stain_map) if tiling.stain_map else tile
            readable[start + number] = True
    return tiles, readable


def _window(x: int, y: int, side: int, downsample: float) -> tuple[Region, Box]:
    """The whole pixels of a level under a tile, and the tile's exact place within them."""
    # Multiples of 1/256 add and subtract without rounding, so the box never leaves the region.
    left, top, right, bottom = (round(256 * at / downsample) / 256 for at in (x, y, x + side, y + side))
    x0, y0 = floor(left), floor(top)
    return Region(x0, y0, ceil(right) - x0, ceil(bottom) - y0), (left - x0, top - y0, right - x0, bottom - y0)

"""A whole slide at low magnification, read in bounded pieces from the smallest level that serves."""

from dataclasses import dataclass
from math import ceil, sqrt
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from slidelake.pixels import Pixels
from slidelake.slides.readers.base import Level, Reader, Region

Mask = NDArray[np.bool_]

_MICRONS_PER_PIXEL = 8
_MAX_PIXELS = 4_000_000
_PIECE_PX = 2048


@dataclass(frozen=True)
class Thumbnail:
    pixels: Pixels
    unreadable: Mask  # where the file is damaged; `pixels` is white there
    downsample: float  # level-0 pixels to one of these
    mpp: float

    def area_mm2(self, mask: Mask) -> float:
        return float(np.count_nonzero(mask) * (self.mpp / 1000) ** 2)


class Shrunk(NamedTuple):
    pixels: Pixels
    unreadable: Mask
    downsample: float
    corner: tuple[float, float]  # in level-0 pixels


def read_thumbnail(reader: Reader, slide_mpp: float) -> Thumbnail:
    """About 8 µm/px, and coarser only for a scan too large for four megapixels."""
    base = reader.levels[0]
    wanted = max(_MICRONS_PER_PIXEL / slide_mpp, sqrt(base.width * base.height / _MAX_PIXELS), 1)
    pixels, unreadable, downsample, _ = read_shrunk(reader, wanted)
    return Thumbnail(pixels, unreadable, downsample, downsample * slide_mpp)


def read_shrunk(reader: Reader, wanted: float, part: Region | None = None) -> Shrunk:
    """The slide, or a `part` of level 0, with about `wanted` level-0 pixels to one. That is 1 or more."""
    # The coarsest stored level wins, since it has the fewest bytes to decode.
    index, level = max(
        ((index, level) for index, level in enumerate(reader.levels) if level.downsample <= 1.1 * wanted),
        key=lambda entry: (entry[1].downsample / entry[1].shrink, entry[1].shrink),
    )
    factor = ceil(wanted / level.downsample / 1.1)
    left, top, right, bottom = 0, 0, level.width, level.height
    if part:
        left, top = (int(at / level.downsample) for at in (part.x, part.y))
        right, bottom = (ceil(at / level.downsample) for at in (part.x + part.width, part.y + part.height))
    height, width = ceil((bottom - top) / factor), ceil((right - left) / factor)
    pixels = np.full((height, width, 3), 255, np.uint8)
    unreadable = np.zeros((height, width), bool)

    def fill(x: int, y: int, columns: int, rows: int) -> None:
        columns, rows = min(columns, width - x), min(rows, height - y)
        if columns <= 0 or rows <= 0:
            return
        region = Region(left + x * factor, top + y * factor, columns * factor, rows * factor)
        piece = reader.read(index, region)
        if piece is not None:
            pixels[y : y + rows, x : x + columns] = np.asarray(Image.fromarray(piece).reduce(factor))
        # Otherwise halve until the damage is cornered, to about the size of one stored tile.
        elif max(columns, rows) <= max(8, 128 // level.shrink // factor):
            spare = _from_finer_levels(reader, level, region, (columns, rows))
            pixels[y : y + rows, x : x + columns] = 255 if spare is None else spare
            unreadable[y : y + rows, x : x + columns] = spare is None
        elif columns >= rows:
            fill(x, y, columns // 2, rows)
            fill(x + columns // 2, y, columns - columns // 2, rows)
        else:
            fill(x, y, columns, rows // 2)
            fill(x, y + rows // 2, columns, rows - rows // 2)

    side = max(1, _PIECE_PX // level.shrink // factor)
    across, down = (width, max(1, side * side // width)) if level.strips else (side, side)
    for y in range(0, height, down):
        for x in range(0, width, across):
            fill(x, y, across, down)
    return Shrunk(pixels, unreadable, level.downsample * factor, (left * level.downsample, top * level.downsample))


def _from_finer_levels(reader: Reader, damaged: Level, region: Region, size: tuple[int, int]) -> Pixels | None:
    """A damaged region of a low level, as a sound level shows it. The tiles do not depend on the low one."""
    finer = {
        level.downsample / level.shrink: index  # each stored level once, at its smallest decoding
        for index, level in enumerate(reader.levels)
        if level.downsample / level.shrink < damaged.downsample / damaged.shrink
    }
    for _, index in sorted(finer.items(), reverse=True):
        scale = damaged.downsample / reader.levels[index].downsample
        piece = reader.read(index, Region(*(ceil(scale * value) for value in region)))
        if piece is not None:
            return np.asarray(Image.fromarray(piece).resize(size, Image.Resampling.BOX))
    return None

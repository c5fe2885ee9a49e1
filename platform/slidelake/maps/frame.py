"""The part of a slide that a map shows, and turning tiles and the slide itself into its pixels."""

from dataclasses import dataclass
from math import ceil

import numpy as np
from PIL import Image

from slidelake.arrays import Floats, Ints
from slidelake.slides.readers.base import Reader, Region
from slidelake.slides.thumbnail import read_shrunk

_SIDE_PX = 1200
_MARGIN = 0.03
_MARGIN_TILES = 2


@dataclass(frozen=True)
class Frame:
    region: Region
    """In level-0 pixels."""

    @classmethod
    def around(cls, corners: Ints, tile_px: int, reader: Reader | None) -> "Frame":
        """The tiles and a margin, since most of a scan may be glass."""
        low, high = corners.min(axis=0), corners.max(axis=0) + tile_px
        margin = max(_MARGIN_TILES * tile_px, int(_MARGIN * (high - low).max()))
        low, high = low - margin, high + margin
        if reader:
            low, high = np.maximum(low, 0), np.clip(high, 1, (reader.levels[0].width, reader.levels[0].height))
        return cls(Region(*low.tolist(), *(high - low).tolist()))

    @property
    def downsample(self) -> float:
        return max(self.region.width, self.region.height) / _SIDE_PX

    @property
    def size(self) -> tuple[int, int]:
        """Width and height."""
        return ceil(self.region.width / self.downsample - 1e-6), ceil(self.region.height / self.downsample - 1e-6)

    def locate(self, points: Ints | Floats) -> Floats:
        """[N, 2], from level-0 pixels to the map's."""
        return np.asarray((points - self.region[:2]) / self.downsample)

    def sums(self, corners: Ints, tile_px: int, values: Floats) -> Floats:
        """[height, width]: the sum of `values`, [N], over the tiles on each pixel. A tile has a pixel at least."""
        width, height = self.size
        low = np.rint(self.locate(corners)).astype(int).clip(0, (width - 1, height - 1))
        high = np.rint(self.locate(corners + tile_px)).astype(int).clip(low + 1, (width, height))
        # A rectangle is the running sum of its four corners, so the cost does not depend on the tiles' size.
        marks = np.zeros((height + 1, width + 1))
        for xs, ys, sign in ((low, low, 1), (high, low, -1), (low, high, -1), (high, high, 1)):
            np.add.at(marks, (ys[:, 1], xs[:, 0]), sign * values.astype(float))
        return marks.cumsum(axis=0, out=marks).cumsum(axis=1, out=marks)[:-1, :-1]

    def read(self, reader: Reader) -> Image.Image:
        """From the scan itself, and never from its label or overview."""
        shrunk = read_shrunk(reader, max(1, self.downsample / 1.5), self.region)
        picture = Image.fromarray(shrunk.pixels)
        low = (np.array(self.region[:2]) - shrunk.corner) / shrunk.downsample
        high = np.minimum(low + np.array(self.size) * self.downsample / shrunk.downsample, picture.size)
        return picture.resize(self.size, Image.Resampling.BICUBIC, (*np.maximum(low, 0), *high))

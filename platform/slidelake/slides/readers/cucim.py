"""cuCIM, for tiled TIFF and SVS."""

from collections.abc import Sequence
from math import ceil

import numpy as np
from cucim.clara import CuImage

from slidelake.pixels import Pixels
from slidelake.slides.readers.base import Reads, Region, RegionReader, UnsupportedError
from slidelake.slides.readers.tiff import TiffReader

_CODECS = ("jpeg rgb", "jpeg ycbcr", "aperio_jp2000_rgb rgb", "adobe_deflate rgb", "deflate rgb", "lzw rgb", "none rgb")

CuImage.cache("per_process", memory_capacity=64)  # MB; without it neighbouring reads decode shared tiles again


class CucimReader(RegionReader):
    """cuCIM returns garbage for a damaged tile and raises nothing.

    So the direct reader checks each stored tile first, at the smallest scale that it can decode.
    It also supplies the metadata: cuCIM's spacing is 1 whatever the file says.
    """

    name = "cucim"

    def __init__(self, path: str) -> None:
        self._guard = guard = TiffReader(path)
        try:
            if guard.codec not in _CODECS or guard.levels[0].strips or guard.resolution.vendor == "ome":
                raise ValueError("it reads only SVS and tiled TIFF in JPEG, deflate or LZW")
            self._image = CuImage(path)
        except (ValueError, RuntimeError) as error:
            guard.close()
            raise UnsupportedError(str(error)) from error
        self.codec, self.resolution = guard.codec, guard.resolution
        sizes = list(self._image.resolutions["level_dimensions"])
        self.levels = [lv for lv in guard.levels if lv.shrink == 1 and (lv.width, lv.height) in sizes]
        if self.levels[:1] != [guard.levels[0]] or self._image.shape[2] != 3:
            self.close()
            raise UnsupportedError("it does not see the scan as RGB")
        self._own_levels = [sizes.index((level.width, level.height)) for level in self.levels]
        self._own_downsamples = self._image.resolutions["level_downsamples"]

    def read_many(self, level: int, regions: Sequence[Region], out: Pixels | None = None) -> Reads:
        levels = self._guard.levels
        smallest = levels.index(self.levels[level])
        while smallest + 1 < len(levels) and levels[smallest + 1].shrink > 1:
            smallest += 1
        shrunk = [_shrink(region, levels[smallest].shrink) for region in regions]
        damaged = {number for number, pixels in self._guard.read_many(smallest, shrunk) if pixels is None}
        yield from ((number, None) for number in damaged)
        sound = [number for number in range(len(regions)) if number not in damaged]
        yield from ((sound[at], pixels) for at, pixels in super().read_many(level, [regions[n] for n in sound]))

    def icc_profile(self) -> bytes | None:
        return self._guard.icc_profile()

    def close(self) -> None:
        self._guard.close()
        self._image.close()

    def _read(self, level: int, region: Region) -> Pixels | None:
        stored = self._guard.levels.index(self.levels[level])
        if self._guard.has_gaps(stored, region):  # cuCIM paints those black in some formats
            return self._guard.read(stored, region)
        own = self._own_levels[level]
        # It takes a level-0 corner, divides by its downsample and rounds down.
        corner = [ceil((at + 0.01) * self._own_downsamples[own]) if own else at for at in region[:2]]
        try:
            return np.asarray(self._image.read_region(corner, (region.width, region.height), own))
        except (ValueError, RuntimeError):
            return None


def _shrink(region: Region, factor: int) -> Region:
    left, top = region.x // factor, region.y // factor
    right, bottom = ceil((region.x + region.width) / factor), ceil((region.y + region.height) / factor)
    return Region(left, top, right - left, bottom - top)

"""Direct decoding of TIFF, SVS and OME-TIFF: each stored tile once, and at the scale needed."""

import logging
from collections.abc import Sequence
from math import ceil

import numpy as np
from cachetools import LRUCache
from tifffile import TiffFile

from slidelake import storage
from slidelake.errors import SlideError
from slidelake.pixels import Pixels
from slidelake.slides.readers.base import Level, Reader, Region, UnsupportedError, true_downsample
from slidelake.slides.readers.tiff_layout import scan_levels, stated_resolution
from slidelake.slides.readers.tiff_segments import Segments

# Enough for a few columns of a band of tiles, or for the strips under one row of them.
_TILE_CACHE_BYTES = 32 << 20
_STRIP_CACHE_BYTES = 256 << 20

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # damage is reported as the slide's error


class TiffReader(Reader):
    name = "tiff"

    def __init__(self, location: str) -> None:
        self._file = storage.open_file(location)
        self._remote = storage.is_remote(location)
        try:
            tiff = TiffFile(self._file, name="slide")
            images = scan_levels(tiff)
            stored = [Segments(pages) for pages in images]
            self._page = images[0][0]
            self.resolution = stated_resolution(tiff, self._page)
        except Exception as error:  # a damaged header fails in any way at all
            self._file.close()
            if isinstance(error, SlideError | OSError | MemoryError):
                raise
            raise UnsupportedError(f"the header is damaged, or is not a TIFF's ({error})") from error
        self.codec = f"{self._page.compression.name} {self._page.photometric.name}".lower()

        base = stored[0]
        self._segments = [segments for segments in stored for _ in segments.shrinks]
        self.levels = [_level(base, segments, shrink) for segments in stored for shrink in segments.shrinks]
        budget = _STRIP_CACHE_BYTES if base.strips else _TILE_CACHE_BYTES
        largest = max(segments.width * segments.height * 4 for segments in stored)
        self._decoded: LRUCache[tuple[int, int], Pixels] = LRUCache(max(budget, largest), lambda a: a.size)
        self._fetched: dict[tuple[int, int], bytes] = {}

    def prefetch(self, level: int, regions: Sequence[Region]) -> None:
        if not self._remote:
            return
        segments, shrink = self._segments[level], self.levels[level].shrink
        inside = [self._clip(level, region) for region in regions]
        needed = {i for box in inside if box.width and box.height for i, _, _ in segments.under(box, shrink)}
        ranges = [part for index in needed if (level, index) not in self._decoded for part in segments.ranges(index)]
        self._fetched = dict(zip(ranges, storage.read_ranges(self._file, ranges), strict=True))

    def has_gaps(self, level: int, region: Region) -> bool:
        """Whether the scanner stored nothing for some of `region`."""
        segments = self._segments[level]
        return not all(segments.ranges(i) for i, _, _ in segments.under(region, self.levels[level].shrink))

    def icc_profile(self) -> bytes | None:
        profile: bytes | None = self._page.iccprofile
        return profile

    def close(self) -> None:
        self._file.close()

    def _read(self, level: int, region: Region) -> Pixels:
        segments, shrink = self._segments[level], self.levels[level].shrink
        segment_width, segment_height = segments.width // shrink, segments.height // shrink
        x, y, width, height = region
        pixels = np.empty((height, width, 3), np.uint8)
        for index, left, top in segments.under(region, shrink):
            x0, x1 = max(x, left), min(x + width, left + segment_width)
            y0, y1 = max(y, top), min(y + height, top + segment_height)
            segment = self._segment(level, index)
            part = self.background if segment is None else segment[y0 - top : y1 - top, x0 - left : x1 - left]
            pixels[y0 - y : y1 - y, x0 - x : x1 - x] = part
        return pixels

    def _segment(self, level: int, index: int) -> Pixels | None:
        pixels = self._decoded.get((level, index))
        if pixels is None and (ranges := self._segments[level].ranges(index)):
            if ranges[0] in self._fetched:
                planes = [self._fetched[part] for part in ranges]
            else:
                planes = storage.read_ranges(self._file, ranges)
            pixels = self._segments[level].decode(index, planes, self.levels[level].shrink)
            self._decoded[level, index] = pixels
        return pixels


def _level(base: Segments, segments: Segments, shrink: int) -> Level:
    width, height = segments.image_width, segments.image_height
    downsample = true_downsample((base.image_width, base.image_height), (width, height))
    return Level(ceil(width / shrink), ceil(height / shrink), downsample * shrink, shrink, segments.strips)

"""Direct decoding of TIFF, SVS and OME-TIFF: each stored tile once, and at the scale needed."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from math import ceil

import numpy as np
from tifffile import TiffFile

from slidelake import storage
from slidelake.errors import SlideError
from slidelake.pixels import Pixels
from slidelake.slides.readers.base import Level, Reader, Reads, Region, UnsupportedError, true_downsample
from slidelake.slides.readers.tiff_layout import scan_levels, stated_resolution
from slidelake.slides.readers.tiff_segments import Segments

_FETCH_BYTES = 32 << 20

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # damage is reported as the slide's error


class TiffReader(Reader):
    name = "tiff"

    def __init__(self, location: str) -> None:
        self._file = storage.open_file(location)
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
            raise UnsupportedError("the header is damaged, or the file is cut short") from error
        self.codec = f"{self._page.compression.name} {self._page.photometric.name}".lower()

        base = stored[0]
        self._segments = [segments for segments in stored for _ in segments.shrinks]
        self.levels = [_level(base, segments, shrink) for segments in stored for shrink in segments.shrinks]

    def read_many(self, level: int, regions: Sequence[Region], out: Pixels | None = None) -> Reads:
        """Decode each stored tile once, in the file's order, and scatter it while it is in the CPU's cache."""
        segments, shrink = self._segments[level], self.levels[level].shrink
        insides = [self._clip(level, region) for region in regions]
        uses = segments.uses(insides, shrink)
        parts_to_come = Counter(number for parts in uses.values() for number, _, _ in parts)
        canvases: dict[int, Pixels] = {}

        def new_canvas(number: int) -> Pixels:
            region = regions[number]
            canvas: Pixels = np.empty((region.height, region.width, 3), np.uint8) if out is None else out[number]
            if insides[number] != region:
                canvas[:] = self.background
            return canvas

        yield from ((number, new_canvas(number)) for number in range(len(regions)) if number not in parts_to_come)
        for index, planes in self._fetch(segments, sorted(uses)):
            if not parts_to_come:  # every region has met damage
                return
            pixels = segments.decode(index, planes, shrink)
            for number, target, source in uses[index]:
                if number not in parts_to_come:
                    continue
                if pixels is None:
                    del parts_to_come[number]
                    canvases.pop(number, None)
                    yield number, None
                    continue
                if number not in canvases:
                    canvases[number] = new_canvas(number)
                canvases[number][target] = pixels[source]
                parts_to_come[number] -= 1
                if not parts_to_come[number]:
                    parts_to_come.pop(number)
                    yield number, canvases.pop(number)

    def has_gaps(self, level: int, region: Region) -> bool:
        """Whether the scanner stored nothing for some of `region`."""
        segments = self._segments[level]
        return not segments.lengths[:, list(segments.uses([region], self.levels[level].shrink))].any(axis=0).all()

    def icc_profile(self) -> bytes | None:
        profile: bytes | None = self._page.iccprofile
        return profile

    def close(self) -> None:
        self._file.close()

    def _fetch(self, segments: Segments, indices: list[int]) -> Iterator[tuple[int, list[bytes]]]:
        """Each segment's bytes, plane by plane. Many are read at once, so that remote ones share requests."""
        offsets, lengths = segments.offsets[:, indices].T, segments.lengths[:, indices].T
        planes = lengths.shape[1]
        batch_of = np.cumsum(lengths.sum(axis=1)) // _FETCH_BYTES
        for batch in np.split(np.arange(len(indices)), np.flatnonzero(np.diff(batch_of)) + 1):
            ranges = zip(offsets[batch].ravel().tolist(), lengths[batch].ravel().tolist(), strict=True)
            data = storage.read_ranges(self._file, list(ranges))
            yield from ((indices[at], data[n * planes : (n + 1) * planes]) for n, at in enumerate(batch.tolist()))


def _level(base: Segments, segments: Segments, shrink: int) -> Level:
    width, height = segments.image_width, segments.image_height
    downsample = true_downsample((base.image_width, base.image_height), (width, height))
    return Level(ceil(width / shrink), ceil(height / shrink), downsample * shrink, shrink, segments.strips)

"""One stored level of a TIFF, as a grid of separately compressed tiles or strips."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from math import ceil

import numpy as np
import simplejpeg
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG

from slidelake.errors import SlideError
from slidelake.pixels import Pixels
from slidelake.slides.readers.base import Region
from slidelake.slides.readers.tiff_layout import Page

Window = tuple[slice, slice]

_MAX_SEGMENT_BYTES = 512 << 20
_RAW_STRIP_ROWS = 64
_J2K_START, _J2K_END = (b"\xff\x4f\xff\x51", b"\0\0\0\x0cjP  "), b"\xff\xd9"
_ADOBE_MARKER = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00"


class Segments:
    """Where each segment's bytes are, and how they become pixels. A segment has a range for each plane."""

    def __init__(self, pages: list[Page]) -> None:
        page = self._page = pages[0]
        self._pages = pages
        self.image_width, self.image_height = page.imagewidth, page.imagelength
        self.strips = not page.is_tiled
        self.width = page.imagewidth if self.strips else page.tilewidth
        self.height = min(page.rowsperstrip, page.imagelength) if self.strips else page.tilelength
        self.offsets = np.concatenate([np.asarray(page.dataoffsets, np.int64) for page in pages])
        self.lengths = np.concatenate([np.asarray(page.databytecounts, np.int64) for page in pages])
        separate = page.planarconfig == PLANARCONFIG.SEPARATE
        planes = len(pages) * (page.samplesperpixel if separate else 1)

        self._raw_rows = self.strips and planes == 1 and page.is_final and page.is_contiguous
        if self._raw_rows:  # uncompressed rows can be cut anywhere, however the writer grouped them
            row_bytes = self.width * page.samplesperpixel
            tops = np.arange(0, self.image_height, _RAW_STRIP_ROWS)
            self.height = _RAW_STRIP_ROWS
            self.offsets = self.offsets[0] + tops * row_bytes
            self.lengths = np.minimum(_RAW_STRIP_ROWS, self.image_height - tops) * row_bytes

        self._across = ceil(self.image_width / self.width)
        count = planes * self._across * ceil(self.image_height / self.height)
        if not len(self.offsets) == len(self.lengths) == count:
            raise SlideError(
                f"The header claims {self.image_width:,} x {self.image_height:,} pixels, which its list of "
                "stored tiles does not match. The file is damaged: copy or export it again."
            )
        if max(3 * self.width * self.height, self.lengths.max()) > _MAX_SEGMENT_BYTES:
            raise SlideError(
                f"The image is compressed in pieces of over {_MAX_SEGMENT_BYTES >> 20} MB. Save it as a tiled TIFF."
            )
        self.offsets, self.lengths = self.offsets.reshape(planes, -1), self.lengths.reshape(planes, -1)

        self._latest: tuple[int, int, Pixels | None] = (-1, 0, None)
        self._jpeg_head = None
        if page.compression == COMPRESSION.JPEG and planes == 1 and page.samplesperpixel == 3:
            # Tiles leave out the tables that they share, and Aperio's do not say that they are RGB.
            transform = b"\x01" if page.photometric == PHOTOMETRIC.YCBCR else b"\x00"
            self._jpeg_head = b"\xff\xd8" + _ADOBE_MARKER + transform + (page.jpegtables or b"")[2:-2]

    @property
    def shrinks(self) -> tuple[int, ...]:
        """The factors by which a segment can be decoded smaller, skipping work."""
        scalable = self._jpeg_head and not self.strips and self.width % 8 == self.height % 8 == 0
        return (1, 2, 4, 8) if scalable else (1,)

    def uses(self, regions: Sequence[Region], shrink: int) -> dict[int, list[tuple[int, Window, Window]]]:
        """For each segment under `regions`: which of them it goes into, where, and which part of it."""
        uses = defaultdict(list)
        for number, (x, y, width, height) in enumerate(regions):
            columns = _spans(x, width, self.width // shrink)
            for row, target_rows, source_rows in _spans(y, height, self.height // shrink):
                for column, target, source in columns:
                    uses[row * self._across + column].append((number, (target_rows, target), (source_rows, source)))
        return uses

    def decode(self, index: int, planes: list[bytes], shrink: int) -> Pixels | None:
        """[height, width, 3] pixels, at least as far as the image reaches, or None if they are damaged."""
        if self._latest[:2] == (index, shrink):  # a tall strip serves many reads
            return self._latest[2]
        height, width = self.height // shrink, self.width // shrink
        if not any(planes) and not self.lengths[:, index].any():  # the scanner stored nothing here
            return np.broadcast_to(np.uint8(255), (height, width, 3))
        try:
            if self._jpeg_head:
                pixels: Pixels = simplejpeg.decode_jpeg(
                    self._jpeg_head + memoryview(planes[0])[2:],
                    min_width=width if shrink > 1 else 0,
                    buffer=np.empty((height, width, 3), np.uint8),  # a tile that claims to be larger is refused
                    strict=True,  # libjpeg only warns of most damage, and fills in grey
                )
            else:
                pixels = self._decode_other(index, planes)
        except MemoryError:
            raise
        except Exception:  # each codec has its own error type
            return None
        if pixels.shape != (height, width, 3):  # only one at the image's edge may be smaller
            row, column = divmod(index, self._across)
            needed = (self.image_height - row * self.height, self.image_width - column * self.width)
            if any(np.array(pixels.shape[:2]) < np.minimum((height, width), np.ceil(np.divide(needed, shrink)))):
                return None
        self._latest = (index, shrink, pixels)
        return pixels

    def _decode_other(self, index: int, planes: list[bytes]) -> Pixels:
        # OpenJPEG decodes a stream whose end is lost to a blurred tile, and says nothing.
        if any(data.startswith(_J2K_START) and not data.rstrip(b"\0").endswith(_J2K_END) for data in planes):
            raise ValueError("the stream has no end")
        if self._raw_rows:
            pixels = np.frombuffer(planes[0], np.uint8).reshape(-1, self.width, self._page.samplesperpixel)
        else:
            pages = self._pages * (len(planes) // len(self._pages))
            decoded = [
                page.decode(data, index, jpegtables=page.jpegtables)[0][0]
                for page, data in zip(pages, planes, strict=True)
            ]
            pixels = decoded[0] if len(decoded) == 1 else np.concatenate(decoded, axis=2)
        if pixels.shape[2] == 3 or self._page.extrasamples[0] == EXTRASAMPLE.UNSPECIFIED:
            return pixels[..., :3]
        colour, alpha = pixels[..., :3].astype(np.uint16), pixels[..., 3:]
        if self._page.extrasamples[0] == EXTRASAMPLE.UNASSALPHA:
            colour = (colour * alpha + 127) // 255
        return np.asarray(np.minimum(colour + (255 - alpha), 255), np.uint8)  # composited on white


@lru_cache(maxsize=1024)
def _spans(start: int, length: int, step: int) -> list[tuple[int, slice, slice]]:
    """Along one axis, each segment under a span: its number, and the overlap as the span and as it see it."""
    spans = []
    for number in range(start // step, (start + length - 1) // step + 1) if length else ():
        low, high = max(start, number * step), min(start + length, (number + 1) * step)
        spans.append((number, slice(low - start, high - start), slice(low - number * step, high - number * step)))
    return spans

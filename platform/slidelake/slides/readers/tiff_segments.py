"""One stored level of a TIFF, as a grid of separately compressed tiles or strips."""

from collections.abc import Iterator
from math import ceil

import numpy as np
import simplejpeg
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG

from slidelake.errors import SlideError
from slidelake.pixels import Pixels
from slidelake.slides.readers.base import Region, UnreadableError
from slidelake.slides.readers.tiff_layout import Page

_MAX_SEGMENT_BYTES = 512 << 20
_RAW_STRIP_ROWS = 64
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
        self._offsets = np.concatenate([np.asarray(page.dataoffsets, np.int64) for page in pages])
        self._lengths = np.concatenate([np.asarray(page.databytecounts, np.int64) for page in pages])
        separate = page.planarconfig == PLANARCONFIG.SEPARATE
        planes = len(pages) * (page.samplesperpixel if separate else 1)

        self._raw_rows = self.strips and planes == 1 and page.is_final and page.is_contiguous
        if self._raw_rows:  # uncompressed rows can be cut anywhere, however the writer grouped them
            row_bytes = self.width * page.samplesperpixel
            tops = np.arange(0, self.image_height, _RAW_STRIP_ROWS)
            self.height = _RAW_STRIP_ROWS
            self._offsets = self._offsets[0] + tops * row_bytes
            self._lengths = np.minimum(_RAW_STRIP_ROWS, self.image_height - tops) * row_bytes

        self._across = ceil(self.image_width / self.width)
        count = planes * self._across * ceil(self.image_height / self.height)
        if not len(self._offsets) == len(self._lengths) == count:
            raise SlideError(
                f"The header claims {self.image_width:,} x {self.image_height:,} pixels, which its list of "
                "stored tiles does not match. The file is damaged: copy or export it again."
            )
        if max(3 * self.width * self.height, self._lengths.max()) > _MAX_SEGMENT_BYTES:
            raise SlideError(
                f"The image is compressed in pieces of over {_MAX_SEGMENT_BYTES >> 20} MB. Save it as a tiled TIFF."
            )
        self._offsets, self._lengths = self._offsets.reshape(planes, -1), self._lengths.reshape(planes, -1)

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

    def under(self, region: Region, shrink: int) -> Iterator[tuple[int, int, int]]:
        """The index, left and top of each segment under `region`, in pixels shrunk by `shrink`."""
        width, height = self.width // shrink, self.height // shrink
        for row in range(region.y // height, (region.y + region.height - 1) // height + 1):
            for column in range(region.x // width, (region.x + region.width - 1) // width + 1):
                yield row * self._across + column, column * width, row * height

    def ranges(self, index: int) -> list[tuple[int, int]]:
        """The (offset, length) of each plane. None at all where the scanner stored nothing."""
        lengths = self._lengths[:, index].tolist()
        return list(zip(self._offsets[:, index].tolist(), lengths, strict=True)) if any(lengths) else []

    def decode(self, index: int, planes: list[bytes], shrink: int) -> Pixels:
        """[height, width, 3] pixels, at least as far as the image reaches."""
        row, column = divmod(index, self._across)
        rows = ceil(min(self.height, self.image_height - row * self.height) / shrink)
        columns = ceil(min(self.width, self.image_width - column * self.width) / shrink)
        try:
            pixels = self._decode_jpeg(planes[0], shrink) if self._jpeg_head else self._decode_other(index, planes)
        except MemoryError:
            raise
        except Exception as error:  # each codec has its own error type
            raise UnreadableError(str(error)) from error
        if pixels.shape[0] < rows or pixels.shape[1] < columns:
            raise UnreadableError("a stored tile is smaller than the header says")
        return pixels

    def _decode_jpeg(self, data: bytes, shrink: int) -> Pixels:
        assert self._jpeg_head
        width, height = self.width // shrink, self.height // shrink
        pixels: Pixels = simplejpeg.decode_jpeg(
            self._jpeg_head + data[2:],
            min_width=width if shrink > 1 else 0,
            buffer=np.empty((height, width, 3), np.uint8),  # a tile that claims to be larger is refused
            strict=True,  # libjpeg only warns of most damage, and fills in grey
        )
        return pixels

    def _decode_other(self, index: int, planes: list[bytes]) -> Pixels:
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
        return np.minimum(colour + (255 - alpha), 255).astype(np.uint8)  # composited on white

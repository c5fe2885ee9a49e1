"""The interface that every reader has."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np
from PIL import Image

from slidelake.errors import SlideError
from slidelake.pixels import Pixels
from slidelake.slides.resolution import StatedResolution

ReaderName = Literal["tiff", "cucim", "openslide", "dicom", "image"]
Reads = Iterator[tuple[int, Pixels | None]]
# A 150 mm whole-mount at 0.25 µm/px is 600,000 px across.
MAX_SIDE_PX = 1_000_000


class UnsupportedError(SlideError):
    """This reader cannot open the file. Another may."""


class Region(NamedTuple):
    """A rectangle, in the pixels of one level."""

    x: int
    y: int
    width: int
    height: int


@dataclass(frozen=True)
class Level:
    """One scale of a slide. With `shrink` above 1 it is a stored level, JPEG-decoded that much smaller."""

    width: int
    height: int
    downsample: float
    shrink: int = 1
    strips: bool = False  # stored as full-width strips, so best read row by row


class Reader(ABC):
    """An open slide. Level 0 is first in `levels`; the others are in no particular order."""

    name: ReaderName
    levels: Sequence[Level]
    resolution = StatedResolution()
    codec = ""
    background = (255, 255, 255)
    origin = (0, 0)
    """The corner of the scanned area in level-0 pixels, from which QuPath measures."""

    @abstractmethod
    def read_many(self, level: int, regions: Sequence[Region], out: Pixels | None = None) -> Reads:
        """Each region's number with its [height, width, 3] pixels, or with None if they are damaged.

        They come in whatever order is fastest. Unscanned and outside areas are background. A reader
        may, but need not, put region `n` in `out[n]`.
        """

    def read(self, level: int, region: Region) -> Pixels | None:
        [(_, pixels)] = self.read_many(level, [region])
        return pixels

    def icc_profile(self) -> bytes | None:
        """The scanner's colour profile. No reader applies it by itself."""
        return None

    @abstractmethod
    def close(self) -> None: ...

    def _clip(self, level: int, region: Region) -> Region:
        x, y, width, height = region
        bounds = self.levels[level]
        return Region(x, y, max(0, min(width, bounds.width - x)), max(0, min(height, bounds.height - y)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class RegionReader(Reader):
    """A reader on a library that is asked for one region at a time."""

    def read_many(self, level: int, regions: Sequence[Region], out: Pixels | None = None) -> Reads:
        for number, region in enumerate(regions):
            inside = self._clip(level, region)
            if inside == region:
                yield number, self._read(level, region)
                continue
            padded = np.full((region.height, region.width, 3), self.background, np.uint8)
            part = self._read(level, inside) if inside.width and inside.height else padded[:0, :0]
            if part is not None:
                padded[: part.shape[0], : part.shape[1]] = part
            yield number, None if part is None else padded

    @abstractmethod
    def _read(self, level: int, region: Region) -> Pixels | None:
        """A region that lies inside the level, or None if it is damaged. The reader must go on working."""

    def _flatten(self, image: Image.Image) -> Pixels:
        """An RGBA image, composited on the background."""
        flat = Image.new("RGB", image.size, self.background)
        flat.paste(image, mask=image)
        return np.asarray(flat)


def check_size(width: int, height: int) -> None:
    if not 0 < min(width, height) <= max(width, height) <= MAX_SIDE_PX:
        raise SlideError(
            f"The header claims {width:,} x {height:,} pixels, and the limit is {MAX_SIDE_PX:,} a side. "
            "The file is probably damaged: copy or export it again."
        )


def not_brightfield(evidence: str) -> SlideError:
    return SlideError(f"This is not brightfield: {evidence}. Fluorescence and greyscale scans are not supported.")


def true_downsample(base: tuple[int, int], level: tuple[int, int]) -> float:
    """Scanners shrink by a whole number and then round the size: 4443 px to 2221 px is 2, not 2.0005."""
    ratio = max(base) / max(level)
    whole = round(ratio)
    return whole if all(abs(b / whole - side) <= 1 for b, side in zip(base, level, strict=True)) else ratio

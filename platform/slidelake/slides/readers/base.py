"""The interface that every reader has."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np
from PIL import Image

from slidelake.errors import SlideError
from slidelake.pixels import Pixels
from slidelake.slides.resolution import StatedResolution

ReaderName = Literal["tiff", "cucim", "openslide", "dicom", "image"]
# A 150 mm whole-mount at 0.25 µm/px is 600,000 px across.
MAX_SIDE_PX = 1_000_000


class UnsupportedError(SlideError):
    """This reader cannot open the file. Another may."""


class UnreadableError(Exception):
    """The pixels of this region are damaged. The reader still works for others."""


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

    def read(self, level: int, region: Region) -> Pixels:
        """[height, width, 3] pixels, not to be modified. Unscanned and outside areas are background."""
        inside = self._clip(level, region)
        if inside == region:
            return self._read(level, region)
        pixels = np.full((region.height, region.width, 3), self.background, np.uint8)
        if inside.width and inside.height:
            pixels[: inside.height, : inside.width] = self._read(level, inside)
        return pixels

    def prefetch(self, level: int, regions: Sequence[Region]) -> None:  # noqa: B027 (optional)
        """Announce the next reads, so that their bytes can be fetched together."""

    def icc_profile(self) -> bytes | None:
        """The scanner's colour profile. No reader applies it by itself."""
        return None

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _read(self, level: int, region: Region) -> Pixels:
        """Read a region that lies inside the level, or raise UnreadableError."""

    def _clip(self, level: int, region: Region) -> Region:
        x, y, width, height = region
        bounds = self.levels[level]
        return Region(x, y, max(0, min(width, bounds.width - x)), max(0, min(height, bounds.height - y)))

    def _flatten(self, image: Image.Image) -> Pixels:
        """An RGBA image, composited on the background."""
        flat = Image.new("RGB", image.size, self.background)
        flat.paste(image, mask=image)
        return np.asarray(flat)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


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

"""A thumbnail as optical densities, the units in which stains and inks add up."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from slidelake.pixels import Pixels
from slidelake.slides.thumbnail import Mask, Thumbnail

Map = NDArray[np.float32]

_LOG = np.log(np.arange(256, dtype=np.float32) + 1)
_USUAL_GLASS = 245


@dataclass(frozen=True)
class Densities:
    """How much of each colour is absorbed, beyond what bare glass absorbs, in cells of 2 x 2 thumbnail pixels."""

    red: Map
    green: Map
    blue: Map
    roughness: Map  # the spread of green density within a cell: tissue has grain, and ink on glass has none
    mpp: float

    @classmethod
    def of(cls, thumbnail: Thumbnail) -> "Densities":
        height, width = thumbnail.unreadable.shape
        pixels = np.pad(thumbnail.pixels, ((0, height % 2), (0, width % 2), (0, 0)), mode="edge")
        corners = [[_LOG[pixels[y::2, x::2, colour]] for y in (0, 1) for x in (0, 1)] for colour in range(3)]
        means = [(a + b + c + d) / 4 for a, b, c, d in corners]
        a, b, c, d = corners[1]
        # The diagonal difference ignores a smooth slope, such as the blurred side of a pen stroke.
        roughness = ndimage.uniform_filter(np.abs(a - b - c + d) / 2, 5)
        glass = _glass_colour(pixels[::2, ::2], roughness)
        red, green, blue = (np.maximum(_LOG[light] - mean, 0) for light, mean in zip(glass, means, strict=True))
        return cls(red, green, blue, roughness, 2 * thumbnail.mpp)

    def cells(self, microns: float) -> int:
        """An odd number of cells, that spans about `microns`."""
        return int(microns / self.mpp) | 1

    def area(self, mm2: float) -> float:
        """The number of cells in `mm2`."""
        return mm2 * (1000 / self.mpp) ** 2


def _glass_colour(pixels: Pixels, roughness: Map) -> NDArray[np.intp]:
    """The median of what is bright, smooth and nearly grey. Pure white is unscanned, unless it is all there is."""
    step = max(1, round((roughness.size / 50_000) ** 0.5))
    sample = pixels[::step, ::step].reshape(-1, 3)
    darkest = sample.min(axis=1)
    smooth, tint = roughness[::step, ::step].ravel() < 0.005, np.ptp(sample, axis=1)
    glass, scanned = smooth & (darkest > 180) & (tint < 20), darkest < 254
    # Yellowed mountant or a poor white balance. Colloid can look so too, but is seldom a fifth of a slide.
    tinted = smooth & scanned & (darkest > 140) & (tint < 30)
    least = max(0.005 * len(sample), 0.1 * glass.sum())
    least_tinted = max(least, 0.2 * scanned.sum(), 4 * (glass & scanned).sum())
    for candidates, needed in [(tinted, least_tinted), (glass & scanned, least), (glass, least)]:
        if candidates.sum() > needed:
            colour: NDArray[np.intp] = np.median(sample[candidates], axis=0).astype(np.intp)
            return colour
    return np.full(3, _USUAL_GLASS)


def grow(mask: Mask, cells: int) -> Mask:
    grown: Mask = ndimage.maximum_filter(mask, cells)
    return grown


def shrink(mask: Mask, cells: int) -> Mask:
    return ~grow(~mask, cells)


def islands(mask: Mask, *, min_cells: float = 0, holding: Mask | None = None, share: float = 0) -> Mask:
    """The connected parts of `mask` that are large enough, and more than `share` of which is in `holding`."""
    labels, count = ndimage.label(mask)
    sizes = np.bincount(labels.ravel(), minlength=count + 1)
    keep = sizes >= min_cells
    if holding is not None:
        keep &= np.bincount(labels[holding], minlength=count + 1) > share * sizes
    keep[0] = False
    kept: Mask = keep[labels]
    return kept

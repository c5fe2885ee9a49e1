"""Finding tissue on a thumbnail.

Thresholds are absolute, in density above the slide's own glass. Otsu's method would cut a crop that
is all tissue in two, and saturation alone loses pale IHC and fat.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from slidelake.slides.densities import Densities, grow, islands, shrink
from slidelake.slides.ink import find_ink
from slidelake.slides.readers.base import not_brightfield
from slidelake.slides.thumbnail import Mask, Thumbnail

_FAT_CELL_UM = 110
_SMALLEST_FRAGMENT_MM2 = 0.005
_LARGEST_FILLED_HOLE_MM2 = 0.03


@dataclass(frozen=True)
class Tissue:
    """Masks in the thumbnail's frame. They do not overlap."""

    tissue: Mask
    ink: Mask


def check_brightfield(thumbnail: Thumbnail) -> None:
    """Brightfield tissue lets through some of every colour. Fluorescence is a glow on black."""
    red, green, blue = thumbnail.pixels[::2, ::2][~thumbnail.unreadable[::2, ::2]].T
    brightest, darkest = np.maximum(np.maximum(red, green), blue), np.minimum(np.minimum(red, green), blue)
    scanned = darkest < 254
    dark = np.count_nonzero(brightest < 40)
    lit = scanned & (brightest >= 40)
    if dark > 0.05 * scanned.sum() and np.count_nonzero(lit & (darkest > 80)) <= 0.2 * lit.sum():
        raise not_brightfield("it is dark, with no light background")


def find_tissue(thumbnail: Thumbnail, *, keep_ink: bool = False) -> Tissue:
    densities = Densities.of(thumbnail)
    sharp = (densities.red, densities.green, densities.blue)
    colours = [ndimage.uniform_filter(colour, 3) for colour in sharp]
    most, least = np.maximum.reduce(colours), np.minimum.reduce(colours)
    # Shadows, dust and the coverslip's edge are grey. Stains are not.
    coloured = most - least > 0.12 * most
    stained = coloured & (most > 0.04) & (most - least > np.where(densities.roughness > 0.004, 0.02, 0.05))
    grainy = (densities.roughness > 0.006) & (most > 0.015) & (most - least > 0.006)
    faint = grainy & (coloured | (densities.roughness > 0.05 * most))

    ink = np.zeros_like(stained) if keep_ink else find_ink(densities, stained)
    smooth_rim = grow(ink, densities.cells(300)) & (densities.roughness < 0.008)  # ink fading out over glass
    halo = np.maximum.reduce(sharp) < 0.3 * most  # glass, onto which smoothing spread its neighbours
    found = (stained | faint) & ~(ink | smooth_rim | halo)
    found = islands(found, min_cells=densities.area(_SMALLEST_FRAGMENT_MM2), holding=stained, share=0.2)
    # Fat is thin walls round empty cells: bridge those, and fill small holes.
    gap = densities.cells(_FAT_CELL_UM)
    found = shrink(grow(np.pad(found, gap), gap), gap)[gap:-gap, gap:-gap]
    if found.any():
        found = ~islands(~found, min_cells=densities.area(_LARGEST_FILLED_HOLE_MM2))

    height, width = thumbnail.unreadable.shape
    tissue, ink = (mask.repeat(2, axis=0).repeat(2, axis=1)[:height, :width] for mask in (found & ~ink, ink))
    return Tissue(tissue, ink)

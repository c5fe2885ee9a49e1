"""Finding pen marks and black borders.

Haematoxylin and eosin both absorb green most, and DAB absorbs blue with much red. Ink is what no
mixture of them gives. Each colour has a core that is surely ink and a rim that might be tissue; a
rim counts only where it adjoins a core, so dense tumour and blood elsewhere are kept.
"""

import numpy as np

from slidelake.slides.densities import Densities, grow, islands, shrink
from slidelake.slides.thumbnail import Mask

_THINNEST_STROKE_UM = 60


def find_ink(densities: Densities, stained: Mask) -> Mask:
    """`stained` is every coloured cell, whether tissue or ink."""
    red, green, blue = densities.red, densities.green, densities.blue
    smooth = densities.roughness < 0.008 + 0.015 * green
    stroke = densities.cells(_THINNEST_STROKE_UM)

    def mark(core: Mask, rim: Mask, reach_um: float) -> Mask:
        # A colour that most of the tissue has is a special stain, such as a trichrome.
        tissue = stained & ~((core | rim) & smooth)
        if np.count_nonzero(core & tissue) > 0.5 * np.count_nonzero(tissue):
            core, rim = core & smooth, rim & smooth
        core = grow(shrink(core, stroke), stroke)
        if not core.any():
            return core
        return islands(core | (rim & grow(core, densities.cells(2 * reach_um))), holding=core)

    green_pen = mark(
        core=(red > 0.25) & (red > 1.25 * green) & (blue > 0.7 * green),
        rim=(red > 0.1) & (red > 0.95 * green) & (blue > 0.7 * green),
        reach_um=800,
    )
    bluish = blue < 0.7 * green
    blue_pen = mark(
        core=bluish & (((red > 1.1) & (red > 1.08 * green)) | ((red > 0.6) & (red > 1.6 * green))),
        rim=bluish & (red > green) & ((red > 0.8) | ((red > 0.1) & (smooth | (red > 1.5 * green)))),
        reach_um=1500,
    )
    red_pen = mark(
        core=((green > 2.2) & (blue > 0.9 * green) & (red < 0.3 * green))
        | (smooth & (green > 0.7) & (blue > 0.65 * green) & (red < 0.1 * green)),
        rim=(green > 0.3) & (blue > 0.6 * green) & (red < np.where(green > 0.9, 0.4, 0.25) * green),
        reach_um=1500,
    )
    # Black absorbs every colour, so it shows in the one that tissue absorbs least.
    least, most = np.minimum(np.minimum(red, green), blue), np.maximum(np.maximum(red, green), blue)
    ordinary = stained & (least < 1.2)
    usual = float(np.median(least[ordinary])) if ordinary.any() else 0
    brown = (blue > 0.97 * green) & (blue > red + 0.2) & (least < 2.2) & ~smooth  # strong DAB, and melanin
    black_pen = mark(
        core=~brown & (least > np.clip(4 * usual, 1.2, 1.6)) & (least > 0.65 * most) & (blue < red + 0.6),
        rim=~brown & (least > max(0.6, 2 * usual)) & (least > 0.5 * most),
        reach_um=3000,
    )
    return grow(green_pen | blue_pen | red_pen | black_pen, 3)

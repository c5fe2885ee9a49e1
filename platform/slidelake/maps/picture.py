"""The PNG: the slide, the same with a layer over it, a scale bar and a legend."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from PIL import Image

from slidelake.arrays import Floats, Ints
from slidelake.maps.frame import Frame
from slidelake.maps.layer import Layer
from slidelake.maps.placing import Placed
from slidelake.reports.figures import short, styled

_DPI = 144
# In the picture's pixels.
_GAP, _HEAD, _FOOT, _LEGEND_WIDTH, _LEGEND_HEIGHT, _LEAST_WIDTH = 30, 130, 90, 620, 860, 1300
_LEAST_RING, _LABELS_APART = 14, 30
_BLANK = (246, 246, 246)


def draw_map(
    layer: Layer, slide: Placed, corners: Ints, frame: Frame, ground: Image.Image | None, subtitle: str
) -> Image.Image:
    """The slide is grey under the layer, where its own pinks and blues would change the layer's colours."""
    colours = layer.paint(frame, corners, slide.tile_px)
    colours[frame.sums(corners, slide.tile_px, np.ones(len(corners))) < 0.5] = 0
    under = ground.convert("L").point(lambda v: 70 + v * 185 // 255) if ground else Image.new("RGB", frame.size, _BLANK)
    panels = [*filter(None, [ground]), Image.alpha_composite(under.convert("RGBA"), Image.fromarray(colours))]

    width, height = frame.size
    step = (0, height + _GAP) if width > 1.3 * height else (width + _GAP, 0)
    places = [(_GAP + number * step[0], _HEAD + number * step[1]) for number in range(len(panels))]
    left, top = places[-1]
    whole = (
        max(_LEAST_WIDTH, left + width + 2 * _GAP + _LEGEND_WIDTH),
        max(top + height, _HEAD + _LEGEND_HEIGHT) + _FOOT,
    )
    with styled(), rc_context({"font.size": 10, "axes.titlesize": 11}):
        figure = Figure((whole[0] / _DPI, whole[1] / _DPI), _DPI, facecolor="none")
        canvas = FigureCanvasAgg(figure)
        sheet = figure.add_axes((0, 0, 1, 1), xlim=(0, whole[0]), ylim=(whole[1], 0))
        sheet.set_axis_off()
        sheet.text(_GAP, 52, short(slide.slide_id, whole[0] // 22), size=15, weight="bold")
        sheet.text(_GAP, 98, short(subtitle, whole[0] // 13), size=11)
        _draw_scale(sheet, (_GAP, top + height + _GAP), frame, slide.mpp)
        centres = frame.locate(corners[layer.marked] + slide.tile_px / 2) + places[-1]
        _draw_marks(sheet, centres, slide.tile_px / frame.downsample)
        room = (left + width + _GAP + 10, whole[1] - _HEAD - 50 - _LEGEND_HEIGHT, _LEGEND_WIDTH, _LEGEND_HEIGHT)
        x, y, across, down = np.divide(room, whole * 2)
        layer.draw_legend(figure.add_axes((x, y, across, down)))
        canvas.draw()
        lettering = Image.fromarray(np.asarray(canvas.buffer_rgba()))
    # Matplotlib would resample the panels, in floating point and at many times the memory.
    picture = Image.new("RGB", lettering.size, "white")
    for panel, place in zip(panels, places, strict=True):
        picture.paste(panel, place)
    picture.paste(lettering, mask=lettering)
    return picture


def _draw_scale(sheet: Any, start: Sequence[int], frame: Frame, mpp: float | None) -> None:
    """A round length, of about a fifth of the map. It is in pixels if nobody stated the resolution."""
    per_pixel = frame.downsample * (mpp or 1)
    most = per_pixel * max(frame.size) / 4
    decade = 10 ** np.floor(np.log10(most))
    length = max(digit * decade for digit in (1, 2, 5) if digit * decade <= most)
    label = f"{length:,.0f} px" if not mpp else f"{length / 1000:g} mm" if length >= 1000 else f"{length:g} µm"
    x, y = start
    sheet.plot([x, x + length / per_pixel], [y, y], color="black", linewidth=4, solid_capstyle="butt")
    sheet.text(x + length / per_pixel + 12, y, label, va="center")


def _draw_marks(sheet: Any, centres: Floats, side: float) -> None:
    """Numbers, and rings round tiles too small to see. One that would hide a better tile's is left out."""
    drawn: list[Floats] = []
    for rank, centre in enumerate(centres, 1):
        if any(np.abs(centre - other).max() < _LABELS_APART for other in drawn):
            continue
        drawn.append(centre)
        small = side < _LABELS_APART
        if small:
            radius = max(_LEAST_RING, 0.8 * side)
            sheet.plot(*centre, "o", markersize=2 * radius * 72 / _DPI, fillstyle="none", color="black")
        place = centre + small * np.array([1, -1]) * (_LEAST_RING + side / 2 + 6)
        halo = [withStroke(linewidth=3, foreground="white")]
        sheet.text(*place, str(rank), ha="center", va="center", weight="bold", path_effects=halo)

"""A map of attention, on one fixed scale: multiples of what a tile would get if all got the same.

Percentiles, or a scale stretched to each slide, would paint hot spots on attention that is flat, and would give a
small tumour the same colour as the best of the normal tissue.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slidelake.arrays import Floats, Ints
from slidelake.maps.frame import Frame
from slidelake.maps.layer import Category, Classed, Picks

_STOPS = (1, 2, 4, 8, 16)
# Cool and faint up to an even share, then ever darker and more opaque, so that it reads without hue too.
_COLOURS = np.array(
    [(120, 170, 225, 70), (255, 225, 70, 150), (255, 150, 20, 185), (230, 50, 20, 205), (150, 0, 25, 225)]
)
_RAISED = 2
_TOP_TILES = 12


@dataclass(frozen=True)
class Attention:
    branches: dict[str, Floats]
    """By title, [N] each, with a mean of 1."""
    title: str
    """That of the branch that is shown."""

    @property
    def values(self) -> Floats:
        return self.branches[self.title]

    @property
    def caption(self) -> str:
        raised = self.values >= _RAISED
        if not raised.any():
            return "Attention is flat: no tile has twice an even share, so the top tiles say little."
        return (
            f"The tiles with at least twice an even share are {raised.sum():,} of {len(raised):,}, and hold "
            f"{self.values[raised].sum() / len(raised):.0%} of the attention. It shows what the model weighed, "
            "whether for its answer or against it."
        )

    @property
    def marked(self) -> Ints:
        top = self._top()
        return top[self.values[top] >= _RAISED]

    def paint(self, frame: Frame, corners: Ints, tile_px: int) -> NDArray[np.uint8]:
        """Where tiles overlap, it is their mean."""
        counts = frame.sums(corners, tile_px, np.ones(len(corners)))
        return _colours(frame.sums(corners, tile_px, self.values) / np.maximum(counts, 1))

    def draw_legend(self, axes: Any) -> None:
        axes.set_axis_off()
        bar, doublings = axes.inset_axes((0, 0.45, 0.1, 0.55)), len(_STOPS) - 1
        scale = _colours(2 ** np.linspace(0, doublings, 256)[:, None])
        bar.imshow(scale, origin="lower", aspect="auto", extent=(0, 1, 0, doublings))
        labels = ["1× or less", *(f"{stop}×" for stop in _STOPS[1:-1]), f"{_STOPS[-1]}× or more"]
        bar.set_yticks(range(len(_STOPS)), labels)
        bar.set_xticks([])
        bar.yaxis.tick_right()
        bar.spines[:].set_visible(False)
        axes.set_title("Multiples of an even share", loc="left", pad=14)
        axes.text(0, 0.4, f"The most is {_times(self.values.max())}", va="top")

    def picks(self) -> list[Picks]:
        top = self._top()
        captions = [f"{rank}: {_times(value)}" for rank, value in enumerate(self.values[top], 1)]
        return [Picks("The tiles with the most attention", None, top, captions)]

    def classed(self) -> Classed:
        names = [f"Attention under {_RAISED}x", *(f"Attention from {stop}x" for stop in _STOPS[1:])]
        categories = [Category(name, (r, g, b)) for name, (r, g, b, _) in zip(names, _COLOURS.tolist(), strict=True)]
        plain = np.max(list(self.branches.values()), axis=0) < _RAISED
        return Classed(categories, np.digitize(self.values, _STOPS[1:]), self.branches, plain)

    def _top(self) -> Ints:
        return np.argsort(-self.values, kind="stable")[:_TOP_TILES]


def _colours(values: Floats) -> NDArray[np.uint8]:
    doublings = np.log2(np.maximum(values, 1))
    return np.stack([np.interp(doublings, np.log2(_STOPS), c).round().astype(np.uint8) for c in _COLOURS.T], axis=-1)


def _times(value: float) -> str:
    return f"{value:,.0f}×" if value >= 10 else f"{value:.2g}×"

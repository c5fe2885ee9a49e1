"""A map of each tile's prototype, beside the slide's mixture of them."""

import colorsys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ImageColor

from slidelake.arrays import Floats, Ints
from slidelake.maps.frame import Frame
from slidelake.maps.layer import Category, Classed, Colour, Picks
from slidelake.models.pooling.blocks import Blocks
from slidelake.models.pooling.h2t import H2T, unit_rows
from slidelake.models.pooling.optimal_transport import OptimalTransport
from slidelake.models.pooling.pooler import PrototypePooler
from slidelake.reports.figures import short

# Far apart even when seen through to a grey slide. None is grey itself.
_PALETTE = (
    *("#0060e0", "#ff7f00", "#00a030", "#e00020", "#8a2be2", "#00d5e8", "#ffe000", "#ff30c0"),
    *("#7a4000", "#90f000", "#001070", "#ffb0a0", "#006060", "#c8a8ff", "#800040", "#909000"),
)
_OPACITY = 150
_MOST_SHOWN = 32
_TILES_EACH = 6


def colour_of(number: int) -> Colour:
    if number < len(_PALETTE):
        red, green, blue, *_ = ImageColor.getrgb(_PALETTE[number])
    else:  # steps of the golden angle keep hues apart, however many there are
        shade = colorsys.hsv_to_rgb(0.382 * number % 1, (0.5, 1)[number % 2], (1, 0.75, 0.5)[number % 3])
        red, green, blue = (round(255 * part) for part in shade)
    return red, green, blue


def called(number: int, names: Mapping[int, str]) -> str:
    return f"Prototype {number}" + (f" ({names[number]})" if number in names else "")


def distances(pooler: PrototypePooler, bag: Floats, device: str = "cpu") -> Floats:
    """[N, D] to [N, C], squared, by the pooler's own measure: H2T compares directions."""
    prototypes = pooler.prototypes
    if isinstance(pooler, H2T):
        bag, prototypes = unit_rows(bag, np.float32), unit_rows(prototypes)
    return Blocks(bag, device).squared_distances(prototypes)


def nearest_members(apart: Floats, codes: Ints, number: int, most: int) -> Ints:
    """Of the tiles that `codes`, [N], gives to a prototype, the nearest to it by `apart`, [N, C]."""
    members = np.flatnonzero(codes == number)
    return members[np.argsort(apart[members, number], kind="stable")[:most]]


@dataclass(frozen=True)
class Assignment:
    pooler: PrototypePooler
    weights: Floats
    """[N, C]"""
    apart: Floats
    """[N, C]"""
    names: Mapping[int, str]
    title: str = "Prototypes"

    @cached_property
    def codes(self) -> Ints:
        return np.asarray(self.weights.argmax(axis=1))

    @cached_property
    def shares(self) -> Floats:
        return np.asarray(self.weights.mean(axis=0, dtype=float))

    @property
    def caption(self) -> str:
        text = "Each tile has the colour of the prototype that takes most of it. The bars are the slide's mixture."
        even = " Optimal transport gives every prototype the same share, whatever the slide holds."
        return text + even * isinstance(self.pooler, OptimalTransport)

    @property
    def marked(self) -> Ints:
        return np.zeros(0, int)

    def paint(self, frame: Frame, corners: Ints, tile_px: int) -> NDArray[np.uint8]:
        """Where tiles overlap they vote, since a blend of colours would be some other prototype's."""
        best, winners = np.zeros(frame.size[::-1]), np.zeros(frame.size[::-1], int)
        for number in np.unique(self.codes):
            own = self.codes == number
            # Nearness only breaks ties, which would otherwise all go to the first prototype.
            nearness = 1 - self.apart[own, number] / np.maximum(self.apart[own].max(axis=1), 1e-30)
            votes = frame.sums(corners[own], tile_px, self.weights[own, number] * (1 + 0.01 * nearness))
            winners[votes > best] = number
            np.maximum(best, votes, out=best)
        return np.array([(*colour_of(n), _OPACITY) for n in range(len(self.shares))], np.uint8)[winners]

    def draw_legend(self, axes: Any) -> None:
        shown = np.sort(self._largest()).tolist()
        axes.set_axis_off()
        cut = f", the largest {len(shown)} of {len(self.shares):,}" * (len(shown) < len(self.shares))
        axes.set_title(f"Share of the slide{cut}", loc="left", pad=14)
        axes.set(xlim=(0, 1), ylim=(max(len(shown), 20) - 0.5, -0.5))
        labels = [
            axes.text(0.06, row, f"{number} {short(self.names.get(number, ''), 28)}", va="center")
            for row, number in enumerate(shown)
        ]
        start = min(0.7, 0.1 + max(label.get_window_extent().width for label in labels) / axes.bbox.width)
        for row, number in enumerate(shown):
            length = (0.85 - start) * self.shares[number] / self.shares.max()
            axes.barh(row, [0.045, length], 0.7, [0, start], color=np.divide(colour_of(number), 255))
            axes.text(start + length + 0.015, row, f"{self.shares[number]:.1%}", va="center")

    def picks(self) -> list[Picks]:
        found = {n: nearest_members(self.apart, self.codes, n, _TILES_EACH) for n in self._largest().tolist()}
        return [
            Picks(f"{called(n, self.names)}: {self.shares[n]:.1%} of the slide", colour_of(n), rows, [""] * len(rows))
            for n, rows in found.items()
            if len(rows)
        ]

    def classed(self) -> Classed:
        categories = [Category(called(n, self.names), colour_of(n)) for n in range(len(self.shares))]
        measurements = {"Prototype": self.codes.astype(float), "Assignment": self.weights.max(axis=1)}
        return Classed(categories, self.codes, measurements, np.ones(len(self.codes), bool))

    def _largest(self) -> Ints:
        return np.argsort(-self.shares, kind="stable")[:_MOST_SHOWN]

"""What a kind of map offers to the picture, the gallery and the GeoJSON."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from slidelake.arrays import Flags, Floats, Ints
from slidelake.maps.frame import Frame

Colour = tuple[int, int, int]


class Category(NamedTuple):
    name: str
    colour: Colour


@dataclass(frozen=True)
class Classed:
    categories: list[Category]
    codes: Ints
    """[N]: each tile's category."""
    measurements: dict[str, Floats]
    """[N] each."""
    plain: Flags
    """[N]: the tiles that a large file may join to their neighbours."""


@dataclass(frozen=True)
class Picks:
    """One row of a gallery."""

    title: str
    colour: Colour | None
    rows: Ints
    captions: list[str]


class Layer(Protocol):
    @property
    def title(self) -> str: ...

    @property
    def caption(self) -> str: ...

    @property
    def marked(self) -> Ints:
        """The tiles to ring and number, in order."""

    def paint(self, frame: Frame, corners: Ints, tile_px: int) -> NDArray[np.uint8]:
        """[height, width, 4], for the pixels that have a tile."""

    def draw_legend(self, axes: Any) -> None:
        """On the room beside the map, which it may shrink."""

    def picks(self) -> list[Picks]: ...

    def classed(self) -> Classed: ...

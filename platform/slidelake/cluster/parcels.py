"""Cutting planned slides into parcels: equal runs of neighbouring tiles, which fill up across slides."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from slidelake.slides.grid import Corners
from slidelake.slides.source import Source
from slidelake.slides.tiles import Route, Tiling


@dataclass(frozen=True)
class Piece:
    """Some of one slide's tiles, and all that a worker needs to read them."""

    source: Source
    route: Route
    tiling: Tiling
    corners: Corners


def pack(slides: Iterable[Piece], size: int) -> Iterator[list[Piece]]:
    """Parcels of exactly `size` tiles, but for the last."""
    parcel: list[Piece] = []
    room = size
    for slide in slides:
        rest = slide.corners
        while len(rest):
            parcel.append(replace(slide, corners=rest[:room]))
            rest, room = rest[room:], room - len(parcel[-1].corners)
            if not room:
                yield parcel
                parcel, room = [], size
    if parcel:
        yield parcel

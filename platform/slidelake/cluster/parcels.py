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
    sets: tuple[str, ...] = ()
    """The feature sets whose encoders are to have these tiles."""


def share(pieces: Iterable[Piece]) -> list[Piece]:
    """Merge the pieces that ask for the same pixels, so that those are read once for all of their sets.

    Pieces for the same sets come out side by side, which keeps each encoder's batches full.
    """
    merged: dict[tuple[Source, Route, bytes], Piece] = {}
    for piece in pieces:
        key = (piece.source, piece.route, piece.corners.tobytes())
        merged[key] = replace(piece, sets=merged[key].sets + piece.sets) if key in merged else piece
    return sorted(merged.values(), key=lambda piece: piece.sets)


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

"""Pictures of single tiles, read from the slide."""

import io
from dataclasses import dataclass

import numpy as np
from PIL import Image

from slidelake.arrays import Ints
from slidelake.lake.recipes import Recipe
from slidelake.maps.layer import Colour
from slidelake.reports.figures import data_uri
from slidelake.slides.readers.base import Reader
from slidelake.slides.tiles import Tiling, read_tiles, routes

_LARGEST_PX = 512


@dataclass(frozen=True)
class Tile:
    uri: str | None
    """None if there is no slide, or it is damaged there."""
    x: int
    y: int
    caption: str


@dataclass(frozen=True)
class Strip:
    title: str
    colour: Colour | None
    tiles: list[Tile]


def read_gallery(reader: Reader | None, recipe: Recipe, tile_px: int, corners: Ints, captions: list[str]) -> list[Tile]:
    """At the encoded scale, and with the slide's own stain."""
    uris: list[str | None] = [None] * len(corners)
    if reader:
        tiling = Tiling(tile_px, min(recipe.get("tile") or tile_px, _LARGEST_PX), bool(recipe.get("icc")))
        inside = np.flatnonzero((corners >= 0).all(axis=1))
        tiles, readable = read_tiles(reader, routes(reader, tiling)[0], tiling, corners[inside].astype(np.int32))
        for place, pixels in zip(inside[readable], tiles[readable], strict=True):
            uris[place] = as_jpeg(Image.fromarray(pixels))
    # Positions are shown as QuPath shows them.
    shown = (corners - (reader.origin if reader else (0, 0))).tolist()
    return [Tile(uri, x, y, caption) for uri, (x, y), caption in zip(uris, shown, captions, strict=True)]


def as_jpeg(image: Image.Image) -> str:
    """A data URI."""
    image.save(file := io.BytesIO(), "JPEG", quality=88, subsampling=0)
    return data_uri("jpeg", file.getvalue())

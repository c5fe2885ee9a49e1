"""A small picture of a slide, with its tissue, ink and tiles drawn on it."""

import io

import numpy as np
from PIL import Image, ImageDraw

from slidelake.slides.densities import shrink
from slidelake.slides.grid import Corners
from slidelake.slides.thumbnail import Mask, Thumbnail
from slidelake.slides.tissue import Tissue

_SIDE_PX = 400
_TISSUE, _INK, _TILE, _DAMAGE = (0, 160, 60), (255, 170, 0), (0, 90, 255), (255, 0, 0)


def draw_preview(thumbnail: Thumbnail, found: Tissue, corners: Corners, tile_px: int) -> bytes:
    """A WebP of about 10 kB, made from the scan itself and never from its label."""
    height, width = thumbnail.unreadable.shape
    scale = _SIDE_PX / max(height, width)
    size = (max(1, round(width * scale)), max(1, round(height * scale)))
    picture = Image.fromarray(thumbnail.pixels).resize(size, Image.Resampling.BILINEAR, reducing_gap=1)

    def fitted(mask: Mask) -> Mask:
        return np.asarray(Image.fromarray(mask).resize(size, Image.Resampling.NEAREST))

    def paint(where: Mask, colour: tuple[int, int, int], opacity: float) -> None:
        picture.paste(colour, mask=Image.fromarray(where * np.uint8(255 * opacity)))

    to_picture = scale / thumbnail.downsample
    side = tile_px * to_picture
    outlined = side >= 6  # smaller tiles are shown as a tint
    tiles = Image.new("1", size)
    draw = ImageDraw.Draw(tiles)
    for x, y in (corners * to_picture).tolist():
        draw.rectangle((x, y, x + side, y + side), fill=None if outlined else 1, outline=1)
    tissue = fitted(found.tissue)
    paint(np.asarray(tiles), _TILE, 0.7 if outlined else 0.25)
    paint(fitted(found.ink), _INK, 0.7)
    paint(fitted(thumbnail.unreadable), _DAMAGE, 0.7)
    paint(tissue & ~shrink(tissue, 5), _TISSUE, 0.9)

    file = io.BytesIO()
    picture.save(file, "WEBP", quality=45, method=1)
    return file.getvalue()

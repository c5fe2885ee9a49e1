"""Writing synthetic slides in many layouts, and damaging them."""

from functools import cache
from importlib.util import find_spec

import numpy as np
import tifffile

from slidelake.slides.discovery import find_slides
from slidelake.slides.plan import plan_slide
from slidelake.slides.readers.base import Region
from slidelake.slides.readers.opening import open_slide
from slidelake.slides.settings import TileSettings
from slidelake.slides.synthetic import paint_tissue, write_svs
from tests.data import need


@cache
def tissue(width=1024, height=768, mpp=0.5, seed=0):
    """Synthetic pixels that are tissue from edge to edge."""
    section = paint_tissue(2 * width, 2 * height, mpp=mpp, seed=seed)
    return section[height // 2 :, width // 2 :][:height, :width]


def small_slide(path, *, tiles=(2, 2), seed=0, mpp=0.5):
    """An SVS that is all tissue, `tiles` across and down."""
    path.parent.mkdir(parents=True, exist_ok=True)
    side = round(128 / mpp)
    return write_svs(path, tissue(tiles[0] * side, tiles[1] * side, mpp, seed), mpp=mpp)


def glass_slide(path):
    return write_svs(path, np.full((600, 600, 3), 243, np.uint8), mpp=0.5)


def write_tiff(path, pixels, mpp=0.5, **layout):
    layout = {"photometric": "rgb", "metadata": None, **layout}
    if mpp:
        layout |= {"resolution": (1e4 / mpp, 1e4 / mpp), "resolutionunit": "centimeter"}
    tifffile.imwrite(path, pixels, **layout)
    return path


def damage(path, segments, how="noise"):
    """Spoil some of level 0's stored tiles, leaving the file's size and header alone."""
    with tifffile.TiffFile(path) as tiff:
        places = [(tiff.pages[0].dataoffsets[n], tiff.pages[0].databytecounts[n]) for n in segments]
    with path.open("r+b") as file:
        for offset, length in places:
            start = length // 2 if how == "tail" else 0
            file.seek(offset + start)
            file.write(np.random.default_rng(0).bytes(length) if how == "noise" else bytes(length - start))
    return path


def set_tags(path, **values):
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for name, value in values.items():
            tiff.pages[0].tags[name].overwrite(value)
    return path


def source_of(path):
    [source] = find_slides([path]).slides
    return source


def opened(path, reader=None):
    if reader == "cucim":
        need(find_spec("cucim"), "cuCIM: `make cucim`")
    return open_slide(source_of(path), reader)


def whole(path, reader=None):
    with opened(path, reader) as slide:
        return slide.read(0, Region(0, 0, slide.levels[0].width, slide.levels[0].height))


def plan(path, *, slide_mpp=None, reader=None, mpp=0.5, tile=256, **settings):
    return plan_slide(source_of(path), TileSettings(mpp, tile, **settings), slide_mpp=slide_mpp, reader_name=reader)


def grey_levels_apart(first, second):
    return np.abs(first.astype(int) - second).mean()

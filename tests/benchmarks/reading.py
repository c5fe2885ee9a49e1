"""Reading alone, on one core: tiles of 256 px at 0.5 µm/px per second."""

import time
import timeit
from importlib.util import find_spec

import numpy as np
import openslide
from PIL import Image

from slidelake.reports.terminal import table
from slidelake.slides.discovery import find_slides
from slidelake.slides.plan import plan_slide
from slidelake.slides.readers.base import Region
from slidelake.slides.readers.opening import open_slide
from slidelake.slides.settings import TileSettings
from slidelake.slides.tiles import read_tiles
from tests.benchmarks.slides import MAIN, Layout, slide

LAYOUTS = {
    "40x JPEG, 240 px stored tiles": MAIN,
    "40x JPEG, pixels scanned at 40x": Layout("40x-jpeg-native", tissue="os-1"),
    "40x JPEG, 512 px stored tiles": Layout("40x-jpeg-512", stored_px=512),
    "40x JPEG at 0.2527 µm/px": Layout("40x-jpeg-uneven", mpp=0.2527),
    "40x JPEG, RGB without subsampling": Layout("40x-jpeg-rgb", codec="rgb"),
    "20x JPEG": Layout("20x-jpeg", mpp=0.5),
    "40x JPEG 2000": Layout("40x-jpeg2000", stored_px=256, codec="jpeg2000", tiles=16),
}
PARCEL = 256
ROUNDS = 3


def measure(layout):
    """Each reader's best of three rounds, taken by turns, over one block of tiles of a newly opened slide."""
    [source] = find_slides([slide(layout)]).slides
    plan = plan_slide(source, TileSettings(mpp=0.5, tile=256))
    corners, side = plan.corners[: 64 if layout.codec == "jpeg2000" else PARCEL], plan.tiling.tile_px

    def ours(name, route):
        with open_slide(source, name) as reader:
            started = time.process_time()
            assert read_tiles(reader, route, plan.tiling, corners)[1].all()
        return started

    def openslide_and_pil():
        with openslide.OpenSlide(source.location) as opened:
            started = time.process_time()
            for corner in corners.tolist():
                tile = opened.read_region(corner, 0, (side, side)).convert("RGB")
                np.asarray(tile.resize((256, 256), Image.Resampling.BICUBIC))
        return started

    full = next(route for route in plan.routes if route.decoding == "full")
    readers = {
        "slidelake": lambda: ours("tiff", plan.routes[0]),
        "slidelake, full decoding": lambda: ours("tiff", full),
        "OpenSlide + PIL": openslide_and_pil,
    }
    if find_spec("cucim"):
        readers["cuCIM + PIL"] = lambda: _cucim_and_pil(source.location, corners, side)
        readers["--reader cucim"] = lambda: ours("cucim", full)
    rates = dict.fromkeys(readers, 0.0)
    for _ in range(ROUNDS):
        for name, read in readers.items():
            # CPU time, so that a reader that uses several threads is still counted per core.
            started = read()
            rates[name] = max(rates[name], len(corners) / (time.process_time() - started))
    return rates


def _cucim_and_pil(path, corners, side):
    from cucim import CuImage

    CuImage.cache("per_process", memory_capacity=64)
    image = CuImage(path)
    started = time.process_time()
    for corner in corners.tolist():
        tile = Image.fromarray(np.asarray(image.read_region(corner, (side, side), 0)))
        np.asarray(tile.resize((256, 256), Image.Resampling.BICUBIC))
    return started


def damage_check():
    """What a core must still do if cuCIM decodes on the GPU, since that reports no damage: tiles per second."""
    [source] = find_slides([slide(MAIN)]).slides
    corners = plan_slide(source, TileSettings(mpp=0.5, tile=256)).corners[:PARCEL]
    with open_slide(source, "tiff") as reader:
        smallest = next(number for number, level in enumerate(reader.levels) if level.shrink == 8)
        regions = [Region(x // 8, y // 8, 64, 64) for x, y in corners.tolist()]
        timer = timeit.Timer(lambda: list(reader.read_many(smallest, regions)), timer=time.process_time)
        return PARCEL / min(timer.repeat(ROUNDS, 1))


def run():
    results = {name: measure(layout) for name, layout in LAYOUTS.items()}
    rows = [
        (name, *map(round, rates.values()), round(rates["slidelake"] / rates["OpenSlide + PIL"], 1))
        for name, rates in results.items()
    ]
    print(table(("slide", *next(iter(results.values())), "ratio to OpenSlide"), rows))
    print(f"\nThe damage check of --reader cucim alone, on the first slide: {damage_check():.0f} tiles/s")

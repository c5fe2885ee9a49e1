"""A synthetic 40x slide of 100,000 x 100,000 px, and what it takes one process to plan and read it.

Run as a module, so that the memory is that of a fresh process: `python -m tests.giant SLIDE PARCELS`.
"""

import json
import resource
import subprocess
import sys
import time
from itertools import islice
from math import ceil, hypot
from pathlib import Path

import imagecodecs
import numpy as np
import psutil
import tifffile

from slidelake.cluster.parcels import Piece, pack
from slidelake.cluster.workers import read_parcel
from slidelake.slides.synthetic import GLASS
from tests.files import plan, tissue

SIDE, STORED_PX = 100_000, 256


def write_giant(path, *, pyramid):
    """A disc of tissue on half of the slide. A few encoded tiles repeat, which makes writing it quick."""
    glass = imagecodecs.jpeg8_encode(np.full((STORED_PX, STORED_PX, 3), GLASS, np.uint8), 70)
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for downsample in (1, 4, 16, 64) if pyramid else (1,):
            side, across = SIDE // downsample, ceil(SIDE // downsample / STORED_PX)
            pixels = tissue(4 * STORED_PX, STORED_PX, min(2, 0.25 * downsample))
            stained = [imagecodecs.jpeg8_encode(np.ascontiguousarray(tile), 70) for tile in np.hsplit(pixels, 4)]
            tiles = (
                stained[column % 4] if hypot(row - across / 2, column - across / 2) < 0.4 * across else glass
                for row in range(across)
                for column in range(across)
            )
            layout = {"shape": (side, side, 3), "dtype": "uint8", "tile": (STORED_PX, STORED_PX), "metadata": None}
            tiff.write(tiles, compression="jpeg", description="Aperio Image Library|MPP = 0.25", **layout)
    return path


def measure(path, parcels):
    command = [sys.executable, "-m", __name__, path, str(parcels)]
    return json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[1]))


if __name__ == "__main__":
    started = time.perf_counter()
    planned = plan(sys.argv[1])
    seconds, resident, read = time.perf_counter() - started, [], 0
    piece = Piece(planned.source, planned.routes[0], planned.tiling, planned.corners)
    for parcel in islice(pack([piece], 256), int(sys.argv[2])):
        read += sum(read_parcel(parcel)["readable"].to_pylist())
        resident.append(psutil.Process().memory_info().rss / 1e6)
    if sys.platform == "linux":  # where getrusage would count the parent's peak too
        peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1e3
    else:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    growth = max(resident[-10:]) - max(resident[:10])
    print(
        json.dumps(
            {"tiles": len(planned.corners), "read": read, "seconds": seconds, "peak_mb": peak, "growth_mb": growth}
        )
    )

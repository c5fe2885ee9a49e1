"""Tiles as GeoJSON, in the form that QuPath reads from version 0.4."""

import json
from typing import BinaryIO

import numpy as np

from slidelake.arrays import Ints
from slidelake.maps.layer import Classed

MOST_SINGLE_TILES = 50_000
"""QuPath parses a whole file in memory, so beyond this neighbours are joined."""


def write_geojson(file: BinaryIO, classed: Classed, corners: Ints, tile_px: int, origin: tuple[int, int]) -> int:
    """Gives the number of objects. QuPath measures from `origin`, the corner of the scanned area."""
    order = np.lexsort(corners.T)
    corners, codes = corners[order] - origin, classed.codes[order]
    steps, plain = np.diff(corners, axis=0), classed.plain[order]
    joined = (steps[:, 1] == 0) & (steps[:, 0] <= tile_px) & (np.diff(codes) == 0) & plain[1:] & plain[:-1]
    starts = np.flatnonzero(np.append(True, ~joined | (len(corners) <= MOST_SINGLE_TILES)))
    sizes = np.diff(starts, append=len(corners))
    boxes = np.hstack([corners[starts], corners[starts + sizes - 1] + tile_px])
    means = np.stack([np.add.reduceat(own[order], starts) / sizes for own in classed.measurements.values()], axis=1)

    keys = list(map(json.dumps, classed.measurements))
    # To QuPath, a colon in a name starts a subclass.
    classes = [
        json.dumps({"name": name.replace(":", ","), "color": colour}, separators=(",", ":"))
        for name, colour in classed.categories
    ]
    file.write(b'{"type":"FeatureCollection","features":[')
    for number, (box, code, values) in enumerate(zip(boxes, codes[starts], means, strict=True)):
        x0, y0, x1, y1 = box.tolist()
        ring = f"[{x0},{y0}],[{x1},{y0}],[{x1},{y1}],[{x0},{y1}],[{x0},{y0}]"
        measurements = ",".join(f"{key}:{value:.5g}" for key, value in zip(keys, values.tolist(), strict=True))
        file.write(
            f'{"," * bool(number)}\n{{"type":"Feature","geometry":{{"type":"Polygon","coordinates":[[{ring}]]}},'
            f'"properties":{{"objectType":"tile","classification":{classes[code]},'
            f'"measurements":{{{measurements}}}}}}}'.encode()
        )
    file.write(b"\n]}\n")
    return len(starts)

"""Slides whose features are their tiles' own colours, models that know those colours, and reading maps back."""

import base64
import io
import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from slidelake.lake.bags import Bag, Outcome, write_outcome
from slidelake.lake.records import SlideRecord
from slidelake.models.mil.trained import TrainedNetwork
from slidelake.models.seen import Seen
from slidelake.models.slide_model import SlideModel
from slidelake.slides.source import fingerprint
from tests.bags import RECIPE, feature_set
from tests.files import source_of

STROMA, TUMOUR, FAT = (230, 160, 200), (20, 120, 60), (250, 240, 200)
COLOURS = np.array([STROMA, TUMOUR, FAT], np.float32) / 255
TILE = 128


def grid(across, down, step=TILE):
    return step * np.stack(np.divmod(np.arange(across * down), across)[::-1], axis=1)


def painted(kinds):
    """[down, across] indices of COLOURS, as pixels."""
    return np.array([STROMA, TUMOUR, FAT], np.uint8)[kinds].repeat(TILE, axis=0).repeat(TILE, axis=1)


def add_slide(lake, slide_id, kinds, corners, path=None, name="s", tile_px=TILE):
    """As `extract` leaves it. `kinds` has an index of COLOURS for each tile."""
    noise = np.random.default_rng(len(corners)).normal(0, 0.003, (len(corners), 3))
    bag = Bag((COLOURS[np.ravel(kinds)] + noise).astype(np.float32), corners, tile_px)
    record = SlideRecord(slide_id, "done", n_tiles=len(corners), tile_px=tile_px, mpp=1.0, source="/gone.svs")
    if path:
        source = source_of(path)
        record = replace(record, source=source.location, size=source.size, fingerprint=fingerprint(source.files))
    features = feature_set(lake, name)
    features.commit([write_outcome(features.tiles.location, features.slides_location, Outcome(record, bag))])


def model_of(pooler, predictor=None, recipe=RECIPE):
    return SlideModel(dict(recipe), 3, pooler, Seen.of(), predictor)


def tumour_network():
    """An ABMIL whose one hidden value is the lack of red, which draws its attention and is its second logit."""
    weights = {
        "tiles.0": ([[-4, 0, 0]], [2]),
        "attention.attention_a.0": ([[2]], [0]),
        "attention.attention_b.0": ([[0]], [9]),
        "attention.attention_c": ([[4]], [0]),
        "classifier": ([[0], [8]], [0, -2]),
    }
    state = {
        f"{layer}.{part}": np.array(values, np.float32)
        for layer, own in weights.items()
        for part, values in zip(("weight", "bias"), own, strict=True)
    }
    plain = np.zeros(3, np.float32), np.ones(3, np.float32)
    return TrainedNetwork("abmil", {"hidden": 1, "attention": 1}, 2, state, *plain, 0)


def write_scn(path, pixels, offset):
    """A Leica file at 1 µm/px, whose scanned area starts at `offset` on a larger slide."""
    height, width = pixels.shape[:2]
    x, y = offset
    description = f"""<?xml version="1.0"?><scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">
        <collection sizeX="{1000 * (2 * x + width)}" sizeY="{1000 * (2 * y + height)}"><image>
        <creationDate>2020-01-01T00:00:00Z</creationDate><device model="SCN400" version="1"/>
        <pixels><dimension sizeX="{width}" sizeY="{height}" r="0" ifd="0"/></pixels>
        <view sizeX="{1000 * width}" sizeY="{1000 * height}" offsetX="{1000 * x}" offsetY="{1000 * y}"/>
        <scanSettings><objectiveSettings><objective>10</objective></objectiveSettings><illuminationSettings>
        <numericalAperture>0.4</numericalAperture><illuminationSource>brightfield</illuminationSource>
        </illuminationSettings></scanSettings></image></collection></scn>"""
    tifffile.imwrite(path, pixels, tile=(256, 256), compression="zlib", description=description, metadata=None)
    return path


def objects(geojson):
    """Each one's box, as left, top, right and bottom, and its properties."""
    features = json.loads(Path(geojson).read_text())["features"]
    rings = np.array([feature["geometry"]["coordinates"][0] for feature in features])
    assert (rings[:, 0] == rings[:, -1]).all()
    return np.hstack([rings.min(axis=1), rings.max(axis=1)]), [feature["properties"] for feature in features]


def rasterised(geojson, measurement, shape, step=1):
    canvas, (boxes, properties) = np.full(shape, np.nan), objects(geojson)
    for (left, top, right, bottom), own in zip(boxes // step, properties, strict=True):
        canvas[top:bottom, left:right] = own["measurements"][measurement]
    return canvas


def pixels_of(png):
    return np.asarray(Image.open(png).convert("RGB")).astype(int)


def gallery(page):
    """The pictures of tiles."""
    found = re.findall(r'base64,([^"]+)" alt="The tile', Path(page).read_text())
    return [pixels_of(io.BytesIO(base64.b64decode(text))) for text in found]


def kind_of(tile):
    """The index in COLOURS of a picture that has one of them from edge to edge."""
    [kind] = np.flatnonzero(np.abs(tile[None] - 255 * COLOURS[:, None, None]).mean(axis=(1, 2, 3)) < 5)
    return kind

"""The user's own tissue mask: an image, or the regions in a QuPath GeoJSON file."""

import io
import json
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from slidelake import storage
from slidelake.errors import SlideError
from slidelake.slides.readers.base import Reader
from slidelake.slides.thumbnail import Mask, Thumbnail
from slidelake.storage import File

_MAX_BYTES = 256 << 20


def read_mask(file: File, reader: Reader, thumbnail: Thumbnail) -> Mask:
    """The mask in the thumbnail's frame."""
    if file.size > _MAX_BYTES:
        raise SlideError(f"The mask {file.location} is over {_MAX_BYTES >> 20} MB. Save a coarser one.")
    data = storage.read_bytes(file.location)
    try:
        if file.location.lower().endswith("json"):
            return _from_geojson(json.loads(data), reader, thumbnail)
        return _from_image(Image.open(io.BytesIO(data)), reader, thumbnail)
    except Image.DecompressionBombError as error:
        raise SlideError(f"The mask {file.location} has too many pixels. Save it at about 8 µm/px.") from error
    except (ValueError, OSError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise SlideError(
            f"The mask {file.location} cannot be used: {error}. Give QuPath's GeoJSON for this slide, "
            "or an image of the whole slide that is black outside the tissue."
        ) from error


def _from_image(image: Image.Image, reader: Reader, thumbnail: Thumbnail) -> Mask:
    base = reader.levels[0]
    scale = max(image.size) / max(base.width, base.height)
    if max(abs(base.width * scale - image.width), abs(base.height * scale - image.height)) > 2 + max(image.size) / 200:
        raise ValueError(f"it is {image.width} x {image.height}, and the slide {base.width} x {base.height}")
    # A palette image with black in it means its colours. One without, as QuPath exports, means its indices.
    means_colours = image.mode == "P" and image.convert("L").histogram()[0]
    if len(image.getbands()) == 1 and not means_colours:
        values = np.asarray(image)  # labels: all but 0 are tissue
    else:
        rgba = np.asarray(image.convert("RGBA"))
        values = rgba[..., :3].max(axis=2) * (rgba[..., 3] > 0)
    inside = values > (127 if image.format == "JPEG" else 0)  # JPEG rings round every edge

    def nearest(count: int, level0: int, side: int) -> np.ndarray:
        return np.asarray(np.minimum((np.arange(count) + 0.5) * thumbnail.downsample * side / level0, side - 1), int)

    height, width = thumbnail.unreadable.shape
    mask: Mask = inside[np.ix_(nearest(height, base.height, image.height), nearest(width, base.width, image.width))]
    return mask


def _from_geojson(document: Any, reader: Reader, thumbnail: Thumbnail) -> Mask:
    mask = np.zeros_like(thumbnail.unreadable)
    polygons = sorted(_polygons(document, wanted=True), key=lambda entry: not entry[1])
    for polygon, wanted in polygons:
        # QuPath measures from the scanned area's corner, and Pillow from a pixel's centre.
        rings = [(np.array(ring, float)[:, :2] + reader.origin) / thumbnail.downsample for ring in polygon]
        limit = mask.shape[::-1]
        left, top = np.clip(np.floor(rings[0].min(axis=0)), 0, limit).astype(int)
        right, bottom = np.clip(np.ceil(rings[0].max(axis=0)), 0, limit).astype(int)
        # Each is drawn apart, so that one's hole does not erase another.
        canvas = Image.new("1", (int(right - left), int(bottom - top)))
        for number, ring in enumerate(rings):
            ImageDraw.Draw(canvas).polygon((ring - (left, top)).ravel().tolist(), fill=number == 0)
        mask[top:bottom, left:right][np.asarray(canvas).reshape(bottom - top, right - left)] = wanted
    if not mask.any():
        raise ValueError("its regions lie outside the slide, or are all ignored" if polygons else "it has no polygon")
    return mask


def _polygons(node: Any, wanted: bool) -> Iterator[tuple[Any, bool]]:
    """Each polygon, and whether it is wanted: those of QuPath's class `Ignore*` are cut out of the others."""
    if isinstance(node, list):
        for item in node:
            yield from _polygons(item, wanted)
    elif isinstance(node, dict):
        if node.get("type") == "Polygon":
            yield node["coordinates"], wanted
        elif node.get("type") == "MultiPolygon":
            yield from ((polygon, wanted) for polygon in node["coordinates"])
        else:
            ignored = "Ignore*" in str((node.get("properties") or {}).get("classification"))
            parts = [node.get(key) for key in ("features", "geometry", "geometries")]
            yield from _polygons(parts, wanted and not ignored)

import json

import numpy as np
import pytest
from PIL import Image

from slidelake.errors import SlideError
from slidelake.slides.readers.tiff import TiffReader
from tests.files import plan, small_slide


def box(left, top, right, bottom):
    return [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]


def qupath(kind, coordinates):
    feature = {"type": "Feature", "geometry": {"type": kind, "coordinates": coordinates}, "properties": {}}
    return {"type": "FeatureCollection", "features": [feature]}


@pytest.fixture
def tiles_under(tmp_path):
    """The columns and rows of the tiles that a mask chooses on a slide of 4 x 3."""
    small_slide(tmp_path / "slide.svs", tiles=(4, 3))

    def tiles_under(mask, suffix=".png"):
        path = tmp_path / f"mask{suffix if isinstance(mask, Image.Image) else '.geojson'}"
        mask.save(path) if isinstance(mask, Image.Image) else path.write_text(json.dumps(mask))
        (tmp_path / "slides.csv").write_text(f"path,mask\nslide.svs,{path.name}\n")
        return sorted((plan(tmp_path / "slides.csv").corners // 256).tolist())

    return tiles_under


def test_qupath_regions_choose_the_tiles(tiles_under):
    assert tiles_under(qupath("Polygon", [box(256, 0, 768, 256)])) == [[1, 0], [2, 0]]
    apart = [[box(-50, -50, 256, 256)], [box(768, 512, 5000, 5000)], [box(9000, 9000, 9100, 9100)]]
    assert tiles_under(qupath("MultiPolygon", apart)["features"]) == [[0, 0], [3, 2]]


def test_a_hole_in_a_region_is_left_out(tiles_under):
    tiles = tiles_under(qupath("Polygon", [box(0, 0, 768, 768), box(256, 256, 512, 512)]))
    assert len(tiles) == 8
    assert [1, 1] not in tiles


def test_qupath_measures_from_the_scanned_area(tiles_under, monkeypatch):
    monkeypatch.setattr(TiffReader, "origin", (512, 256))
    assert tiles_under(qupath("Polygon", [box(0, 0, 256, 256)])) == [[2, 1]]


@pytest.mark.parametrize(("mode", "value", "suffix"), [("L", 1, ".png"), ("RGB", 255, ".jpg"), ("1", 255, ".tif")])
@pytest.mark.parametrize("side", [16, 256])
def test_a_mask_image_of_any_scale_chooses_the_tiles(tiles_under, mode, value, suffix, side):
    cells = np.zeros((3, 4), np.uint8)
    cells[2, 1] = cells[0, 3] = value
    image = Image.fromarray(cells.repeat(side, 0).repeat(side, 1)).convert(mode)
    assert tiles_under(image, suffix) == [[1, 2], [3, 0]]


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        (qupath("Polygon", [box(9000, 9000, 9100, 9100)]), "outside the slide"),
        (qupath("Point", [5, 5]), "no polygon"),
        (qupath("Polygon", "nonsense"), "cannot be used"),
        (Image.new("L", (30, 40), 255), "it is 30 x 40, and the slide 1024 x 768"),
    ],
)
def test_a_mask_for_another_slide_fails_it(tiles_under, mask, message):
    with pytest.raises(SlideError, match=message):
        tiles_under(mask)


def test_qupaths_ignored_regions_are_cut_out(tiles_under):
    regions = [qupath("Polygon", [box(0, 0, right, 256)])["features"][0] for right in (256, 768)]
    regions[0]["properties"] = {"classification": {"name": "Ignore*"}}
    regions[1]["properties"] = {"classification": {"name": "Region*"}}
    assert tiles_under(regions) == [[1, 0], [2, 0]]


@pytest.mark.parametrize(("palette", "inside"), [([255, 255, 255, 0, 0, 0], 0), ([255, 255, 255, 200, 0, 0], 1)])
def test_a_palette_image_is_black_outside_or_else_0_outside(tiles_under, palette, inside):
    image = Image.new("P", (4, 3), 1 - inside)
    image.putpalette(palette)
    image.putpixel((1, 2), inside)
    assert tiles_under(image) == [[1, 2]]

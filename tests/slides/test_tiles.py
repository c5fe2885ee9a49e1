import io

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms

from slidelake.errors import SlideError
from slidelake.pixels import resize
from slidelake.slides.readers.tiff_segments import Segments
from slidelake.slides.synthetic import write_svs
from slidelake.slides.tiles import read_tiles
from tests import plain
from tests.data import real
from tests.files import grey_levels_apart, opened, plan, tissue, write_tiff


def by_route(path, **settings):
    planned = plan(path, **settings)
    with opened(path, settings.get("reader")) as reader:
        tiles = {r.decoding: read_tiles(reader, r, planned.tiling, planned.corners)[0] for r in planned.routes}
    return planned, tiles


@pytest.mark.parametrize(
    ("mpp", "decodings"),
    [
        (0.5, ["full", "exact"]),
        (0.34, ["full", "exact"]),
        (0.2527, ["scaled", "full", "exact"]),
        (0.25, ["scaled", "full", "exact"]),
        (0.121, ["pyramid", "scaled", "full", "exact"]),
    ],
)
def test_every_route_gives_the_plain_pipelines_tiles_edges_included(tmp_path, mpp, decodings):
    path = write_svs(tmp_path / "slide.svs", tissue(2203, 1101, mpp), mpp=mpp, quality=90)
    planned, tiles = by_route(path, min_tissue=0.01)
    expected = np.stack(plain.read_tiles(path, planned.corners, planned.tiling.tile_px))
    assert (planned.corners.max(axis=0) + planned.tiling.tile_px > (2203, 1101)).all()
    assert list(tiles) == decodings
    assert np.array_equal(tiles["exact"], expected)
    # One pixel's shift gives over 3 grey levels.
    assert max(grey_levels_apart(read, expected) for read in tiles.values()) < 2


@given(st.integers(100, 600), st.sampled_from(["bilinear", "bicubic"]))
def test_the_fast_resize_is_pillows(side, interpolation):
    tile = tissue()[:side, :side]
    expected = np.asarray(Image.fromarray(tile).resize((224, 224), Image.Resampling[interpolation.upper()]))
    assert np.array_equal(resize(tile, 224, interpolation, exact=True), expected)
    assert np.abs(resize(tile, 224, interpolation, exact=False).astype(int) - expected).max() <= 2


def test_planning_reads_only_the_smallest_level_of_a_pyramid(tmp_path, monkeypatch):
    path = write_svs(tmp_path / "slide.svs", tissue(2203, 1101), mpp=0.5)
    widths, decode = set(), Segments.decode
    monkeypatch.setattr(Segments, "decode", lambda self, *rest: widths.add(self.image_width) or decode(self, *rest))
    plan(path)
    assert widths == {551}


def test_tiles_too_large_to_hold_together_are_read_in_groups(tmp_path, monkeypatch):
    path = write_svs(tmp_path / "slide.svs", tissue(), mpp=0.5)
    _, together = by_route(path)
    monkeypatch.setattr("slidelake.slides.tiles._MAX_GROUP_BYTES", 1 << 20)
    assert np.array_equal(by_route(path)[1]["full"], together["full"])


@pytest.mark.parametrize("reader", ["tiff", "cucim", "openslide"])
def test_a_colour_profile_is_applied_only_on_request_and_alike_in_all_readers(tmp_path, reader):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"----").replace(b"bXYZ", b"rXYZ").replace(b"----", b"bXYZ")
    assert ImageCms.ImageCmsProfile(io.BytesIO(swapped))
    pixels = tissue()[:256, :256]
    path = write_tiff(tmp_path / "slide.tif", pixels, tile=(256, 256), iccprofile=swapped)
    opened(path, reader).close()
    assert np.array_equal(by_route(path, reader=reader)[1]["full"][0], pixels)
    assert grey_levels_apart(by_route(path, reader=reader, icc=True)[1]["full"][0], pixels[..., ::-1]) < 0.5


def test_macenko_brings_two_stainings_of_one_section_together(tmp_path):
    pixels = tifffile.imread(real("slides/cmu_small_region.svs"))[1792:2816, 768:1536]
    densities = -np.log((pixels + 1.0) / 240)
    faded = np.clip(240 * np.exp(-densities * (0.85, 0.65, 0.75)) - 1, 0, 255).astype(np.uint8)
    paths = [write_tiff(tmp_path / f"{n}.tif", image, tile=(256, 256)) for n, image in enumerate((pixels, faded))]
    before, after = (
        [by_route(p, stain=stain, min_tissue=0.01)[1]["full"] for p in paths] for stain in (None, "macenko")
    )
    assert grey_levels_apart(*after) < grey_levels_apart(*before) / 4
    assert after[0].std() > 0.5 * before[0].std()


def test_macenko_fails_a_slide_of_one_colour(tmp_path):
    path = write_tiff(tmp_path / "slide.tif", np.full((512, 512, 3), (190, 120, 180), np.uint8))
    with pytest.raises(SlideError, match="without --stain"):
        plan(path, stain="macenko")

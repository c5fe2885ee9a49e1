"""Every reader gives the same pixels."""

import numpy as np
import openslide
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from slidelake.slides.readers.base import Region, true_downsample
from slidelake.slides.readers.tiff_segments import Segments
from slidelake.slides.synthetic import write_svs
from tests.data import real
from tests.files import grey_levels_apart, opened, tissue, whole, write_tiff

READERS = ["tiff", "cucim", "openslide"]
PIXELS = tissue()[:701, :1003]
RGB_JPEG = {"compression": "jpeg", "compressionargs": {"outcolorspace": "rgb"}, "subsampling": (1, 1)}


def by_openslide(path, region=None):
    with openslide.OpenSlide(path) as slide:
        x, y, width, height = region or (0, 0, *slide.dimensions)
        white = Image.new("RGBA", (width, height), "white")
        return np.asarray(Image.alpha_composite(white, slide.read_region((x, y), 0, (width, height))).convert("RGB"))


@pytest.fixture(scope="module")
def svs(tmp_path_factory):
    return write_svs(tmp_path_factory.mktemp("svs") / "slide.svs", PIXELS, mpp=0.5)


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("name", ["cmu_small_region.svs", "tcga-cr-7395-01a-01-ts1.svs"])
def test_real_aperio_slides_equal_openslide(name, reader):
    path = real(f"slides/{name}")
    ours, theirs = whole(path, reader), by_openslide(path)
    # Lossy JPEG 2000 is decoded in floating point, and cuCIM's build rounds a few values the other way.
    allowed = 1e-6 if reader == "cucim" and name.startswith("tcga") else 0
    assert grey_levels_apart(ours, theirs) <= allowed


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(
    "codec", [{"compression": "jpeg"}, RGB_JPEG, {"compression": "lzw"}, {"compression": "zlib"}, {}], ids=str
)
def test_generic_tiffs_equal_openslide(tmp_path, codec, reader):
    path = write_tiff(tmp_path / "slide.tif", PIXELS, tile=(256, 256), **codec)
    assert np.array_equal(whole(path, reader), by_openslide(path))
    assert grey_levels_apart(whole(path, reader), PIXELS) < 3


@pytest.mark.parametrize("reader", READERS)
@given(st.lists(st.builds(Region, *[st.integers(0, 1100)] * 2, *[st.integers(1, 500)] * 2), min_size=1, max_size=4))
def test_any_regions_equal_openslide_and_are_white_outside(svs, reader, regions):
    with opened(svs, reader) as slide:
        read = dict(slide.read_many(0, regions))
    assert len(read) == len(regions)
    for number, region in enumerate(regions):
        assert np.array_equal(read[number], by_openslide(svs, region))


@pytest.mark.parametrize("container", [{}, {"bigtiff": True}, {"ome": True, "metadata": {}}], ids=str)
@pytest.mark.parametrize("pieces", [{"tile": (256, 128)}, {"rowsperstrip": 48}], ids=["tiles", "strips"])
@pytest.mark.parametrize("codec", [None, "jpeg", "jpeg2000", "webp", "lzw", "zlib", "zstd"])
def test_every_codec_and_layout_is_read_directly(tmp_path, codec, pieces, container):
    path = write_tiff(tmp_path / "slide.tif", PIXELS, compression=codec, **pieces, **container)
    with opened(path) as slide:
        assert slide.name == "tiff"
    assert grey_levels_apart(whole(path), PIXELS) <= (3 if codec == "jpeg" else 0)


@pytest.mark.parametrize(
    "layout",
    [
        {"planarconfig": "separate", "tile": (256, 256), "compression": "zlib", "predictor": True},
        {"planarconfig": "separate", "rowsperstrip": 100},
        {"photometric": "minisblack", "tile": (256, 256), "ome": True, "metadata": {"axes": "CYX"}},
    ],
    ids=["planar tiles", "planar strips", "a page for each colour"],
)
def test_colours_stored_apart_are_joined(tmp_path, layout):
    assert np.array_equal(whole(write_tiff(tmp_path / "slide.tif", PIXELS.transpose(2, 0, 1), **layout)), PIXELS)


@pytest.mark.parametrize("reader", READERS)
def test_tiles_that_were_never_scanned_are_background(tmp_path, reader):
    tiles = iter([PIXELS[:256, :256], None])
    path = write_tiff(tmp_path / "s.tif", tiles, shape=(256, 512, 3), dtype="uint8", tile=(256, 256), compression="lzw")
    pixels = whole(path, reader)
    assert np.array_equal(pixels[:, :256], PIXELS[:256, :256])
    assert (pixels[:, 256:] == 255).all()


@pytest.mark.parametrize(("name", "reader"), [("s.tif", "tiff"), ("s.tif", "openslide"), ("s.png", None)])
def test_transparent_areas_are_background_and_not_black(tmp_path, name, reader):
    rgba = np.dstack([PIXELS, np.full(PIXELS.shape[:2], 255, np.uint8)])
    rgba[:, 500:] = 0
    if name == "s.png":
        Image.fromarray(rgba).save(tmp_path / name)
    else:
        write_tiff(tmp_path / name, rgba, tile=(256, 256), extrasamples=["unassalpha"])
    pixels = whole(tmp_path / name, reader)
    assert np.array_equal(pixels[:, :500], PIXELS[:, :500])
    assert (pixels[:, 500:] == 255).all()


@pytest.mark.parametrize("reader", READERS)
def test_lower_levels_show_the_same_place(tmp_path, reader):
    pixels = tissue(2303, 1101)
    with opened(write_svs(tmp_path / "slide.svs", pixels, mpp=0.5, quality=95), reader) as slide:
        assert len(slide.levels) > 1
        for index, level in enumerate(slide.levels):
            factor = round(level.downsample)
            side = 256 // factor
            expected = np.asarray(Image.fromarray(pixels[512:768, 1024:1280]).reduce(factor))
            assert grey_levels_apart(slide.read(index, Region(4 * side, 2 * side, side, side)), expected) < 5


def test_an_ome_pyramid_has_its_levels(tmp_path):
    with tifffile.TiffWriter(tmp_path / "slide.ome.tif", ome=True) as tiff:
        tiff.write(PIXELS, tile=(256, 256), subifds=1, photometric="rgb")
        tiff.write(PIXELS[::2, ::2], tile=(256, 256), subfiletype=1, photometric="rgb")
    with opened(tmp_path / "slide.ome.tif") as slide:
        assert [level.downsample for level in slide.levels] == [1, 2]
        assert np.array_equal(slide.read(1, Region(0, 0, 502, 351)), PIXELS[::2, ::2])


@given(st.integers(2000, 200_000), st.integers(2000, 200_000), st.sampled_from([2, 3, 4, 16, 32]), st.booleans())
def test_a_rounded_level_size_gives_its_whole_downsample(width, height, factor, rounds_up):
    level = tuple(-(-side // factor) if rounds_up else side // factor for side in (width, height))
    assert true_downsample((width, height), level) == factor


def test_an_uneven_downsample_stays_real_valued():
    assert true_downsample((10_000, 8_000), (2_857, 2_286)) == pytest.approx(3.5, abs=1e-3)


def test_each_stored_tile_is_decoded_once_for_a_block(svs, monkeypatch):
    decoded, decode = [], Segments.decode
    monkeypatch.setattr(Segments, "decode", lambda self, n, *rest: decoded.append(n) or decode(self, n, *rest))
    with opened(svs) as slide:
        list(slide.read_many(0, [Region(x, y, 256, 256) for x in range(0, 1003, 256) for y in range(0, 701, 256)]))
    assert decoded == list(range(5 * 3))

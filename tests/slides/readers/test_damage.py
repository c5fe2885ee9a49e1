"""Damage is reported, by every reader, and never becomes pixels."""

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from slidelake.cluster.workers import attempt
from slidelake.errors import SlideError
from slidelake.slides.plan import SlidePlan
from slidelake.slides.readers.base import Region
from slidelake.slides.synthetic import paint_tissue, write_svs
from tests.files import damage, opened, plan, set_tags, small_slide, tissue, write_tiff

TILES = [Region(x, y, 256, 256) for y in range(0, 768, 256) for x in range(0, 1024, 256)]


@pytest.mark.parametrize("reader", ["tiff", "cucim", "openslide"])
@pytest.mark.parametrize("how", ["noise", "zeros", "tail"])
@pytest.mark.parametrize("codec", ["jpeg", "zlib"])
def test_only_the_damaged_tile_is_lost(tmp_path, codec, how, reader):
    path = write_tiff(tmp_path / "slide.tif", tissue(), tile=(256, 256), compression=codec)
    sound = tifffile.imread(path)
    with opened(damage(path, [5], how), reader) as slide:
        read = dict(slide.read_many(0, TILES))
    assert [number for number, pixels in read.items() if pixels is None] == [5]
    for number, (x, y, *_) in enumerate(TILES):
        assert number == 5 or np.array_equal(read[number], sound[y : y + 256, x : x + 256])


@pytest.mark.parametrize("codec", ["jpeg2000", "webp", "lzw", "zstd"])
def test_damage_is_seen_in_the_other_codecs(tmp_path, codec):
    path = write_tiff(tmp_path / "slide.tif", tissue(), tile=(256, 256), compression=codec)
    with opened(damage(path, [5])) as slide:
        assert [number for number, pixels in slide.read_many(0, TILES) if pixels is None] == [5]


def test_damage_is_seen_at_every_decoding_scale(tmp_path):
    path = write_tiff(tmp_path / "slide.tif", tissue(), tile=(256, 256), compression="jpeg")
    with opened(damage(path, [0], "tail")) as slide:
        assert [slide.read(level, Region(0, 0, 16, 16)) for level in range(len(slide.levels))] == [None] * 4


@pytest.mark.parametrize("codec", [None, "jpeg"])
@pytest.mark.parametrize("pieces", [{"tile": (256, 256)}, {"rowsperstrip": 64}], ids=["tiles", "strips"])
def test_the_missing_end_of_a_cut_file_is_unreadable(tmp_path, codec, pieces):
    path = write_tiff(tmp_path / "slide.tif", tissue(), compression=codec, **pieces)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with opened(path) as slide:
        assert slide.read(0, TILES[0]) is not None
        assert slide.read(0, TILES[-1]) is None


def test_damage_in_the_thumbnail_is_planned_so_that_it_is_counted(tmp_path):
    path = write_tiff(tmp_path / "slide.tif", tissue(), tile=(256, 256), compression="jpeg")
    assert len(plan(damage(path, [5, 6])).corners) == 12


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "is empty"), (b"not a slide at all", "No reader can open"), (b"II*\0\xff\xff\xff\x7f", "No reader can")],
)
def test_a_file_that_is_no_slide_says_so(tmp_path, content, message):
    (tmp_path / "slide.svs").write_bytes(content)
    with pytest.raises(SlideError, match=message):
        plan(tmp_path / "slide.svs")


@pytest.mark.parametrize("side", [2_000_000_000, 900_000])
def test_absurd_dimensions_are_refused_from_the_header(tmp_path, side):
    path = set_tags(small_slide(tmp_path / "slide.svs"), ImageWidth=side, ImageLength=side)
    with pytest.raises(SlideError, match=f"claims {side:,} x {side:,}"):
        opened(path)


def test_an_absurd_png_is_refused_before_it_is_decoded(tmp_path):
    Image.new("1", (20_000, 20_000)).save(tmp_path / "slide.png")
    with pytest.raises(SlideError, match="claims 20,000 x 20,000"):
        opened(tmp_path / "slide.png")


@pytest.mark.parametrize(
    "pixels",
    [np.ones((600, 600), np.uint8), np.ones((3, 600, 600), np.uint16), np.ones((5, 600, 600), np.uint8)],
    ids=["grey", "16 bits", "5 channels"],
)
def test_fluorescence_is_refused_by_name(tmp_path, pixels):
    with pytest.raises(SlideError, match=r"not brightfield.*Fluorescence"):
        plan(write_tiff(tmp_path / "slide.tif", pixels, photometric="minisblack", tile=(256, 256)))


def test_the_reader_is_chosen_by_content_and_not_by_name(tmp_path):
    Image.fromarray(tissue()).save(tmp_path / "picture.svs", "PNG")
    for path, reader in [(tmp_path / "picture.svs", "image"), (small_slide(tmp_path / "slide.ndpi"), "tiff")]:
        with opened(path) as slide:
            assert slide.name == reader


def test_a_forced_reader_is_not_swapped_for_another(tmp_path):
    with pytest.raises(SlideError, match="--reader openslide"):
        opened(write_tiff(tmp_path / "strips.tif", tissue()), "openslide")


@given(st.dictionaries(st.integers(0, 330), st.integers(0, 255), min_size=1, max_size=3))
def test_a_scrambled_header_gives_a_plan_or_a_slide_error(tmp_path, changes):
    path = small_slide(tmp_path / "slide.svs")
    data = bytearray(path.read_bytes())
    for place, value in changes.items():
        data[place] = value
    path.write_bytes(data)
    result = attempt(plan, path)
    assert isinstance(result, SlidePlan) or "MemoryError" not in str(result)


def test_a_jpeg_2000_tile_that_lost_its_end_is_unreadable(tmp_path):
    path = write_tiff(tmp_path / "slide.tif", tissue(), tile=(256, 256), compression="jpeg2000")
    with opened(damage(path, [5], "tail")) as slide:
        assert [number for number, pixels in slide.read_many(0, TILES) if pixels is None] == [5]


def test_damage_in_a_low_level_changes_no_tile(tmp_path):
    path = write_svs(tmp_path / "slide.svs", paint_tissue(3000, 2400, mpp=0.5, seed=0), mpp=0.5)
    sound = plan(path)
    path.write_bytes(path.read_bytes()[:-40_000])
    with opened(path) as slide:
        assert slide.read(len(slide.levels) - 1, Region(0, 0, 94, 75)) is None
    assert plan(path).tissue_mm2 == pytest.approx(sound.tissue_mm2, rel=0.02)
    assert len({*map(tuple, plan(path).corners)} ^ {*map(tuple, sound.corners)}) <= 2


@pytest.mark.parametrize(("second", "refused"), [("scene 2", True), ("macro image", False)])
@pytest.mark.parametrize("size", [(1024, 768), (700, 768), (800, 600)], ids=str)
def test_a_second_scene_is_not_silently_dropped(tmp_path, second, refused, size):
    with tifffile.TiffWriter(tmp_path / "slide.ome.tif", ome=True) as tiff:
        tiff.write(tissue(), tile=(256, 256), metadata={"Name": "scene 1"})
        tiff.write(tissue(*size), tile=(256, 256), metadata={"Name": second})
    assert ("several scans" in str(attempt(plan, tmp_path / "slide.ome.tif"))) == refused


def test_a_level_padded_to_whole_tiles_is_not_taken_at_its_word(tmp_path):
    with tifffile.TiffWriter(tmp_path / "slide.tif") as tiff:
        for side in (1536, 768, 512):  # the last stands for 384
            tiff.write(np.zeros((side, side, 3), np.uint8), tile=(256, 256), metadata=None)
    with opened(tmp_path / "slide.tif") as slide:
        assert [level.downsample for level in slide.levels] == [1, 2]

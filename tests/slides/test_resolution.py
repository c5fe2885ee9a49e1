import pytest
from PIL import Image

from slidelake.errors import SlideError
from slidelake.slides.resolution import StatedResolution, choose_mpp
from tests.files import plan, small_slide, tissue, write_tiff

DOUBTFUL = {
    "none": StatedResolution(),
    "zero": StatedResolution(0, 0),
    "not a number": StatedResolution(float("nan"), float("nan")),
    "100 times too small": StatedResolution(0.005, 0.005),
    "10 times too large": StatedResolution(5, 5),
    "72 dpi": StatedResolution(352.8, 352.8),
    "10 times too large, and only the objective shows it": StatedResolution(2.5, 2.5, 40),
    "20x pixels under a 40x objective": StatedResolution(0.5, 0.5, 40, "aperio"),
    "pixels that are not square": StatedResolution(0.25, 0.5),
}


@pytest.mark.parametrize("stated", DOUBTFUL.values(), ids=DOUBTFUL)
def test_a_doubtful_resolution_counts_as_unknown(stated):
    with pytest.raises(SlideError, match=r"--slide-mpp.*`mpp` column"):
        choose_mpp(stated, None, None)
    assert choose_mpp(stated, None, 0.3) == (0.3, "option")


def test_the_manifest_overrides_the_file_and_the_option_does_not():
    stated = StatedResolution(0.25, 0.25, 40, "aperio")
    assert choose_mpp(stated, None, 0.5) == (0.25, "file")
    assert choose_mpp(stated, 0.3, 0.5) == (0.3, "manifest")


@pytest.mark.parametrize(
    "header",
    [
        {"resolution": (40_000, 40_000), "resolutionunit": "centimeter"},
        {"resolution": ((120_000, 3), (120_000, 3)), "resolutionunit": "centimeter"},
        {"resolution": ((1_016_000, 10), (1_016_000, 10)), "resolutionunit": "inch"},
        {"resolution": (4000, 4000), "resolutionunit": "millimeter"},
        {"resolution": (4, 4), "imagej": True, "metadata": {"unit": "um"}},
        {"description": "Aperio Image Library|AppMag = 40|MPP = 0,2500"},
        {"ome": True, "metadata": {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.25}},
        {"ome": True, "metadata": {"PhysicalSizeX": 250, "PhysicalSizeXUnit": "nm"}},
    ],
    ids=str,
)
def test_every_way_of_stating_a_resolution_is_read(tmp_path, header):
    planned = plan(write_tiff(tmp_path / "slide.tif", tissue(), mpp=None, **header))
    assert (planned.mpp, planned.mpp_source) == (pytest.approx(0.25), "file")


@pytest.mark.parametrize("name", ["slide.png", "slide.jpg"])
def test_a_plain_image_needs_the_option_whatever_its_dpi(tmp_path, name):
    Image.fromarray(tissue()).save(tmp_path / name, dpi=(50_800, 50_800))
    with pytest.raises(SlideError, match="--slide-mpp"):
        plan(tmp_path / name)
    assert len(plan(tmp_path / name, slide_mpp=0.5).corners) == 12


def test_a_scan_much_coarser_than_the_target_fails(tmp_path):
    assert plan(small_slide(tmp_path / "near.svs", mpp=0.62)).tiling.tile_px == 206
    with pytest.raises(SlideError, match=r"1\.25x coarser than --mpp 0\.5"):
        plan(small_slide(tmp_path / "far.svs", mpp=0.63))

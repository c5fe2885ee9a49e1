"""Real files from scanners and converters."""

import pytest

from slidelake.errors import SlideError
from tests.data import real
from tests.files import grey_levels_apart, plan, whole


@pytest.mark.parametrize(
    ("name", "reader", "mpp"),
    [
        ("cmu_small_region.svs", "tiff", 0.499),
        ("OS-1-detail.ome.tif", "tiff", 0.227),
        ("OS-2-ndpi.ome.tif", "tiff", 0.227),
        ("cmu-dicom", "dicom", 0.499),
    ],
)
def test_a_sound_slide_is_planned_at_its_own_resolution(name, reader, mpp):
    planned = plan(real(f"slides/{name}"))
    assert (planned.routes[0].reader, planned.mpp_source) == (reader, "file")
    assert planned.mpp == pytest.approx(mpp, abs=1e-3)
    assert len(planned.corners) >= 4


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("tcga-cr-7395-01a-01-ts1.svs", "states no resolution.*--slide-mpp.*`mpp` column"),
        ("CMU-1-Small-Region.jpeg.tiff", "implausible"),
        ("CMU-1-Small-Region.jp2.tiff", "implausible"),
        ("multi_frame_jpeg_camelyon_challenge_image.dcm", r"resolution, 28\.97"),
        ("test3-DAPI-2-(387).ndpi", "not brightfield"),
        ("kidney-48-5.tif", "--slide-mpp"),
        ("boxes.tiff", "--slide-mpp"),
    ],
)
def test_an_unusable_slide_fails_with_its_cause(name, message):
    with pytest.raises(SlideError, match=message):
        plan(real(f"slides/{name}"))


def test_a_slide_with_no_resolution_takes_the_users():
    planned = plan(real("slides/tcga-cr-7395-01a-01-ts1.svs"), slide_mpp=0.5)
    assert (planned.mpp, planned.mpp_source) == (0.5, "option")
    assert len(planned.corners)


@pytest.mark.parametrize("name", ["CMU-1-Small-Region.jpeg.tiff", "CMU-1-Small-Region.jp2.tiff", "cmu-dicom"])
def test_a_converted_slide_has_the_originals_pixels_and_tiles(name):
    paths = real(f"slides/{name}"), real("slides/cmu_small_region.svs")
    assert grey_levels_apart(*map(whole, paths)) < 5
    converted, original = ({*map(tuple, plan(path, slide_mpp=0.499).corners)} for path in paths)
    assert len(converted ^ original) <= 3


@pytest.mark.parametrize("name", ["OS-1-detail.ome.tif", "OS-2-ndpi.ome.tif"])
def test_a_crop_that_is_all_tissue_is_kept(name):
    planned = plan(real(f"slides/{name}"))
    width, height = planned.size
    assert planned.tissue_mm2 > 0.85 * width * height * (planned.mpp / 1000) ** 2

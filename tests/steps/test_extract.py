"""`extract` from Python, through Ray."""

import shutil

import numpy as np
import pytest
import ray

import slidelake
from slidelake.errors import RefusedError
from slidelake.slides.synthetic import paint_tissue, write_svs
from tests import plain
from tests.bags import listed_counts, rows, tile_counts
from tests.data import real
from tests.files import damage, glass_slide, opened, small_slide, tissue, whole, write_tiff

pytestmark = pytest.mark.usefixtures("cluster")


def extract(slides, lake, encoder="dinov2-small", **options):
    return slidelake.extract(slides, encoder=encoder, name="s", lake=lake, **options)


def ledger(lake):
    return {row["slide_id"]: row for row in rows(lake, "slides/s")}


def test_the_real_slides_end_as_each_should_and_match_the_plain_pipeline(lake):
    summary = extract(real("slides"), lake)
    done = {"cmu_small_region", "cmu-dicom", "OS-1-detail", "OS-2-ndpi"}
    assert (summary.done, summary.failed, summary.exit_code) == (4, 7, 1)
    assert set(tile_counts(lake)) == done
    row = ledger(lake)["cmu_small_region"]
    assert (row["reader"], row["tile_px"], row["mpp"], row["mpp_source"]) == ("tiff", 257, 0.499, "file")
    bag = slidelake.read_bag("s", "cmu_small_region", lake=lake)
    similarity = plain.compare("dinov2-small", real("slides/cmu_small_region.svs"), bag, most=100)
    assert similarity.mean() >= 0.997
    assert similarity.min() >= 0.98


@pytest.mark.parametrize(
    ("encoder", "exact"),
    [
        ("dinov2-small", False),
        ("dinov2-small", True),
        ("resnet50", False),
        pytest.param("resnet50", True, marks=pytest.mark.full),
        pytest.param("timm:resnet18.a1_in1k", False, marks=pytest.mark.full),
    ],
)
def test_fast_is_faithful_on_real_pixels_at_40x(tmp_path, lake, encoder, exact):
    path = write_svs(tmp_path / "a.svs", whole(real("slides/cmu_small_region.svs")), mpp=0.2527)
    extract(path, lake, encoder, exact=exact)
    similarity = plain.compare(encoder, path, slidelake.read_bag("s", "a", lake=lake))
    assert similarity.mean() >= 0.997
    assert similarity.min() >= (0.9999 if exact else 0.98)
    row = ledger(lake)["a"]
    assert not exact or (row["decoding"], row["precision"]) == ("exact", "float32")


def test_an_archive_through_its_life(tmp_path, lake):
    archive = tmp_path / "archive"
    small_slide(archive / "007.svs")
    small_slide(archive / "rescanned.svs", seed=1)
    small_slide(archive / "spoilt later.svs", seed=2)
    glass_slide(archive / "glass.svs")
    write_svs(archive / "no mpp.svs", tissue(512, 512), mpp=None)
    for name, segments in [("one bad tile", [5]), ("many bad tiles", range(6))]:
        damage(write_tiff(archive / f"{name}.tif", tissue(), tile=(256, 256), compression="jpeg"), segments)

    first = extract(archive, lake)
    assert (first.done, first.empty, first.failed, first.unreadable_tiles) == (4, 1, 2, 1)
    assert tile_counts(lake) == {"007": 4, "rescanned": 4, "spoilt later": 4, "one bad tile": 11}
    assert [256, 256] not in slidelake.read_bag("s", "one bad tile", lake=lake).coords.tolist()
    assert "6 of its 12 tiles" in first.failures["many bad tiles"]
    assert all(first.seconds[phase] > 0 for phase in ("planning", "reading", "encoding", "writing"))
    untouched = ledger(lake)["007"]

    small_slide(archive / "rescanned.svs", tiles=(3, 2))
    (archive / "spoilt later.svs").write_text("overwritten")
    (lake / "tiles/s" / ledger(lake)["one bad tile"]["file"]).unlink()
    (archive / "notes.txt").touch()
    second = extract(archive, lake, slide_mpp=0.5)
    assert (second.done, second.failed, second.skipped, second.passed_over) == (3, 2, 2, {".txt": 1})
    assert tile_counts(lake) == {"007": 4, "rescanned": 6, "no mpp": 4, "one bad tile": 11}
    assert listed_counts(lake) == tile_counts(lake) | {"glass": 0, "many bad tiles": 0, "spoilt later": 0}
    assert ledger(lake)["007"] == untouched

    copy = shutil.copy(archive / "007.svs", tmp_path)
    assert extract(copy, lake).skipped == 1
    assert ledger(lake)["007"]["source"] == copy
    for other in [
        {"mpp": 1.0},
        {"overlap": 0.5},
        {"min_tissue": 0.5},
        {"icc": True},
        {"stain": "macenko"},
        {"exact": True},
    ]:
        with pytest.raises(RefusedError, match=f"another recipe.\n  {next(iter(other))}:"):
            extract(copy, lake, **other)
    with pytest.raises(RefusedError, match="weights_sha256"):
        extract(copy, lake, "resnet50")


@pytest.mark.parametrize("reader", ["cucim", "openslide"])
def test_a_forced_reader_is_used_and_recorded(tmp_path, lake, reader):
    path = small_slide(tmp_path / "a.svs", mpp=0.25)
    opened(path, reader).close()
    extract(path, lake, reader=reader)
    assert ledger(lake)["a"]["reader"] == reader
    assert plain.compare("dinov2-small", path, slidelake.read_bag("s", "a", lake=lake)).min() >= 0.99


def test_slides_that_span_parcels_and_waves_keep_their_own_rows(tmp_path, lake, monkeypatch):
    monkeypatch.setattr("slidelake.cluster.extraction._WAVE_SLIDES", 2)
    monkeypatch.setattr("slidelake.encoders.runtime.MAX_CALL_BYTES", 1 << 20)
    paths = [small_slide(tmp_path / f"{seed}.svs", tiles=(3, 2), seed=seed) for seed in range(3)]
    extract(np.array(paths), lake)
    for path in paths:
        similarity = plain.compare("dinov2-small", path, slidelake.read_bag("s", path.stem, lake=lake))
        assert len(similarity) == 6
        assert similarity.min() >= 0.99


def test_a_dry_run_estimates_and_writes_nothing(tmp_path, lake):
    path = write_svs(tmp_path / "a.svs", paint_tissue(1500, 1500, mpp=0.5, seed=0), mpp=0.5)
    estimate = extract([path, small_slide(tmp_path / "coarse.svs", mpp=1)], lake, dry_run=True)
    assert not lake.exists()
    assert list(estimate.failures) == ["coarse"]
    assert estimate.hours > 0
    assert estimate.tiles == extract(path, lake).tiles
    assert np.isclose(estimate.disk_bytes, slidelake.status("s", lake=lake).disk_bytes, rtol=0.3)
    assert ray.is_initialized()  # the caller's Ray is left running

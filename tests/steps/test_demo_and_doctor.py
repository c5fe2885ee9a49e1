from pathlib import Path

import pytest

import slidelake
from tests.files import small_slide
from tests.studies import predictions

pytestmark = pytest.mark.usefixtures("cluster")


def test_the_demo_tells_dense_synthetic_slides_from_sparse_ones(tmp_path):
    demo = slidelake.demo(folder=tmp_path)
    assert demo.exit_code == 0
    assert [(row["label"], row["prediction"], row["slides"]) for row in demo.rows] == [
        ("dense", "dense", 8),
        ("sparse", "sparse", 8),
    ]
    assert "synthetic-02-sparse-40x" in (tmp_path / "qc.html").read_text()
    assert "AUC" in Path(demo.training.report).read_text()

    # From slide files, the registered model gives what it gives from their stored features.
    lake, slides = tmp_path / "lake", sorted(tmp_path.glob("slides/*-0[01]-*"))
    (broken := tmp_path / "broken.svs").write_bytes(slides[0].read_bytes()[:5000])
    assert list(slidelake.predict("demo", [*slides, broken], name="files", lake=lake).failures) == ["broken"]
    slidelake.predict("demo", features="demo", name="stored", lake=lake)
    for own, stored in zip(predictions(lake, "files"), predictions(lake, "stored")[:2], strict=True):
        assert dict(own["probabilities"]) == pytest.approx(dict(stored["probabilities"]), abs=1e-3)


def test_a_sound_machine_passes_and_is_left_as_it_was(tmp_path, lake):
    diagnosis = slidelake.doctor(small_slide(tmp_path / "a.svs"), lake=lake)
    assert diagnosis.exit_code == 0, diagnosis
    assert "reader tiff" in diagnosis.checks[-1].detail
    assert [path.name for path in tmp_path.iterdir()] == ["a.svs"]


def test_each_problem_comes_with_its_fix(tmp_path):
    (tmp_path / "a.svs").touch()
    diagnosis = slidelake.doctor(tmp_path / "a.svs", lake=tmp_path / "a.svs" / "lake")
    problems = {check.name: check.detail for check in diagnosis.checks if not check.ok}
    assert (diagnosis.exit_code, list(problems)) == (1, ["lake", "a"])
    assert "--lake" in problems["lake"]
    assert "Copy it again" in problems["a"]

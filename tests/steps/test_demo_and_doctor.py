import pytest

import slidelake
from tests.files import small_slide

pytestmark = pytest.mark.usefixtures("cluster")


def test_the_demo_tells_dense_synthetic_slides_from_sparse_ones(tmp_path):
    demo = slidelake.demo(folder=tmp_path)
    assert demo.exit_code == 0
    assert [row["slide_id"].split("-")[1] for row in demo.rows] == ["dense", "dense", "sparse", "sparse"]
    assert "synthetic-sparse-40x" in (tmp_path / "qc.html").read_text()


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

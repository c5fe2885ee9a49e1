import pytest

from tests.giant import measure, write_giant


@pytest.mark.full
@pytest.mark.parametrize("pyramid", [True, False])
def test_a_giant_slide_is_planned_and_read_in_bounded_flat_memory(tmp_path, pyramid):
    result = measure(write_giant(tmp_path / "giant.svs", pyramid=pyramid), parcels=60)
    (tmp_path / "giant.svs").unlink()
    assert result["tiles"] == pytest.approx(0.503 * (100_000 / 512) ** 2, rel=0.1)
    assert result["read"] == 60 * 256
    assert result["peak_mb"] < 1500
    assert result["growth_mb"] < 30

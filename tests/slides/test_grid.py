import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slidelake.errors import SlideError
from slidelake.slides.grid import reading_order, select_tiles, tile_side


@given(st.floats(0.08, 0.6), st.sampled_from([224, 256, 512]))
def test_a_tile_has_the_same_physical_size_on_every_scanner(slide_mpp, tile):
    assert tile_side(tile, 0.5, slide_mpp) * slide_mpp == pytest.approx(tile * 0.5, abs=slide_mpp / 2)


@given(
    size=st.tuples(st.integers(20, 300), st.integers(20, 300)),
    downsample=st.integers(1, 9),
    tile_px=st.integers(16, 90),
    overlap=st.sampled_from([0, 0.25, 0.5]),
    least=st.sampled_from([0.1, 0.25, 0.5, 1]),
    seed=st.integers(0, 99),
)
def test_tiles_are_those_found_by_counting_level_0_pixels(size, downsample, tile_px, overlap, least, seed):
    width, height = size
    mask = np.random.default_rng(seed).random((-(-height // downsample), -(-width // downsample))) < 1.1 * least
    full = mask.repeat(downsample, 0).repeat(downsample, 1)[:height, :width]
    step = round(tile_px * (1 - overlap))

    def starts(side):
        return [at for at in range(0, side, step) if at == 0 or at - step + tile_px < side]

    expected = [
        [x, y]
        for y in starts(height)
        for x in starts(width)
        if full[y : y + tile_px, x : x + tile_px].sum() >= least * tile_px**2 - 1e-9
    ]
    assert select_tiles(mask, downsample, size, tile_px, overlap, least).tolist() == expected


def test_reading_order_makes_runs_of_tiles_into_blocks():
    corners = select_tiles(np.ones((64, 64), bool), 256, (16384, 16384), 256, 0, 0.5)
    ordered = reading_order(corners, 16 * 256)
    assert sorted(ordered.tolist()) == sorted(corners.tolist())
    assert (np.ptp(ordered.reshape(-1, 256, 2), axis=1) == 15 * 256).all()


def test_sizes_past_the_limits_are_refused():
    with pytest.raises(SlideError, match="Lower --mpp"):
        tile_side(4096, 8, 0.25)
    with pytest.raises(SlideError, match="Raise --tile"):
        select_tiles(np.ones((100, 100), bool), 2000, (200_000, 200_000), 32, 0.5, 0.25)

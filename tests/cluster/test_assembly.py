"""Putting a slide together from parcels that come late, twice or spoilt."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slidelake.cluster.assembly import Assembly
from slidelake.cluster.parcels import Piece
from slidelake.cluster.workers import read_parcel
from slidelake.slides.fidelity import Verdict
from tests.files import plan, small_slide


@pytest.fixture(scope="module")
def planned(tmp_path_factory):
    return plan(small_slide(tmp_path_factory.mktemp("slide") / "a.svs"), tile=32, min_tissue=0.1)


def piece(planned):
    return Piece(planned.source, planned.routes[0], planned.tiling, planned.corners)


def assemble(planned, *deliveries, unreadable=0, scale=1):
    """Each tile's embedding is its own corner."""
    slide = Assembly(planned, piece(planned), "float32", Verdict("full", 1))
    for numbers in deliveries:
        corners = planned.corners[numbers]
        embeddings = pa.array([(corner * scale).astype(np.float32).tobytes() for corner in corners], pa.binary(8))
        columns = {"x": corners[:, 0], "y": corners[:, 1], "readable": np.array(numbers) >= unreadable}
        slide.add(pa.table({**columns, "embedding": embeddings, "error": [None] * len(numbers)}))
    return slide


@given(st.permutations(range(256)), st.integers(1, 255))
def test_order_and_repeats_do_not_matter(planned, order, cut):
    part = assemble(planned, order[:cut], order[:cut])
    assert not part.is_whole
    assert len(part.missing().corners) == 256 - cut
    bag = assemble(planned, order[:cut], order[cut:], order[:cut]).outcome().bag
    assert np.array_equal(bag.embeddings, planned.corners)
    assert np.array_equal(bag.coords, planned.corners)


def test_unreadable_tiles_are_dropped_and_counted_up_to_a_tenth(planned):
    kept, lost = (assemble(planned, list(range(256)), unreadable=count).outcome() for count in (25, 26))
    assert (kept.record.status, kept.record.n_tiles, kept.record.n_unreadable) == ("done", 231, 25)
    assert np.array_equal(kept.bag.coords, planned.corners[25:])
    assert (lost.record.status, lost.record.n_unreadable, lost.bag) == ("failed", 26, None)


def test_no_nan_is_stored(planned):
    outcome = assemble(planned, list(range(256)), scale=np.nan).outcome()
    assert (outcome.record.status, outcome.bag) == ("failed", None)


@pytest.mark.parametrize("change", ["replaced", "deleted"])
def test_a_slide_that_changes_after_planning_fails_alone(tmp_path, change):
    plans = [plan(small_slide(tmp_path / f"{name}.svs")) for name in "ab"]
    read_parcel([piece(plans[0])])
    small_slide(tmp_path / "a.svs", seed=1) if change == "replaced" else (tmp_path / "a.svs").unlink()
    rows = read_parcel([piece(planned) for planned in plans]).to_pydict()
    assert rows["readable"] == [False] * 4 + [True] * 4
    assert "changed while it was being read" in rows["error"][0]

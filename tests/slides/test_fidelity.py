"""Choosing the fastest path that stays faithful."""

import numpy as np
import pytest

from slidelake.encoders.catalogue import Transform
from slidelake.encoders.runtime import Runtime
from slidelake.slides.fidelity import Sample, Verdict, choose_path, read_sample
from tests import plain
from tests.files import plan, small_slide

TILES = np.zeros((16, 1, 1, 3), np.uint8)


class Turning(Runtime):
    """A tile's red value turns its embedding by that many degrees, and float16 by `error` more."""

    precisions = ("float16", "float32")

    def __init__(self, error):
        super().__init__(Transform())
        self.error = error

    def encode_plain(self, tiles):
        return self._encode(tiles, "float32", True)

    def _encode(self, tiles, precision, exact):
        angles = np.radians(tiles[:, 0, 0, 0] + float(self.error) * (precision == "float16"))
        return np.stack([np.cos(angles), np.sin(angles)], axis=1)


def sample(scaled, full=0, exact=0):
    errors = {"scaled": scaled, "full": full, "exact": exact}
    return [Sample(TILES, {name: TILES + np.uint8(error).reshape(-1, 1, 1, 1) for name, error in errors.items()})]


# A cosine of 0.997 is 4.4 degrees.
@pytest.mark.parametrize(
    ("scaled", "float16", "expected"),
    [
        (2, 2, ("float16", "scaled")),
        (3, 3, ("float16", "full")),
        (2, 5, ("float32", "scaled")),
        (5, 5, ("float32", "full")),
        ([9] + [0] * 15, 0, ("float16", "full")),
    ],
)
def test_decoding_steps_up_first_and_then_precision(scaled, float16, expected):
    precision, verdicts = choose_path(Turning(float16), {"kind": sample(scaled)}, exact=False)
    assert (precision, verdicts["kind"].decoding) == expected


def test_each_kind_of_slide_has_its_own_decoding():
    _, verdicts = choose_path(
        Turning(0), {"mild": sample(1), "harsh": sample(8), "wrong": sample(8, 8, 8)}, exact=False
    )
    assert [verdict.decoding for verdict in verdicts.values()] == ["scaled", "full", None]


def test_exact_takes_no_shortcut():
    assert choose_path(Turning(0), {"kind": sample(0)}, exact=True) == ("float32", {"kind": Verdict("exact", 1)})


def test_the_sample_is_held_to_openslide_and_not_to_the_reader_under_test(tmp_path, monkeypatch):
    path = small_slide(tmp_path / "slide.svs", mpp=0.25)
    planned = plan(path)
    monkeypatch.setattr("simplejpeg.decode_jpeg", lambda *_, buffer, **__: np.zeros_like(buffer))
    read = read_sample(planned, 4)
    assert np.array_equal(read.plain, np.stack(plain.read_tiles(path, planned.corners, 512)))
    assert not read.decoded["exact"].any()

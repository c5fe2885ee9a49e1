"""Choosing the fastest path that stays faithful."""

import numpy as np
import pytest

from slidelake.encoders.runtime import Runtime
from slidelake.encoders.spec import Transform
from slidelake.slides.fidelity import Group, Sample, Verdict, choose_paths, read_sample
from tests import plain
from tests.files import plan, small_slide

TILES = np.zeros((16, 1, 1, 3), np.uint8)


class Turning(Runtime):
    """A tile's red value turns its embedding by that many degrees, and float16 by `error` more.

    `channel` makes it look at green instead.
    """

    precisions = ("float16", "float32")

    def __init__(self, error, channel=0):
        super().__init__(Transform())
        self.error, self.channel = error, channel

    def encode_plain(self, tiles):
        return self._encode(tiles, "float32", True)

    def _encode(self, tiles, precision, exact):
        angles = np.radians(tiles[:, 0, 0, self.channel] + float(self.error) * (precision == "float16"))
        return np.stack([np.cos(angles), np.sin(angles)], axis=1)


class Broken(Turning):
    def _encode(self, tiles, precision, exact):
        raise RuntimeError("out of memory")


def choose_path(runtime, samples, exact):
    """For one set alone."""
    groups = {Group(kind, ("s",)): few for kind, few in samples.items()}
    precision, verdicts = choose_paths({"s": runtime}, groups, exact=exact)["s"]
    return precision, {group.kind: verdict for group, verdict in verdicts.items()}


def cosine(degrees):
    return pytest.approx(np.cos(np.radians(degrees)))


def two_coloured(**errors):
    """Each decoding's error in red and in green."""
    return [Sample(TILES, {name: TILES + np.uint8([*error, 0]) for name, error in errors.items()})]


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


BOTH = Group("kind", ("red", "green"))


def test_a_shared_decoding_passes_for_every_set_and_each_has_its_own_precision_and_cosine():
    few = two_coloured(pyramid=(1, 8), scaled=(8, 1), full=(2, 3), exact=(0, 0))
    red_alone = Group("kind", ("red",))
    paths = choose_paths({"red": Turning(1), "green": Turning(5, channel=1)}, {BOTH: few, red_alone: few}, exact=False)
    assert paths["red"] == (
        "float16",
        {BOTH: Verdict("full", cosine(2 + 1)), red_alone: Verdict("pyramid", cosine(1 + 1))},
    )
    assert paths["green"] == ("float32", {BOTH: Verdict("full", cosine(3))})


@pytest.mark.parametrize(("green", "expected"), [(Turning(0, channel=1), "exact"), (Broken(0), None)])
def test_sets_that_cannot_agree_keep_their_own_decodings(green, expected):
    few = two_coloured(scaled=(0, 8), exact=(8, 0))
    paths = choose_paths({"red": Turning(0), "green": green}, {BOTH: few}, exact=False)
    assert [verdicts[BOTH].decoding for _, verdicts in paths.values()] == ["scaled", expected]


def test_the_check_stops_when_no_encoder_works():
    with pytest.raises(RuntimeError, match="out of memory"):
        choose_path(Broken(0), {"kind": sample(0)}, exact=False)


def test_the_sample_is_held_to_openslide_and_not_to_the_reader_under_test(tmp_path, monkeypatch):
    path = small_slide(tmp_path / "slide.svs", mpp=0.25)
    planned = plan(path)
    monkeypatch.setattr("simplejpeg.decode_jpeg", lambda *_, buffer, **__: np.zeros_like(buffer))
    read = read_sample(planned, 4)
    assert np.array_equal(read.plain, np.stack(plain.read_tiles(path, planned.corners, 512)))
    assert not read.decoded["exact"].any()


def test_a_precision_that_raises_is_stepped_past():
    class NoHalf(Turning):
        def _encode(self, tiles, precision, exact):
            if precision == "float16":
                raise RuntimeError("no kernel")
            return super()._encode(tiles, precision, exact)

    assert choose_paths({"s": NoHalf(0)}, {Group("kind", ("s",)): sample(0)}, exact=False)["s"][0] == "float32"

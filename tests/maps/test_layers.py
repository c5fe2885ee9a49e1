import io
import tracemalloc
from dataclasses import dataclass

import numpy as np
import pytest

from slidelake.maps.assignment import Assignment, colour_of, distances
from slidelake.maps.attention import Attention
from slidelake.maps.frame import Frame
from slidelake.maps.geojson import write_geojson
from slidelake.maps.reading import layers_of
from slidelake.models.outcomes import Classes
from slidelake.models.pooling.h2t import H2T
from slidelake.models.pooling.optimal_transport import OptimalTransport
from slidelake.models.pooling.panther import Panther
from slidelake.models.pooling.protocount import ProtoCount
from slidelake.models.predictor import Predictor
from slidelake.slides.readers.base import Region
from tests.files import opened
from tests.giant import write_giant
from tests.mapped import grid, model_of, rasterised


def attention(values):
    return Attention({"Attention": np.asarray(values, float)}, "Attention")


def test_each_method_has_its_own_assignment():
    prototypes = np.array([[1, 0], [10, 10]], np.float32)
    bag = np.array([[1, 0], [1, 0.1], [1, 1], [2, 2.1]], np.float32)
    expected = {Panther: [0, 0, 0, 0], ProtoCount: [0, 0, 0, 0], H2T: [0, 0, 1, 1], OptimalTransport: [0, 0, 1, 1]}
    for method, codes in expected.items():
        [layer] = layers_of(model_of(method(prototypes)), bag, {}, {})
        assert layer.codes.tolist() == codes
        assert layer.weights.sum(axis=1) == pytest.approx(1)
    assert distances(H2T(prototypes), bag)[2, 1] == pytest.approx(0, abs=1e-6)


def test_the_predicted_classs_branch_comes_first():
    @dataclass
    class Branched:
        def attention(self, bag):
            return np.eye(3)

    model = model_of(Branched(), Predictor(None, [], [Classes("y", ["a", "b", "c"], None)]))
    layers = layers_of(model, np.eye(3), {"y": {"prediction": "c"}}, {})
    assert [(layer.title[-1], layer.marked.tolist()) for layer in layers] == [("c", [2]), ("a", [0]), ("b", [1])]
    assert list(layers[0].classed().measurements) == [f"Attention for {name}" for name in "abc"]


def test_overlapping_tiles_show_their_mean_attention_and_their_commonest_prototype():
    frame, corners = Frame(Region(0, 0, 1200, 400)), grid(3, 1, 100)
    overlapping = attention([7, 1, 1]).paint(frame, corners, 300)[0, [50, 150, 250, 350]]
    assert (overlapping == attention([7, 4, 3, 1]).paint(frame, grid(4, 1, 100), 100)[0, [50, 150, 250, 350]]).all()
    weights = np.eye(2)[[0, 1, 1]]
    voted = Assignment(ProtoCount(np.eye(2)), weights, 1 - weights, {}).paint(frame, corners, 300)
    assert [tuple(voted[0, x, :3]) for x in (50, 250)] == [colour_of(0), colour_of(1)]


def test_prototypes_have_colours_of_their_own():
    assert len({colour_of(number) for number in range(256)}) == 256


def test_200000_tiles_make_a_small_file_that_keeps_every_raised_tile(tmp_path):
    random, corners = np.random.default_rng(0), grid(500, 400, 256)
    values = random.uniform(0.2, 0.9, (400, 500))
    values[100:150, 300:380], values[7, 9] = random.uniform(10, 30, (50, 80)), 40
    order = random.permutation(len(corners))
    layer = attention(values.ravel()[order])
    file = io.BytesIO()
    assert write_geojson(file, layer.classed(), corners[order], 256, (0, 0)) < 5000
    (tmp_path / "a.geojson").write_bytes(file.getvalue())
    found = rasterised(tmp_path / "a.geojson", "Attention", values.shape, 256)
    assert found[values > 2] == pytest.approx(values[values > 2], rel=1e-4)
    assert found.mean() == pytest.approx(values.mean(), rel=1e-4)

    frame = Frame.around(corners, 256, None)
    x, y = frame.locate(256 * np.array([9.5, 7.5])).astype(int)
    assert tuple(layer.paint(frame, corners[order], 256)[y, x, :3]) == (150, 0, 25)


@pytest.mark.full
@pytest.mark.parametrize("pyramid", [True, False])
def test_a_giant_slide_is_read_in_bounded_memory(tmp_path, pyramid):
    with opened(write_giant(tmp_path / "giant.svs", pyramid=pyramid)) as reader:
        tracemalloc.start()
        ground = np.asarray(Frame.around(grid(2, 2, 99_000), 512, reader).read(reader))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 150e6
    assert ground[600, 600, 1] < 200 < ground[20, 20, 1]

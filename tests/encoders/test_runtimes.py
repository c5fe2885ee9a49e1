"""Each runtime, with real weights, against the model's own library."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from slidelake.encoders import openvino_graph, openvino_runtime
from slidelake.encoders.loading import load_runtime
from slidelake.encoders.lookup import find_encoder
from slidelake.encoders.runtime import Runtime
from slidelake.encoders.spec import Transform
from slidelake.encoders.torch_runtime import TorchRuntime
from slidelake.encoders.weights import Encoder
from tests import plain
from tests.files import tissue

TILES = np.stack([tissue()[:256, x : x + 256] for x in range(0, 750, 150)])


def encoder(name):
    return Encoder.resolve(find_encoder(name))


def reference(name):
    return plain.encode(name, [Image.fromarray(tile) for tile in TILES])


@pytest.mark.parametrize("name", ["dinov2-small", "resnet50", "timm:resnet18.a1_in1k"])
@pytest.mark.parametrize("kind", ["openvino", "pytorch", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_runtime_reproduces_the_published_model(name, kind):
    device = "cuda" if kind == "cuda" else "cpu"
    runtime = (load_runtime if kind == "openvino" else TorchRuntime)(encoder(name), device, 2)
    expected = reference(name)
    assert runtime.name == kind.replace("cuda", "pytorch")
    np.testing.assert_allclose(runtime.encode_plain(TILES), expected, atol=2e-3)
    assert plain.cosines(runtime.encode(TILES, "float32", exact=True), expected).min() >= 0.9999
    for precision in runtime.precisions:
        embeddings = runtime.encode(TILES, precision)
        assert embeddings.dtype == np.float32
        # Whether a precision is good enough for a set is the fidelity check's question. This catches a broken one.
        assert plain.cosines(embeddings, expected).min() >= 0.98


def test_eight_bits_are_offered_for_transformers_only_and_ignore_the_rest_of_the_batch(monkeypatch):
    monkeypatch.setattr(openvino_runtime, "cpu_precisions", lambda: ("int8", "float32"))
    assert load_runtime(encoder("resnet50"), "cpu", 2).precisions == ("float32",)
    runtime = load_runtime(encoder("dinov2-small"), "cpu", 2)
    embeddings = runtime.encode(TILES, "int8")
    assert 0.995 <= plain.cosines(embeddings, runtime.encode(TILES, "float32")).mean() < 0.99999
    assert np.array_equal(runtime.encode(TILES[1:], "int8"), embeddings[1:])


def test_streams_that_run_side_by_side_give_each_tile_the_same_embedding():
    runtime = load_runtime(encoder("dinov2-small"), "cpu", 4)
    embeddings = runtime.encode(np.tile(TILES, (12, 1, 1, 1)), "float32").reshape(12, len(TILES), -1)
    np.testing.assert_allclose(embeddings, embeddings[[0] * 12], atol=1e-4)


def test_no_stream_is_given_a_kernel_that_was_built_for_another():
    """It might expect another layout of the weights. That takes a race, so oneDNN's log is held to account."""
    load_runtime(encoder("resnet50"), "cpu", 1)
    script = """
import os, numpy
from slidelake.encoders import loading, lookup, weights
runtime = loading.load_runtime(weights.Encoder.resolve(lookup.find_encoder("resnet50")), "cpu", 2)
runtime.encode(numpy.zeros((4, 256, 256, 3), numpy.uint8), "float32")
print("left for PyTorch:", os.environ["ONEDNN_PRIMITIVE_CACHE_CAPACITY"])
"""
    environment = os.environ | {"ONEDNN_VERBOSE": "profile_create", "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "999"}
    log = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert set(re.findall(r"create:(\w+),cpu,convolution", log)) == {"cache_miss"}
    assert "left for PyTorch: 999" in log


def test_a_model_that_openvino_cannot_convert_runs_on_pytorch(tmp_path, monkeypatch):
    resnet = encoder("resnet50")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(openvino_graph.import_openvino(), "convert_model", lambda *_, **__: 1 / 0)
    assert load_runtime(resnet, "cpu", 2).name == "pytorch"


def test_a_converted_encoder_loads_without_pytorch_or_telemetry():
    load_runtime(encoder("dinov2-small"), "cpu", 1)
    script = """
import sys
from slidelake.encoders import loading, lookup, weights
loading.load_runtime(weights.Encoder.resolve(lookup.find_encoder("dinov2-small")), "cpu", 1)
print([name for name in ("openvino", "openvino_telemetry", "torch") if sys.modules.get(name)])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "['openvino']"


def test_tiles_that_overflow_are_redone_in_float32():
    class Squaring(Runtime):
        encode_plain = None

        def _encode(self, tiles, precision, exact):
            with np.errstate(over="ignore"):
                return (2 * tiles[:, 0, 0].astype(precision) ** 2).astype(np.float32)

    tiles = np.uint8([10, 250, 20]).reshape(3, 1, 1, 1)
    assert Squaring(Transform()).encode(tiles, "float16").ravel().tolist() == [200, 125_000, 800]

"""Every record, with random weights in its published layout, against its authors' own library."""

import shutil

import numpy as np
import pytest
import torch

from slidelake.encoders.architectures.checkpoints import read_state
from slidelake.encoders.catalogue import CATALOGUE
from slidelake.encoders.loading import load_runtime
from slidelake.encoders.lookup import find_encoder
from slidelake.encoders.network import Network
from slidelake.encoders.runtime import cosines
from slidelake.encoders.weights import Encoder
from slidelake.errors import RefusedError
from tests.encoders.published import PUBLISHED
from tests.encoders.synthetic import random_encoder, tiles

# REMEDIS is a graph, which test_graph_files.py covers.
NAMES = [name for name in CATALOGUE if name != "remedis"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    yield tmp_path
    shutil.rmtree(tmp_path)  # gigabytes, over the whole catalogue


def check(name, folder, device, depth):
    encoder, authors = random_encoder(name, folder, depth)
    pixels = tiles(encoder.spec.tile)
    expected = authors(pixels)
    runtime = load_runtime(encoder, device, 2)
    assert runtime.name == {"cpu": "openvino", "cuda": "pytorch"}[device]
    assert expected.shape == (len(pixels), encoder.spec.dimension)
    np.testing.assert_allclose(runtime.encode_plain(pixels), expected, atol=2e-4 * np.abs(expected).max())
    assert cosines(runtime.encode(pixels, "float32", exact=True), expected).min() >= 0.9999
    # Without what the tiles share, so that a network that ignores its input cannot pass.
    for precision in runtime.precisions:
        fast = runtime.encode(pixels, precision)
        assert cosines(fast, expected).min() >= 0.997, precision
        assert cosines(fast - fast.mean(0), expected - expected.mean(0)).min() >= 0.98, precision
    return encoder


@pytest.mark.parametrize("name", NAMES)
def test_a_record_reproduces_its_authors_network_and_refuses_a_file_that_is_one_tensor_short(name, folder):
    encoder = check(name, folder, "cpu", depth=2)
    state = read_state(encoder.weights())
    del state[
        max(key for key in state if "text" not in key and ".1." in key and key.endswith("weight") and "r4" not in key)
    ]
    torch.save(state, folder / "short.bin")
    with pytest.raises(RefusedError, match=f"does not hold the weights of {name}: it lacks"):
        Network(encoder.spec, folder / "short.bin")


@pytest.mark.gpu
@pytest.mark.parametrize("name", NAMES)
def test_a_record_reproduces_its_authors_network_on_a_gpu(name, folder):
    check(name, folder, "cuda", depth=2)


@pytest.mark.parametrize("name", [name for name in NAMES if CATALOGUE[name].architecture.startswith("vit_")])
def test_a_record_takes_a_checkpoint_of_the_published_depth(name, folder):
    with torch.device("meta"):  # names and shapes, with no values
        PUBLISHED[name].write(folder, None)
    encoder = Encoder.resolve(find_encoder(name, folder))
    side = encoder.spec.transform.crop
    backbone = Network(encoder.spec, encoder.weights()).backbone
    assert backbone(torch.empty(1, 3, side, side, device="meta")).shape == (1, encoder.spec.dimension)


@pytest.mark.full
@pytest.mark.parametrize("name", ["uni", "conch"])
def test_the_whole_depth_runs(name, folder):
    check(name, folder, "cpu", depth=None)

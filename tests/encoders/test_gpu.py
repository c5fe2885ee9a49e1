"""The GPU runtime: its arithmetic and its back-off on any machine, and the rest where there is a GPU."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from slidelake.encoders.cuda_graph import Replay
from slidelake.encoders.device_resize import fit_on_device
from slidelake.encoders.fused_blocks import fuse_blocks
from slidelake.encoders.network import Network
from slidelake.encoders.runtime import cosines
from slidelake.encoders.spec import Transform
from slidelake.encoders.torch_runtime import TorchRuntime
from slidelake.errors import RefusedError
from tests.encoders.synthetic import random_encoder, tiles


@given(st.integers(16, 96), st.integers(16, 64), st.integers(0, 9), st.sampled_from(["bilinear", "bicubic"]))
def test_the_resize_on_the_device_is_pillows(side, crop, margin, interpolation):
    transform = Transform(crop + margin, crop, interpolation)
    tile = np.random.default_rng(side).integers(0, 256, (side, side, 3), np.uint8)
    resized = Image.fromarray(tile).resize((crop + margin,) * 2, Image.Resampling[interpolation.upper()])
    fitted = fit_on_device(torch.from_numpy(tile)[None], transform, torch.float32)[0].permute(1, 2, 0).numpy()
    difference = np.abs(fitted.astype(int) - np.asarray(resized)[transform.window, transform.window])
    assert difference.max() <= 2
    assert difference.mean() < 0.5


@pytest.mark.parametrize("name", ["uni", "h0-mini", "plip", "conch"])
def test_fused_blocks_compute_the_same(name, tmp_path):
    encoder, _ = random_encoder(name, tmp_path, depth=3)
    network = Network(encoder.spec, encoder.weights())
    pixels = fit_on_device(torch.from_numpy(tiles(count=2)), encoder.spec.transform, torch.float32)
    fused = network.pruned().cast("cpu", torch.float32)
    assert fuse_blocks(fused)
    torch.testing.assert_close(fused(pixels), network(pixels), atol=1e-3, rtol=0)


def test_the_batch_halves_until_it_fits_and_one_tile_too_many_is_refused(tmp_path, monkeypatch):
    encoder, authors = random_encoder("kaiko-s16", tmp_path)
    runtime, forward, room = TorchRuntime(encoder, "cpu", 2), Network.forward, 3

    def cramped(network, pixels):
        if len(pixels) > room:
            raise torch.OutOfMemoryError
        return forward(network, pixels)

    monkeypatch.setattr(Network, "forward", cramped)
    pixels = tiles(count=9)
    assert cosines(runtime.encode(pixels, "float32"), authors(pixels)).min() > 0.9999
    assert runtime.batch == 2
    room = 0
    with pytest.raises(RefusedError, match="too little free memory for kaiko-s16"):
        runtime.encode(pixels, "float32")


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["uni", "resnet50"])
def test_threads_get_their_own_tiles_embeddings(name, tmp_path):
    runtime = TorchRuntime(random_encoder(name, tmp_path)[0], "cuda", 1)
    pixels = tiles(count=48)
    expected = runtime.encode_plain(pixels)
    random = np.random.default_rng(0)
    picks = [random.integers(0, len(pixels), count) for count in random.integers(1, 300, 60)]
    with ThreadPoolExecutor(3) as pool:  # the first calls meet the recording of the graph
        results = list(pool.map(lambda rows: runtime.encode(pixels[rows], "float16"), picks))
    assert isinstance(runtime._models["float16", 128], Replay) == (name == "uni")
    for rows, embeddings in zip(picks, results, strict=True):
        assert cosines(embeddings, expected[rows]).min() > 0.9995
        assert (torch.cdist(torch.from_numpy(embeddings), torch.from_numpy(expected)).argmin(1).numpy() == rows).all()


@pytest.mark.gpu
def test_a_gpu_with_little_memory_gets_smaller_batches(tmp_path):
    encoder, authors = random_encoder("uni", tmp_path)
    runtime, pixels = TorchRuntime(encoder, "cuda", 1), tiles(count=9)
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 400e6
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        embeddings = runtime.encode(np.tile(pixels, (20, 1, 1, 1)), "float16")
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert runtime.batch < 128
    assert cosines(embeddings[-9:], authors(pixels)).min() > 0.9995


@pytest.mark.gpu
def test_values_beyond_float16_are_redone_in_float32(tmp_path):
    encoder, _ = random_encoder("uni", tmp_path)
    spec = replace(encoder.spec, transform=Transform(std=(1e-6,) * 3))
    runtime = TorchRuntime(replace(encoder, spec=spec), "cuda", 1)
    assert not np.isfinite(runtime._encode(tiles(), "float16", False)).any()
    assert cosines(runtime.encode(tiles(), "float16"), runtime.encode_plain(tiles())).min() > 0.9999

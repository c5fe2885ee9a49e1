"""ONNX files and SavedModels, against the library that wrote them."""

import shutil
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import timm
import torch
from PIL import Image

from slidelake.encoders.loading import load_runtime
from slidelake.encoders.lookup import find_encoder
from slidelake.encoders.runtime import cosines
from slidelake.encoders.weights import Encoder
from slidelake.errors import RefusedError
from tests.encoders.published import Published, randomised
from tests.encoders.synthetic import export_onnx, tiles

SAVED_MODEL = Path(__file__).with_name("saved_model")


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def runtime(name, weights=None):
    return load_runtime(Encoder.resolve(find_encoder(str(name), weights)), "cpu", 2)


def small_vit(**arguments):
    return randomised(timm.create_model("vit_tiny_patch16_224", img_size=64, depth=2, num_classes=0, **arguments))


def test_remedis_loads_from_a_saved_model_without_tensorflow():
    pixels = np.random.RandomState(0).randint(0, 256, (3, 28, 28, 3)).repeat(8, 1).repeat(8, 2).astype(np.uint8)
    expected = np.load(SAVED_MODEL / "expected.npy")
    remedis = runtime("remedis", SAVED_MODEL / "model")
    np.testing.assert_allclose(remedis.encode_plain(pixels), expected, atol=1e-4)
    assert cosines(remedis.encode(pixels, remedis.precisions[0]), expected).min() > 0.997
    assert "tensorflow" not in sys.modules


def test_a_saved_models_hash_covers_its_variables_and_damage_is_refused(tmp_path):
    copy = shutil.copytree(SAVED_MODEL / "model", tmp_path / "model")
    before = Encoder.resolve(find_encoder("remedis", copy))
    assert before.sha256 == Encoder.resolve(find_encoder("remedis", SAVED_MODEL / "model")).sha256
    [data] = copy.glob("variables/*.data-*")
    data.write_bytes(data.read_bytes()[:500])
    assert Encoder.resolve(find_encoder("remedis", copy)).sha256 != before.sha256
    with pytest.raises(RefusedError, match="damaged"):
        runtime("remedis", copy)
    shutil.rmtree(copy / "variables")
    with pytest.raises(RefusedError, match=r"damaged|must take one batch"):
        runtime("remedis", copy)


@pytest.mark.parametrize("output", ["vector", "tokens", "map"])
def test_an_onnx_file_gives_what_pytorch_did(tmp_path, output):
    if output == "map":
        model = randomised(torch.nn.Sequential(torch.nn.Conv2d(3, 8, 5, 4), torch.nn.ReLU()))
    else:
        model = small_vit(global_pool="" if output == "tokens" else "token")
    expected = model(torch.stack([Published(None, size=64).prepare(Image.fromarray(tile)) for tile in tiles()]))
    expected = expected.mean((2, 3)) if output == "map" else expected[:, 0] if output == "tokens" else expected
    encoded = runtime(export_onnx(model, tmp_path / "model.onnx", 64)).encode_plain(tiles())
    np.testing.assert_allclose(encoded, expected, atol=1e-4)


def test_an_onnx_files_hash_covers_the_tensors_beside_it(tmp_path):
    path = export_onnx(small_vit(), tmp_path / "model.onnx", 64)
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="tensors.bin")
    before = Encoder.resolve(find_encoder(str(path))).sha256
    data = tmp_path / "tensors.bin"
    data.write_bytes(bytes(4) + data.read_bytes()[4:])
    assert Encoder.resolve(find_encoder(str(path))).sha256 != before


def test_an_onnx_file_that_cannot_take_a_batch_is_refused(tmp_path):
    class Single(torch.nn.Module):
        def forward(self, images):
            return images.mean((2, 3)).reshape(1, -1)

    with pytest.raises(RefusedError, match="dynamic batch size"):
        runtime(export_onnx(Single(), tmp_path / "single.onnx", 64))


def test_what_is_no_image_encoder_is_refused(tmp_path):
    (tmp_path / "noise.onnx").write_bytes(b"not a model")
    with pytest.raises(RefusedError, match="damaged"):
        runtime(tmp_path / "noise.onnx")
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(torch.nn.Linear(4, 4), (torch.ones(1, 4),), tmp_path / "flat.onnx", dynamo=False)
    with pytest.raises(RefusedError, match="one batch of images"):
        runtime(tmp_path / "flat.onnx")


def test_an_onnx_file_under_a_catalogue_name_must_have_its_width(tmp_path):
    path = export_onnx(small_vit(), tmp_path / "model.onnx", 64)
    spec = find_encoder("uni", path)
    with pytest.raises(RefusedError, match="gives 192 values for a tile, and uni has 1024"):
        Encoder.resolve(replace(spec, transform=find_encoder(str(path)).transform)).check_loads()

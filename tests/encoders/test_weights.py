"""Weights are found before the work starts, and are the right ones or an error."""

from dataclasses import replace

import pytest
from safetensors.torch import load_file, save_file

from slidelake.encoders import weights
from slidelake.encoders.catalogue import CATALOGUE, find_encoder
from slidelake.encoders.network import Network
from slidelake.encoders.weights import Encoder
from slidelake.errors import RefusedError


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("dinov2_small", "Did you mean 'dinov2-small'"),
        ("timm:resnet18.a9_in1k", "no pretrained model.*Did you mean"),
        ("timm:../../etc", "no pretrained model"),
    ],
)
def test_an_unknown_encoder_is_refused_with_the_nearest(name, message):
    with pytest.raises(RefusedError, match=message):
        find_encoder(name)


def test_a_timm_name_is_pinned_to_its_tag():
    assert find_encoder("timm:resnet18").name == "timm:resnet18.a1_in1k"


def test_weights_that_cannot_be_had_are_refused_with_the_way_to_prefetch(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(RefusedError, match="hf download nobody/nothing"):
        Encoder.resolve(replace(CATALOGUE["resnet50"], repository="nobody/nothing"))


def test_a_git_lfs_pointer_is_not_taken_for_weights(tmp_path, monkeypatch):
    (tmp_path / "pointer").write_text("version 1\noid sha256:0\nsize 102469840\n")
    monkeypatch.setattr(weights, "cached_weights", lambda _: tmp_path / "pointer")
    with pytest.raises(RefusedError, match="damaged"):
        Encoder.resolve(CATALOGUE["resnet50"])


@pytest.mark.parametrize("spec", CATALOGUE.values(), ids=CATALOGUE)
def test_one_missing_tensor_refuses_the_load(tmp_path, spec):
    state = load_file(Encoder.resolve(spec).weights())
    del state[next(name for name in sorted(state) if ".1." in name and name.endswith("weight"))]
    save_file(state, tmp_path / "short.safetensors")
    with pytest.raises(RefusedError, match="does not hold the weights"):
        Network(spec, tmp_path / "short.safetensors")


def test_a_node_with_other_weights_is_refused():
    with pytest.raises(RefusedError, match="same Hugging Face cache"):
        Encoder(CATALOGUE["resnet50"], sha256="0" * 64).weights()

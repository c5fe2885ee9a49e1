"""Weights are found before the work starts, and are the right ones or an error."""

import hashlib
import os
from pathlib import Path

import pytest
import torch

from slidelake.encoders import weights
from slidelake.encoders.catalogue import CATALOGUE
from slidelake.encoders.lookup import find_encoder
from slidelake.encoders.weights import Encoder
from slidelake.errors import RefusedError
from tests.encoders.published import PUBLISHED


def load(name, path=None):
    Encoder.resolve(find_encoder(name, path)).check_loads()


def test_weights_that_cannot_be_had_are_refused_with_the_way_to_prefetch(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(RefusedError, match=r"Request access at .*/MahmoodLab/UNI.*slidelake encoders uni --fetch"):
        load("uni")


def test_weights_that_are_on_no_hub_are_asked_for():
    with pytest.raises(RefusedError, match=r"physionet.org.*--weights"):
        load("remedis")


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("vit256.pth", b"version https://git-lfs.example/spec/v1\noid sha256:0\nsize 704238867\n", "Git LFS pointer"),
        ("vit256.pth", b"", "cut short"),
        ("vit256.pth", b"<!DOCTYPE html><title>Sign in</title>", "damaged"),
        ("vit256.pth", b"PK\x03\x04" + bytes(99), "does not hold the weights"),
        ("vit256.safetensors", bytes(99), "does not hold the weights"),
    ],
)
def test_a_file_that_is_no_checkpoint_is_refused(tmp_path, file, content, message):
    (tmp_path / file).write_bytes(content)
    with pytest.raises(RefusedError, match=message):
        load("hipt-256", tmp_path / file)


def test_a_checkpoint_is_never_executed(tmp_path):
    class Payload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    torch.save({"teacher": {}, "args": Payload()}, tmp_path / "vit256.pth")
    with pytest.raises(RefusedError, match="could run code"):
        load("hipt-256", tmp_path / "vit256.pth")
    assert not (tmp_path / "ran").exists()


def test_another_encoders_checkpoint_is_refused(tmp_path):
    PUBLISHED["kaiko-s8"].write(tmp_path, None)
    load("kaiko-s8", tmp_path)
    with pytest.raises(RefusedError, match="weights of kaiko-s16: it has another shape for patch_embed"):
        load("kaiko-s16", tmp_path)
    with pytest.raises(RefusedError, match=r"phikon needs config.json beside"):
        load("phikon", tmp_path / "model.safetensors")
    with pytest.raises(RefusedError, match=r"uni needs pytorch_model.bin in"):
        load("uni", tmp_path)


def test_a_node_with_other_weights_is_refused():
    with pytest.raises(RefusedError, match="same Hugging Face cache"):
        Encoder(CATALOGUE["resnet50"], sha256="0" * 64).weights()


def test_a_remembered_hash_is_dropped_when_the_file_changes_under_the_same_date(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(weights, "_REMEMBERED_BYTES", 0)
    path = tmp_path / "uni.bin"
    for content in (b"first", b"other"):
        (tmp_path / "draft").write_bytes(content)
        os.utime((tmp_path / "draft").replace(path), (0, 0))
        assert Encoder.resolve(find_encoder("uni", path)).sha256 == hashlib.sha256(content).hexdigest()
    monkeypatch.setattr(hashlib, "file_digest", None)
    assert Encoder.resolve(find_encoder("uni", path)).sha256 == hashlib.sha256(b"other").hexdigest()


def test_a_damaged_download_is_refused_before_a_set_records_its_hash(tmp_path, monkeypatch):
    sound = Encoder.resolve(CATALOGUE["resnet50"]).weights()
    blob = tmp_path / sound.resolve().name
    blob.write_bytes(sound.read_bytes()[:100_000])
    (tmp_path / sound.name).symlink_to(blob)
    monkeypatch.setattr(weights.hub, "at_hand", lambda *_: tmp_path / sound.name)
    with pytest.raises(RefusedError, match="download it again"):
        load("resnet50")

"""Names, `timm:` and `hf:` models, and plug-ins."""

import json

import numpy as np
import pytest
import timm
import torch
from PIL import Image

from slidelake.encoders.catalogue import CATALOGUE
from slidelake.encoders.lookup import find_encoder, known_encoders
from slidelake.encoders.torch_runtime import TorchRuntime
from slidelake.encoders.weights import Encoder
from slidelake.errors import RefusedError
from tests.encoders.published import randomised
from tests.encoders.synthetic import install_plug_in, tiles

IMAGES = [Image.fromarray(tile) for tile in tiles()]
TINY = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32, "image_size": 32}


def encode(name, weights=None, **options):
    return TorchRuntime(Encoder.resolve(find_encoder(name, weights, **options)), "cpu", 2).encode_plain(tiles())


def saved(folder, model, **processing):
    from transformers import ViTImageProcessor

    randomised(model).save_pretrained(folder, save_original_format=False)
    ViTImageProcessor(size=32, **processing).save_pretrained(folder)
    return folder


@pytest.mark.parametrize(
    ("text", "name"),
    [("UNI2_h", "uni2-h"), ("conch_v15", "conch-v1.5"), ("hoptimus0", "h-optimus-0"), ("hf:mahmoodlab/uni", "uni")],
)
def test_other_spellings_find_the_record(text, name):
    assert find_encoder(text) is CATALOGUE[name]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("virhcow2", "Did you mean 'virchow2'"),
        ("kaiko", "Did you mean 'kaiko-s8' or 'kaiko-s16'"),
        ("weights.pth", "A checkpoint goes in --weights"),
        ("timm:resnet18.a9_in1k", "no pretrained model.*Did you mean"),
        ("timm:../../etc", "no pretrained model"),
        ("hf:../../etc", "not hf:OWNER/MODEL"),
        ("hf:", "not hf:OWNER/MODEL"),
        ("missing.onnx", "no weights at"),
    ],
)
def test_an_unknown_encoder_is_refused_with_the_nearest(name, message):
    with pytest.raises(RefusedError, match=message):
        find_encoder(name)


def test_a_timm_name_is_pinned_to_its_tag():
    assert find_encoder("timm:resnet18").name == "timm:resnet18.a1_in1k"


@pytest.mark.parametrize("classes", [0, 7])
def test_a_fine_tuned_timm_checkpoint_loads_whatever_its_classifier(tmp_path, classes):
    model = randomised(timm.create_model("resnet18", num_classes=classes))
    torch.save({"state_dict": {f"module.{k}": v for k, v in model.state_dict().items()}}, tmp_path / "tuned.pt")
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    expected = model.forward_head(model.forward_features(torch.stack(list(map(transform, IMAGES)))), pre_logits=True)
    np.testing.assert_allclose(encode("timm:resnet18", tmp_path / "tuned.pt"), expected, rtol=1e-3, atol=1e-4)


def test_a_timm_repository_is_the_timm_model():
    np.testing.assert_array_equal(encode("hf:timm/resnet18.a1_in1k"), encode("timm:resnet18.a1_in1k"))


@pytest.mark.parametrize("repository", ["google/vit-base-patch16-224", "microsoft/resnet-50"])
def test_a_transformers_repository_gives_what_transformers_does(repository):
    from transformers import AutoImageProcessor, AutoModel

    with torch.no_grad():
        pixels = AutoImageProcessor.from_pretrained(repository)(IMAGES, return_tensors="pt")
        output = AutoModel.from_pretrained(repository)(**pixels)
    expected = output.last_hidden_state[:, 0] if "vit" in repository else output.pooler_output.flatten(1)
    # Its processor resizes with torchvision, which rounds a few pixels the other way.
    assert torch.cosine_similarity(torch.from_numpy(encode(f"hf:{repository}")), expected).min() > 0.9999


def test_a_sharded_model_loads_and_a_shard_that_is_short_is_refused(tmp_path):
    from safetensors.torch import load_file, save_file
    from transformers import DeiTConfig, DeiTModel

    model = DeiTModel(DeiTConfig(**TINY), add_pooling_layer=False)
    saved(tmp_path, model)
    whole = encode("hf:lab/deit", tmp_path)
    (tmp_path / "model.safetensors").unlink()
    model.save_pretrained(tmp_path, max_shard_size="50KB")
    np.testing.assert_array_equal(encode("hf:lab/deit", tmp_path), whole)  # so no random pooler was used
    shard = max(tmp_path.glob("model-*.safetensors"), key=lambda path: len(load_file(path)))
    save_file(dict(list(load_file(shard).items())[1:]), shard, {"format": "pt"})
    with pytest.raises(RefusedError, match="it lacks"):
        encode("hf:lab/deit", tmp_path)


def test_a_model_that_masks_at_random_and_an_unusual_processor_are_refused(tmp_path):
    from transformers import ViTMAEConfig, ViTMAEModel

    with pytest.raises(RefusedError, match="at random"):
        encode("hf:lab/mae", saved(tmp_path, ViTMAEModel(ViTMAEConfig(**TINY, patch_size=4))))
    with pytest.raises(RefusedError, match="more than a resize"):
        find_encoder("hf:lab/mae", saved(tmp_path, ViTMAEModel(ViTMAEConfig(**TINY)), rescale_factor=1 / 127.5))


def test_a_repositorys_code_runs_only_when_the_user_asks(tmp_path, monkeypatch):
    from transformers import ViTConfig, ViTModel, dynamic_module_utils

    monkeypatch.setattr(dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    folder, witness = saved(tmp_path / "own", ViTModel(ViTConfig(**TINY))), tmp_path / "ran"
    code = f"from transformers import ViTModel\nopen({str(witness)!r}, 'w').close()\nclass Own(ViTModel): pass\n"
    (folder / "own.py").write_text(code)
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"auto_map": {"AutoModel": "own.Own"}}))
    with pytest.raises(RefusedError, match="--trust-remote-code"):
        encode("hf:lab/own", folder)
    assert not witness.exists()
    assert encode("hf:lab/own", folder, remote_code=True).shape == (3, 32)
    assert witness.exists()


def test_a_package_adds_an_encoder_through_an_entry_point_and_a_broken_one_is_named(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(install_plug_in(tmp_path, "colours = lab_encoders:COLOURS\nuni = nowhere:X"))
    assert [spec.name for spec in known_encoders()] == [*CATALOGUE, "colours"]
    np.testing.assert_allclose(encode("colours"), 2 * tiles().mean((1, 2)) / 255, atol=0.01)
    monkeypatch.syspath_prepend(install_plug_in(tmp_path / "other", "broken = nowhere:X"))
    with pytest.raises(RefusedError, match=r"'broken'.*No module named 'nowhere'"):
        find_encoder("broken")


@pytest.mark.parametrize("name", ["inception_v3", "dla34", "convnextv2_atto.fcmae", "resnet18", "vit_tiny_patch16_224"])
def test_no_timm_architecture_is_left_with_random_weights(tmp_path, name):
    torch.save({"nonsense": torch.zeros(3)}, tmp_path / "junk.pth")
    with pytest.raises(RefusedError, match="does not hold the weights"):
        encode(f"timm:{name}", tmp_path / "junk.pth")


def test_a_timm_checkpoint_under_its_authors_older_names_loads(tmp_path):
    state = randomised(timm.create_model("convnext_atto")).state_dict()
    torch.save(state, tmp_path / "new.pth")
    older = {k.replace("stem.", "downsample_layers.0.").replace("head.norm", "norm"): v for k, v in state.items()}
    torch.save({"model": older}, tmp_path / "old.pth")
    np.testing.assert_array_equal(*(encode("timm:convnext_atto", tmp_path / name) for name in ("old.pth", "new.pth")))


def test_a_general_purpose_repository_is_not_taken_for_its_record():
    assert encode("hf:timm/resnet50.tv_in1k").shape == (3, 2048)


def test_a_checkpoint_with_more_layers_than_its_configuration_is_refused(tmp_path):
    from transformers import DeiTConfig, DeiTModel

    saved(tmp_path, DeiTModel(DeiTConfig(**TINY | {"num_hidden_layers": 2})))
    DeiTConfig(**TINY).save_pretrained(tmp_path)
    with pytest.raises(RefusedError, match="it also has"):
        encode("hf:lab/deit", tmp_path)

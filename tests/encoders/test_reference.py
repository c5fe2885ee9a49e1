"""CONCH and HIPT against the outputs of their authors' code, at small sizes."""

import json
from dataclasses import replace

import pytest
import torch
from safetensors import safe_open

from slidelake.encoders.architectures.conch_text import ConchText, tokenise
from slidelake.encoders.catalogue import CATALOGUE
from slidelake.encoders.network import Network
from slidelake.errors import RefusedError
from tests.data import real


class Reference:
    def __init__(self, name):
        with safe_open(real(f"reference/{name}.safetensors"), "pt") as file:
            self.config = json.loads(file.metadata()["config"])
            self.tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118 (it is no dict)

    def weights(self, prefix):
        return {k.replace("weights/", prefix): v for k, v in self.tensors.items() if k.startswith("weights/")}

    def images(self, name):
        images = self.tensors[f"input/{name}"]
        return images.reshape(-1, *images.shape[-3:]).permute(0, 3, 1, 2)

    def check(self, name, ours):
        expected = self.tensors[f"output/{name}"]
        torch.testing.assert_close(ours.reshape(expected.shape), expected, atol=1e-5, rtol=1e-5)


def small(name, side, path, **arguments):
    spec = CATALOGUE[name]
    arguments = {**spec.arguments, "depth": 2, "num_heads": 3, **arguments}
    return Network(replace(spec, arguments=arguments, transform=replace(spec.transform, crop=side)), path)


@pytest.fixture
def conch(tmp_path):
    reference = Reference("conch")
    torch.save({"state_dict": reference.weights("module.")}, tmp_path / "conch.bin")
    return reference, tmp_path / "conch.bin"


def test_hipt_gives_its_authors_class_token(tmp_path):
    reference = Reference("hipt_vit256")
    torch.save({"teacher": reference.weights("module.backbone.")}, tmp_path / "hipt.pth")
    network = small("hipt-256", 256, tmp_path / "hipt.pth", embed_dim=24)
    reference.check("cls", network(reference.images("image")))
    reference.check("cls", network.pruned()(reference.images("image")))


def test_conch_gives_its_authors_embedding_unprojected_and_can_project_it_later(conch):
    reference, path = conch
    embeddings = small("conch", 96, path, embed_dim=48)(reference.images("images"))
    reference.check("image_unprojected", embeddings)
    reference.check("image_projected", ConchText.from_checkpoint(path, depth=2, heads=4).project_tiles(embeddings))


@pytest.mark.parametrize(("when", "arguments"), [("load", {}), ("run", {"positions": "antialiased"})])
def test_conch_at_another_size_resamples_as_its_authors_do(conch, when, arguments):
    reference, path = conch
    network = small("conch", 48, path, embed_dim=48, **arguments)
    reference.check(f"image_48_resized_at_{when}", network(reference.images("image_48")))


def test_conch_gives_its_authors_text_embeddings(conch):
    reference, path = conch
    text = ConchText.from_checkpoint(path, depth=2, heads=4)
    reference.check("text", text(reference.tensors["input/token_ids"].long()))


def test_text_is_framed_cut_and_padded_to_127_ids(tmp_path):
    from tokenizers import Tokenizer, models, pre_tokenizers, processors

    tokenizer = Tokenizer(models.WordLevel({"<pad>": 0, "<s>": 1, "</s>": 2, "lung": 3, "tumour": 4}, "<pad>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 1), ("</s>", 2)])
    tokenizer.enable_padding(length=128)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    ids = tokenise(["lung tumour", "lung " * 200], tmp_path / "tokenizer.json")
    assert ids.tolist() == [[1, 3, 4, 2, *[0] * 123], [1, *[3] * 125, 2]]
    with pytest.raises(RefusedError, match="not CONCH's tokenizer"):
        tokenise(["lung"], tmp_path / "missing.json")

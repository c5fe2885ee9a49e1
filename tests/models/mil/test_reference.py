"""The networks against their authors' code, at small sizes and with random weights."""

import pytest
import torch
from safetensors.torch import load_file

from slidelake.models.mil import hipt, transmil
from slidelake.models.mil.kinds import module_of
from tests.data import real
from tests.models.mil.bags import alone


def loaded(name, network):
    stored = load_file(real(f"reference/{name}.safetensors"))
    weights = {k.removeprefix("weights/"): v for k, v in stored.items() if k.startswith("weights/")}
    network.eval().load_state_dict({k: v for k, v in weights.items() if not k.startswith("local_vit.")})
    return stored


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", ["clam_sb", "clam_mb"])
def test_clam(name):
    module = module_of(name)
    network = module.Model(20, 3, module.Settings(hidden=512, attention=256, subtyping=True))
    stored = loaded(name, network)
    bags, mask = alone(stored["input/bag"])
    output, tiles, scores = network.attend(bags, mask)
    assert_close(output.logits[0], stored["output/logits"])
    assert_close(scores[0], stored["output/attention_raw"])
    assert_close(network.instance_loss(tiles, scores, mask, stored["input/label"]), stored["output/instance_loss"])


def test_transmil():
    network = transmil.Model(20, 3, transmil.Settings(hidden=48, heads=8, landmarks=24))
    stored = loaded("transmil", network)
    assert_close(network(*alone(stored["input/bag_small"])).logits[0], stored["output/nystrom_0.0.14/logits_small"])
    given = []
    network.layer2.register_forward_pre_hook(lambda _, arguments: given.extend(arguments))
    assert_close(network(*alone(stored["input/bag"])).logits[0], stored["output/nystrom_0.0.14/logits"])
    every_token, _ = network.layer2(*given[:2])
    assert_close(network.norm(every_token)[0, :82], stored["output/nystrom_0.0.14/tokens_out"])


def test_hipt():
    network = hipt.Model(24, 3, hipt.Settings(hidden=24, attention=24))
    stored = loaded("hipt_slide", network)
    scores = []
    network.global_attn_pool.register_forward_hook(lambda *call: scores.append(call[-1]))
    assert_close(network(*alone(stored["output/regions"])).logits[0], stored["output/logits"])
    assert_close(scores[0][0, 0], stored["output/attention_raw"])

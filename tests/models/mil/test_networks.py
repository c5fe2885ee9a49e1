"""What every bag model promises. A new kind is tested without a change here."""

from dataclasses import fields

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from slidelake.models.mil.kinds import BAG_KINDS, module_of
from slidelake.models.mil.network import Step
from tests.models.mil.bags import OUTCOMES, alone, built, padded, step_for

VARIANTS = [(kind, {}) for kind in BAG_KINDS] + [
    ("clam-sb", {"instance_loss": "svm", "subtyping": True}),
    ("dtfd", {"distil": "maxs"}),
    ("dtfd", {"distil": "maxmins"}),
    ("mhim", {"mask_low": 0.5, "mask_random": 1.0}),
]
every_kind = pytest.mark.parametrize("kind", BAG_KINDS)
every_variant = pytest.mark.parametrize(("kind", "chosen"), VARIANTS, ids=str)


@every_variant
@settings(max_examples=15)
@given(sizes=st.lists(st.integers(1, 70), min_size=1, max_size=4), spare=st.integers(0, 20), outputs=st.integers(1, 4))
def test_a_result_depends_on_neither_padding_nor_other_bags(kind, chosen, sizes, spare, outputs):
    network = built(kind, outputs, **chosen).double().eval()
    bags, mask = padded(sizes, spare, torch.float64)
    generator = torch.get_rng_state()
    together = network(bags, mask)
    assert torch.equal(torch.get_rng_state(), generator)
    assert together.logits.shape == (len(sizes), outputs)
    assert together.embedding.shape == (len(sizes), 12)
    assert together.attention.shape[1] in (1, outputs)
    assert (together.attention >= 0).all()
    assert not (together.attention * ~mask[:, None]).any()
    torch.testing.assert_close(together.attention.sum(dim=-1), torch.ones_like(together.attention[..., 0]))
    for row, size in enumerate(sizes):
        own = network(*alone(bags[row, :size]))
        torch.testing.assert_close(together.logits[row], own.logits[0])
        torch.testing.assert_close(together.embedding[row], own.embedding[0])
        torch.testing.assert_close(together.attention[row, :, :size], own.attention[0])


@every_variant
@pytest.mark.parametrize("outcome", OUTCOMES)
@pytest.mark.parametrize("sizes", [[1], [1, 2, 3, 30]], ids=str)
def test_gradients_are_finite_and_none_comes_from_padding(kind, chosen, outcome, sizes):
    network = built(kind, OUTCOMES[outcome], **chosen)
    bags, mask = padded(sizes)
    bags.requires_grad_()
    for epoch in (0, network.warm_up):
        network.zero_grad()
        loss, output = network.learn(bags, mask, step_for(outcome, len(sizes), epoch))
        loss.backward()
        network.after_step()
        assert output.attention.shape[::2] == mask.shape
        assert bags.grad.isfinite().all()
        assert not bags.grad[~mask].any()
        for name, weight in network.named_parameters():
            if weight.grad is not None:
                assert weight.grad.isfinite().all(), name
            elif weight.requires_grad:
                assert outcome != "classes", name
                assert name.startswith(network.for_training_only), name


@every_kind
def test_a_bag_of_200_000_tiles(kind):
    network = built(kind, 3)
    bags, mask = padded([min(200_000, network.most_tiles or 200_000)])
    loss, _ = network.learn(bags, mask, step_for("classes", 1, network.warm_up))
    loss.backward()
    assert loss.isfinite()
    with torch.inference_mode():
        output = network.eval()(bags, mask)
    assert output.logits.isfinite().all()
    assert output.attention.sum(dim=-1).numpy() == pytest.approx(1, abs=1e-3)


def planted(count):
    """Bags of class 1 have three tiles that are unlike the rest."""
    labels = torch.arange(count) % 2
    bags, mask = padded(torch.randint(15, 25, (count,)).tolist())
    marked = (torch.rand(mask.shape) * mask).argsort(descending=True).argsort() < 3 * labels[:, None]
    bags[..., :4] += 3 * marked[..., None]
    return bags, mask, labels, marked


@every_kind
def test_it_learns_a_planted_signal_and_attends_to_it(kind):
    network = built(kind, 2, hidden=24)
    optimiser = torch.optim.AdamW(network.parameters(), 5e-3)
    for count in range(60):
        bags, mask, labels, _ = planted(16)
        step = Step(lambda logits, labels=labels: functional.cross_entropy(logits, labels), labels, count // 6)
        optimiser.zero_grad()
        network.learn(bags, mask, step)[0].backward()
        optimiser.step()
        network.after_step()
    bags, mask, labels, marked = planted(100)
    output = network.eval()(bags, mask)
    assert (output.logits.argmax(dim=1) == labels).float().mean() >= 0.9
    by_chance = (3 / mask.sum(dim=1)).mean()
    assert (output.attention[:, -1] * marked).sum(dim=1)[labels == 1].mean() > 2 * by_chance


@every_kind
def test_training_resumes_from_the_state_dictionary(kind):
    def go_on(network):
        torch.manual_seed(1)
        network.after_step()
        loss, _ = network.learn(bags, mask, step_for("classes", 4, network.warm_up))
        return loss

    first, second = built(kind, 3), built(kind, 3)
    bags, mask = padded([5, 9, 20, 30])
    go_on(first).backward()
    torch.optim.SGD(first.parameters(), 0.1).step()
    second.load_state_dict(first.state_dict())
    assert go_on(first) == go_on(second)


@every_kind
def test_a_prediction_needs_nothing_that_is_for_training_only(kind):
    network, (bags, mask) = built(kind, 3).eval(), padded([4, 9])
    expected = network(bags, mask).logits
    for name, values in network.state_dict().items():
        if name.startswith(network.for_training_only):
            values.zero_()
    assert torch.equal(network(bags, mask).logits, expected)


@every_kind
def test_a_setting_out_of_range_is_refused_by_name(kind):
    for field in fields(module_of(kind).Settings):
        if field.type is not bool:
            with pytest.raises(ValueError, match=field.name):
                module_of(kind).Settings(**{field.name: -1})


@pytest.mark.parametrize("kind", ["transmil", "hipt"])
def test_heads_must_divide_the_width(kind):
    with pytest.raises(ValueError, match="multiple of heads"):
        module_of(kind).Settings(hidden=64, heads=5)


@every_variant
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_bfloat16_trains_and_agrees_with_float32(kind, chosen, device):
    network = built(kind, 3, **chosen).eval()
    bags, mask = padded([1, 7, 40, 300])
    expected = network(bags, mask).logits
    network, bags, mask = network.to(device), bags.to(device), mask.to(device)
    with torch.autocast(device, torch.bfloat16):
        logits = network(bags, mask).logits
    if "distil" not in chosen:  # rounding may change which tile is the top one
        torch.testing.assert_close(logits.float().cpu(), expected, atol=0.1, rtol=0.05)
    for epoch in (0, network.warm_up):
        with torch.autocast(device, torch.bfloat16):
            loss, _ = network.train().learn(bags, mask, step_for("classes", 4, epoch, device))
        loss.backward()
        network.after_step()
    assert all(weight.grad.isfinite().all() for weight in network.parameters() if weight.requires_grad)

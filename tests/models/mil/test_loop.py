from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

from slidelake.errors import StoppedError
from slidelake.evaluation.survival import harrell
from slidelake.evaluation.truth import Labels, Times
from slidelake.models.losses import cox_loss
from slidelake.models.mil import abmil
from slidelake.models.mil.batches import Batcher, steps_of
from slidelake.models.mil.kinds import BAG_KINDS, module_of
from slidelake.models.mil.loop import Loop
from slidelake.models.mil.network import Step
from slidelake.models.mil.objective import objective_of
from slidelake.models.mil.plan import LoopSettings, Plan, Trained
from slidelake.models.team import Team

CASES = 160


class Listed(list):
    @property
    def sizes(self):
        return np.array(list(map(len, self)))


def study(rare=2, offset=100.0):
    """Feature 0 of one tile shows the label, and feature 1 of all a group. Far from standard, as real features are."""
    random, codes, groups = (
        np.random.default_rng(0),
        (np.arange(CASES) % rare == 0).astype(int),
        np.arange(CASES) // 8 % 2,
    )
    bags = [random.normal(size=(random.integers(1, 40), 6)) for _ in codes]
    for bag, code, group in zip(bags, codes, groups, strict=True):
        bag[0, 0] += 7 * code
        bag[:, 1] += 2 * group
    return (
        Listed(torch.tensor(bag * 0.01 + offset, dtype=torch.float32) for bag in bags),
        Labels("y", ["a", "b"], codes),
        groups,
    )


def plan_of(truth, kind="abmil", network=(), **loop):
    settings = module_of(kind).Settings(**{"hidden": 48, **dict(network)})
    rows = np.split(np.arange(CASES), [96, 120])
    return Plan(kind, settings, LoopSettings(**{"epochs": 12} | loop), 0, *rows, [truth], np.zeros((CASES, 0)))


def finish(plan, bags, device="cpu", loop=None):
    loop = loop or Loop(plan, bags, Team(), device)
    while not loop.finished:
        loop.run_epoch()
    return Trained.of(plan, loop.result())


def times_of(truth):
    random = np.random.default_rng(1)
    return Times("t", random.exponential(np.exp(-4.0 * truth.codes)), random.random(CASES) < 0.8)


def test_a_rare_class_is_found_with_probabilities_of_its_real_frequency():
    bags, truth, _ = study(rare=8)
    trained = finish(plan := plan_of(truth, epochs=40), bags)
    positive = trained.heads[0](trained.vectors)[:, 1]
    assert roc_auc_score(truth.codes[plan.wanted], positive) > 0.95
    assert positive.mean() == pytest.approx(1 / 8, abs=0.05)


@pytest.mark.parametrize("loss", ["cox", "hazards"])
def test_survival_is_learnt_even_one_bag_at_a_time(loss):
    bags, truth, _ = study()
    trained = finish(plan := plan_of(times := times_of(truth), survival_loss=loss, batch=1, epochs=10), bags)
    assert harrell(times[plan.wanted], trained.heads[0](trained.vectors)[:, 0], np.ones((40, 1))) > 0.68


def test_the_gradients_of_cox_batches_add_up_to_the_whole_cohorts():
    plan = plan_of(times := times_of(study()[1]))
    objective, risks = objective_of(plan, np.ones(96), "cpu"), torch.randn(96, 1, requires_grad=True)
    objective.risks[:96] = risks.detach()[:, 0]
    batched = sum(objective.loss(risks[rows], rows) * len(rows) / 96 for rows in torch.arange(96).split(7))
    whole = cox_loss(risks[:, 0], torch.tensor(times.times[:96]), torch.tensor(times.events[:96]))
    torch.testing.assert_close(torch.autograd.grad(batched, risks), torch.autograd.grad(whole, risks))


@pytest.mark.parametrize("kind", BAG_KINDS)
def test_a_resumed_run_is_the_unbroken_one_and_the_stored_network_gives_its_scores(kind):
    bags, truth, _ = study(offset=0)
    warm_up = module_of(kind).Model(6, 2, module_of(kind).Settings()).warm_up
    plan = plan_of(times_of(truth) if kind == "abmil" else truth, kind, epochs=warm_up + 2)
    plan = replace(plan, train=plan.train[:12], val=plan.val[:6], wanted=plan.wanted[:6])
    first, second = Loop(plan, bags, Team(), "cpu"), Loop(plan, bags, Team(), "cpu")
    for _ in range(warm_up + 1):
        first.run_epoch()
    second.restore(first.state())
    unbroken, resumed = finish(plan, bags, loop=first), finish(plan, bags, loop=second)
    assert (unbroken.vectors == resumed.vectors).all() and (unbroken.losses == resumed.losses).all()
    assert_allclose([resumed.network(bags[row].numpy()) for row in plan.wanted], resumed.vectors, atol=1e-4)


def test_noise_stops_early_at_the_best_held_out_epoch():
    bags, truth, _ = study()
    plan = plan_of(replace(truth, codes=np.random.default_rng(0).permutation(truth.codes)), epochs=100)
    trained = finish(plan := replace(plan, wanted=plan.val), bags)
    assert trained.epoch == trained.losses[:, 1].argmin() + 1 < len(trained.losses) < 50
    objective = objective_of(plan, np.ones(96), "cpu")
    kept = objective.held_out_loss(torch.tensor(trained.vectors[:, -2:]), torch.tensor(plan.val))
    assert kept.item() == pytest.approx(trained.losses[:, 1].min())


def test_a_loss_that_has_not_moved_yet_does_not_stop_it():
    bags, truth, _ = study()
    loop = Loop(plan_of(truth, epochs=100), bags, Team(), "cpu")
    loop.losses = [(0.69, 0.69 + epoch / 1000) for epoch in range(40)]
    assert not loop.finished
    loop.losses.append((0.6, 0.8))
    assert loop.finished


def test_a_bag_over_the_cap_is_sampled_as_in_training_and_all_its_tiles_get_attention():
    bags, truth, _ = study(offset=0)
    trained = finish(plan := plan_of(truth, "hipt", {"most_tiles": 8}, epochs=1), bags)
    assert_allclose([trained.network(bags[row].numpy()) for row in plan.wanted], trained.vectors, atol=1e-4)
    attention = trained.network.attention(max(bags, key=len).numpy())
    assert attention.min() > 0 and attention.sum() == pytest.approx(1)


def test_the_adversary_shrinks_the_groups_share_of_the_embedding():
    bags, truth, groups = study()
    plan = replace(plan_of(truth, epochs=30), val=np.zeros(0, int), wanted=np.arange(CASES))
    shares = []
    for hidden in (None, groups):
        trained = finish(replace(plan, hidden=hidden), bags)
        assert roc_auc_score(truth.codes, trained.heads[0](trained.vectors)[:, 1]) > 0.95
        values = trained.vectors[:, :-2]
        shares.append(np.square(values[groups == 0].mean(0) - values[groups == 1].mean(0)).sum() / values.var(0).sum())
    assert shares[1] < 0.6 * shares[0]


def test_abmils_sampled_gradient_is_on_average_the_exact_one_with_the_exact_loss():
    torch.manual_seed(0)
    bags, mask, labels = torch.randn(2, 2500, 6), torch.arange(2500) < torch.tensor([[2500], [900]]), torch.arange(2)
    bags[0, :5] += 6
    step = Step(lambda logits: torch.nn.functional.cross_entropy(logits, labels), labels, 0)
    exact, sampled = (abmil.Model(6, 2, abmil.Settings(16, 0, 8, tiles)) for tiles in (10_000, 512))
    exact.attention.attention_c.weight.data *= 10
    sampled.load_state_dict(exact.state_dict())
    (loss := exact.learn(bags, mask, step)[0]).backward()
    for _ in range(100):
        (own := sampled.learn(bags, mask, step)[0]).div(100).backward()
        assert own.item() == pytest.approx(loss.item(), rel=1e-5)
    for wanted, found in zip(exact.parameters(), sampled.parameters(), strict=True):
        assert (found.grad - wanted.grad).norm() <= 0.05 * wanted.grad.norm() + 1e-6


def test_balanced_groups_are_drawn_equally_often():
    class Counted(Listed):
        def __getitem__(self, case):
            drawn.append(case)
            return super().__getitem__(case)

    (bags, truth, _), drawn = study(), []
    plan = replace(plan_of(truth, epochs=5), val=np.zeros(0, int), balanced=(np.arange(CASES) < 8).astype(int))
    loop = Loop(plan, Counted(bags), Team(), "cpu")
    drawn.clear()
    while not loop.finished:
        loop.run_epoch()
    assert np.mean(np.array(drawn) < 8) == pytest.approx(0.5, abs=0.06)


def test_an_initial_model_is_where_training_starts():
    bags, truth, _ = study()
    trained = finish(plan := plan_of(truth), bags)
    again = finish(replace(plan_of(truth, epochs=1, learning_rate=1e-9), start=trained.network, train=plan.val), bags)
    assert_allclose(again.vectors, trained.vectors, atol=1e-4)


def test_divergence_is_an_error_and_not_a_model():
    bags, truth, _ = study()
    loop = Loop(plan_of(truth), bags, Team(), "cpu")
    bags[3][0, 0] = torch.inf
    with pytest.raises(StoppedError, match="diverged"):
        loop.run_epoch()


@given(st.lists(st.integers(1, 6000), min_size=1, max_size=60), st.integers(1, 20))
def test_an_epoch_takes_each_bag_once_with_little_padding(sizes, batch):
    bags = Listed(torch.full((size, 1), float(at)) for at, size in enumerate(sizes))
    batcher, met = Batcher(bags, np.ones(1, np.float32), np.full(1, 2, np.float32), None, "cpu"), []
    for step in steps_of(np.arange(len(sizes)), bags.sizes, batch, np.random.default_rng(0)):
        assert 0 < len(step) <= batch
        for rows, padded, mask in batcher.batches(batcher.parts(step), 0):
            assert mask.numel() <= 2 * mask.sum() + 64 * len(rows)
            assert (padded[..., 0] == 2 * (rows[:, None] - 1) * mask).all()
            met += zip(rows.tolist(), mask.sum(1).tolist(), strict=True)
    assert sorted(met) == list(enumerate(sizes))


@pytest.mark.gpu
@pytest.mark.parametrize("survival", [False, True])
def test_a_gpu_trains_what_the_cpu_then_reproduces(survival):
    bags, truth, groups = study(offset=0)
    plan = replace(plan_of(times_of(truth) if survival else truth), hidden=groups)
    (first := Loop(plan, bags, Team(), "cuda")).run_epoch()
    (second := Loop(plan, bags, Team(), "cuda")).restore(first.state())
    trained = finish(plan, bags, loop=second)
    assert roc_auc_score(truth.codes[plan.wanted], trained.heads[0](trained.vectors)[:, -1]) > 0.9
    for device in ("cpu", "cuda"):
        assert_allclose([trained.network(bags[row].numpy(), device) for row in plan.wanted], trained.vectors, atol=1e-3)

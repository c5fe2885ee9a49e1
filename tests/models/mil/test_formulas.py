"""The batched networks against their papers' formulas, written out for one bag at a time."""

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from slidelake.models.mil.network import Step
from tests.models.mil.bags import alone, built, padded, step_for

SIZES = [1, 3, 11, 40]


def batch(kind, **chosen):
    """In evaluation mode, where there is no dropout."""
    network = built(kind, 3, **chosen).double().eval()
    return network, *padded(SIZES, 2, torch.float64), step_for("classes", len(SIZES), network.warm_up)


def each(bags, step):
    return [(bags[row, :size], step.labels[row]) for row, size in enumerate(SIZES)]


def gated(layer, tiles):
    gate = layer.attention_a[0](tiles).tanh() * layer.attention_b[0](tiles).sigmoid()
    return layer.attention_c(gate).softmax(dim=0).T


def mean(values):
    return torch.stack(values).mean()


@pytest.mark.parametrize("kind", ["clam-sb", "clam-mb"])
@pytest.mark.parametrize("subtyping", [False, True])
@pytest.mark.parametrize("loss", ["ce", "svm"])
def test_clam(kind, subtyping, loss):
    network, bags, mask, step = batch(kind, subtyping=subtyping, instance_loss=loss)
    totals = []
    for bag, label in each(bags, step):
        tiles, instance = network.attention_net[0](bag).relu(), 0
        for own, attention in enumerate(gated(network.attention_net[3], tiles).expand(3, -1)):
            if own != label and not subtyping:
                continue
            order = attention.argsort(descending=True).tolist()
            top, bottom = order[: min(8, (len(bag) + 1) // 2)], order[::-1][: min(8, len(bag) // 2)]
            rows, targets = (
                (top + bottom, [1] * len(top) + [0] * len(bottom)) if own == label else (top, [0] * len(top))
            )
            logits, targets = network.instance_classifiers[own](tiles[rows]), torch.tensor(targets)
            margin = (1 - functional.one_hot(targets, 2)) * (loss == "svm")
            instance += (logits + margin - logits.gather(1, targets[:, None])).logsumexp(dim=1).mean()
        whole = functional.cross_entropy(network(*alone(bag)).logits[0], label)
        totals.append(0.7 * whole + 0.3 * instance / (3 if subtyping else 1))
    assert_close(network.learn(bags, mask, step)[0], mean(totals))


def test_dsmil():
    network, bags, mask, step = batch("dsmil")
    loss, output = network.learn(bags, mask, step)
    totals = []
    for row, (bag, label) in enumerate(each(bags, step)):
        highest, critical = network.tile_classifier(bag).max(dim=0)
        queries = network.query(bag)
        attention = (queries[critical] @ queries.T / queries.shape[1] ** 0.5).softmax(dim=1)
        logits = network.bag_classifier((attention @ network.value(bag)).flatten())
        assert_close(output.attention[row, :, : len(bag)], attention)
        assert_close(output.logits[row], (highest + logits) / 2)
        totals.append((functional.cross_entropy(highest, label) + functional.cross_entropy(logits, label)) / 2)
    assert_close(loss, mean(totals))


@pytest.mark.parametrize("distil", ["afs", "maxs", "maxmins"])
def test_dtfd(distil):
    network, bags, mask, step = batch("dtfd", distil=distil)
    loss, output = network.learn(bags, mask, step)
    totals = []
    for row, (bag, label) in enumerate(each(bags, step)):
        parts, first, distilled = network.split(mask)[row, :, : len(bag)], [], []
        assert (parts[: len(bag)].sum(dim=0) == 1).all()
        assert parts.sum(dim=1).max() - parts.sum(dim=1).min() <= 1
        for members in parts:
            tiles = network.tiles[0](bag[members]).relu()
            weighted = gated(network.attention1, tiles).T * tiles
            first.append(functional.cross_entropy(network.classifier1(weighted.sum(dim=0)), label))
            order = (weighted @ network.classifier1.weight.T).softmax(dim=1)[:, -1].argsort(descending=True)
            ways = {"afs": weighted.sum(dim=0)[None], "maxs": tiles[order[:1]], "maxmins": tiles[order[[0, -1]]]}
            distilled.append(ways[distil])
        distilled = torch.cat(distilled[: len(bag)])
        logits = network.classifier2(gated(network.attention2, distilled)[0] @ distilled)
        assert_close(output.logits[row], logits)
        totals.append(mean(first) + functional.cross_entropy(logits, label))
    assert_close(loss, mean(totals))


def test_dtfds_second_tier_trains_only_itself():
    network, bags, mask, step = batch("dtfd")
    step.loss(network(bags, mask).logits).backward()
    trained = {name.split(".")[0] for name, weight in network.named_parameters() if weight.grad is not None}
    assert trained == {"attention2", "classifier2"}


def test_mhim(monkeypatch):
    def base(layers, bag):
        tiles = layers.tiles[0](bag).relu()
        embedding = layers.attention[2](layers.attention[0](tiles).relu())[:, 0].softmax(dim=0) @ tiles
        return embedding, layers.classifier(embedding)

    network, bags, mask, step = batch("mhim")
    for weight in network.teacher.parameters():
        weight.mul_(1.5)
    shown = mask & (torch.arange(mask.shape[1]) % 3 != 1)
    monkeypatch.setattr(network, "shown", lambda *_: shown)
    totals = []
    for row, (bag, label) in enumerate(each(bags, step)):
        embedding, logits = base(network.student, bags[row, shown[row]])
        consistency = -(base(network.teacher, bag)[0] / 0.1).softmax(dim=0) @ embedding.log_softmax(dim=0)
        totals.append(functional.cross_entropy(logits, label) + 0.1 * consistency)
    assert_close(network.learn(bags, mask, step)[0], mean(totals))


def test_mhim_hides_the_stated_fractions():
    network = built("mhim", 2, mask_random=0.5, mask_low=0.2, mask_high=0.1, mask_high_share=0.5)
    attention, mask = -torch.arange(12.0).expand(4000, -1), (torch.arange(12) < 10).expand(4000, -1)
    for epoch, top in [(0, [0.25, 0.25]), (10, [0.25, 0.5]), (20, [0.5, 0.5]), (40, [0.5, 0.5])]:
        shown = network.shown(attention, mask, network.warm_up + epoch).float().mean(dim=0)
        assert shown.tolist() == pytest.approx(top + [0.5] * 6 + [0] * 4, abs=0.04)


def test_mhims_teacher_starts_as_the_base_and_then_trails_it():
    network, bags, mask, step = batch("mhim")
    teacher, student = network.teacher.classifier.bias, network.student.classifier.bias.detach()
    for epoch, lag in [(network.warm_up - 1, 0), (network.warm_up, 0.99)]:
        network.learn(bags, mask, Step(step.loss, step.labels, epoch))
        student += 1
        network.after_step()
        assert (student - teacher).tolist() == pytest.approx([lag] * 3)


@pytest.mark.parametrize("seen", [[1, 1, 1], [1, 1, 0], [0, 0, 0]], ids=str)
def test_scl_wcs_contrast(seen):
    network = built("scl-wc", 3, drawn=7)
    entries = functional.normalize(torch.randn(3, 2, 12), dim=-1)  # one in each queue, so that the draws are known
    network.queues[:, 0], network.written[:] = entries, torch.tensor(seen)
    anchors, labels = functional.normalize(torch.randn(4, 5, 12), dim=-1), torch.tensor([0, 1, 2, 1])
    total = torch.zeros(())
    for tiles, label in zip(anchors, labels, strict=True):
        for queue in (0, 1) if seen[label] else ():
            keys = [entries[label, 0]] + [entries[other, queue] for other in range(3) if other != label and seen[other]]
            total -= (tiles @ torch.stack(keys).repeat_interleave(7, dim=0).T / 0.07).log_softmax(dim=1)[:, :7].mean()
    assert_close(network.contrast(anchors, labels), total / 4)


def test_scl_wc_queues_each_slides_top_tiles_under_its_class():
    network, (bags, mask) = built("scl-wc", 3, queue=8).eval(), padded(SIZES)
    _, tiles, scores = network.attend(bags, mask)
    network.learn(bags, mask, step_for("classes", 4, 0))
    assert network.written.tolist() == [10, 5, 5]
    for row, label, slots in [(2, 2, [0, 1, 2, 3, 4]), (3, 0, [5, 6, 7, 0, 1])]:
        top = tiles[row, scores[row, label, : SIZES[row]].topk(5).indices]
        assert_close(network.queues[label, slots, 0], functional.normalize(top, dim=-1))


def test_scl_wcs_contrast_trains_the_tiles_after_the_warm_up():
    def gradient(weight, epoch):
        network, (bags, mask) = built("scl-wc", 3, contrast_weight=weight).eval(), padded(SIZES)
        network.learn(bags, mask, step_for("classes", 4, 0))
        network.learn(bags, mask, step_for("classes", 4, epoch))[0].backward()
        return network.attention_net[0].weight.grad

    assert torch.equal(gradient(1, epoch=1), gradient(0, epoch=1))
    assert not torch.allclose(gradient(1, epoch=2), gradient(0, epoch=2))


def test_hipts_attention_is_rolled_out_through_its_layers():
    network, (bags, mask) = built("hipt", 2).double().eval(), padded([300], dtype=torch.float64)
    tiles, flow = network.global_phi(bags), torch.eye(300, dtype=torch.float64)
    for layer in network.layers:
        flow = (flow + layer.self_attn(tiles[0], tiles[0], tiles[0])[1] @ flow) / 2
        tiles = layer(tiles, mask)
    assert_close(network(bags, mask).attention[0], gated(network.global_attn_pool, tiles[0]) @ flow)

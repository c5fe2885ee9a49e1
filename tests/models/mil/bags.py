"""Small networks and random bags."""

from dataclasses import fields

import torch
from torch.nn import functional

from slidelake.models.mil.kinds import module_of
from slidelake.models.mil.network import Step

FEATURES = 8
OUTCOMES = {"classes": 3, "one risk": 1, "several labels": 4}


def built(kind, outputs, hidden=12, **chosen):
    """It seeds torch, so what a test draws next is the same each time."""
    torch.manual_seed(0)
    module = module_of(kind)
    if "attention" in {field.name for field in fields(module.Settings)}:
        chosen["attention"] = hidden // 2
    return module.Model(FEATURES, outputs, module.Settings(hidden=hidden, **chosen))


def padded(sizes, spare=0, dtype=torch.float32):
    """The padding is large noise, so that any use of it shows."""
    mask = torch.arange(max(sizes) + spare) < torch.tensor(sizes)[:, None]
    return torch.randn(*mask.shape, FEATURES, dtype=dtype) * torch.where(mask, 1, 50)[..., None], mask


def alone(bag):
    return bag[None], torch.ones(1, len(bag), dtype=torch.bool)


def step_for(outcome, bags, epoch, device="cpu"):
    if outcome != "classes":
        return Step(lambda logits: functional.softplus(logits).mean(), None, epoch)
    labels = torch.arange(bags, device=device) % OUTCOMES[outcome]
    return Step(lambda logits: functional.cross_entropy(logits, labels), labels, epoch)

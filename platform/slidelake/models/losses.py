"""Losses of survival, for the models that are trained by gradient."""

import torch
from torch import Tensor
from torch.nn import functional


def cox_loss(risks: Tensor, times: Tensor, events: Tensor) -> Tensor:
    """Minus the log partial likelihood for each event, with Breslow's rule for ties. All are [S]; 0 with no event."""
    ordered, order = times.neg().sort()
    at_risk = risks[order].logcumsumexp(0)[torch.searchsorted(ordered, times.neg(), right=True) - 1]
    return ((at_risk - risks) * events).sum() / events.sum().clamp(min=1)


def hazard_loss(logits: Tensor, bins: Tensor, events: Tensor) -> Tensor:
    """Minus the mean log likelihood of discrete hazards, [S, K]. A censored patient survived their own bin."""
    places = torch.arange(logits.shape[1], device=logits.device)
    happened = (places == bins[:, None]) & events[:, None]
    each = functional.binary_cross_entropy_with_logits(logits, happened.to(logits.dtype), reduction="none")
    return (each * (places <= bins[:, None])).sum(dim=1).mean()

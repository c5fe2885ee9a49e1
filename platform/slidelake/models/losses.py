"""Losses of survival, for the models that are trained by gradient."""

import torch
from torch import Tensor


def cox_loss(risks: Tensor, times: Tensor, events: Tensor) -> Tensor:
    """Minus the log partial likelihood for each event, with Breslow's rule for ties. All are [S]; 0 with no event."""
    ordered, order = times.neg().sort()
    at_risk = risks[order].logcumsumexp(0)[torch.searchsorted(ordered, times.neg(), right=True) - 1]
    return ((at_risk - risks) * events).sum() / events.sum().clamp(min=1)

"""What a bag model is trained towards: classes, of one label or several, or survival."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from slidelake.arrays import Floats
from slidelake.evaluation.truth import Labels, Times
from slidelake.models.losses import cox_loss, hazard_loss
from slidelake.models.mil.plan import Plan

_BINS = 4


class Objective(nn.Module):
    """`rows` are the numbers of the cases that some logits, [B, K], belong to."""

    offsets: list[Floats]
    """For each outcome, what is added to its logits after training."""

    def loss(self, logits: Tensor, rows: Tensor) -> Tensor:
        """The mean for each case."""
        raise NotImplementedError

    def held_out_loss(self, logits: Tensor, rows: Tensor) -> Tensor:
        return self.loss(logits, rows)

    def labels(self, rows: Tensor) -> Tensor | None:
        return None


def objective_of(plan: Plan, chances: Floats, device: str) -> Objective:
    """`chances` say how often each training case is drawn."""
    if isinstance(truth := plan.truths[0], Labels):
        return _Classes(plan, chances, device)
    return _Cox(truth, plan, device) if plan.loop.survival_loss == "cox" else _Hazards(truth, plan, device)


class _Classes(Objective):
    """Each class weighs the same, however rare."""

    def __init__(self, plan: Plan, chances: Floats, device: str) -> None:
        super().__init__()
        self.offsets, self._weights, self._codes = [], [], []
        for truth in plan.truths:
            assert isinstance(truth, Labels)
            codes, known, classes = truth.codes[plan.train], truth.known[plan.train], len(truth.classes)
            drawn = np.bincount(codes[known], chances[known], classes)
            weights = np.divide(drawn.sum() / np.count_nonzero(drawn), drawn, out=np.zeros(classes), where=drawn > 0)
            self._weights.append(torch.tensor(weights, dtype=torch.float32, device=device))
            self._codes.append(torch.tensor(truth.codes, device=device))
            counts = np.bincount(codes[known], minlength=classes) + 0.5
            self.offsets.append(np.log(counts / counts.sum()).astype(np.float32))

    def loss(self, logits: Tensor, rows: Tensor) -> Tensor:
        parts = zip(logits.split(list(map(len, self._weights)), dim=1), self._codes, self._weights, strict=True)
        each = [
            functional.cross_entropy(own, codes[rows], weights, ignore_index=-1, reduction="sum")
            for own, codes, weights in parts
        ]
        return torch.stack(each).mean() / len(rows)

    def labels(self, rows: Tensor) -> Tensor | None:
        return self._codes[0][rows] if len(self._codes) == 1 else None


class _Cox(Objective):
    """The likelihood is that of all the training patients, with the risk last computed for those outside the batch.

    So the gradient does not depend on the batch's size, and bags too large to share one still train.
    """

    risks: Tensor

    def __init__(self, truth: Times, plan: Plan, device: str) -> None:
        super().__init__()
        self.offsets = [np.zeros(1, np.float32)]
        self._times, self._events = torch.tensor(truth.times, device=device), torch.tensor(truth.events, device=device)
        self._train = torch.tensor(plan.train, device=device)
        self.register_buffer("risks", torch.zeros(len(truth.times), device=device))

    def loss(self, logits: Tensor, rows: Tensor) -> Tensor:
        risks = self.risks.index_put((rows,), logits[:, 0])[self._train]
        whole = cox_loss(risks, self._times[self._train], self._events[self._train])
        # Its value is the whole cohort's, and its gradient that of a mean over the batch.
        return whole.detach() + (whole - whole.detach()) * len(self._train) / len(rows)

    def held_out_loss(self, logits: Tensor, rows: Tensor) -> Tensor:
        return cox_loss(logits[:, 0], self._times[rows], self._events[rows])


class _Hazards(Objective):
    """The bins end at the quartiles of the training events."""

    def __init__(self, truth: Times, plan: Plan, device: str) -> None:
        super().__init__()
        self.offsets = [np.zeros(_BINS, np.float32)]
        training = truth[plan.train]
        times = training.times[training.events] if training.events.any() else training.times
        edges = np.quantile(times, np.arange(1, _BINS) / _BINS)
        self._bins = torch.tensor(np.searchsorted(edges, truth.times), device=device)
        self._events = torch.tensor(truth.events, device=device)

    def loss(self, logits: Tensor, rows: Tensor) -> Tensor:
        return hazard_loss(logits, self._bins[rows], self._events[rows])

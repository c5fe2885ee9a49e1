"""MHIM-MIL: a teacher hides the tiles that make a slide easy, so that its student learns from the hard ones.

Tang et al., "Multiple Instance Learning Framework with Masked Hard Instance Mining for Whole Slide Image
Classification", ICCV 2023.
"""

import math
from copy import deepcopy
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.nn import functional

from slidelake.models.mil import abmil
from slidelake.models.mil.layers import ranks, take
from slidelake.models.mil.network import AttentionSizes, Network, Output, Step

TEACHER_TEMPERATURE = 0.1


@dataclass(frozen=True)
class Settings(AttentionSizes):
    mask_random: float = 0.5
    mask_low: float = 0.0
    """The fraction hidden from the least attended end."""
    mask_high: float = 0.01
    """The fraction hidden from among the most attended `mask_high / mask_high_share`."""
    mask_high_share: float = field(default=0.5, metadata={"least": 0.01})
    mask_high_epochs: int = 20
    """The epochs after the warm-up over which `mask_high` falls to 0."""
    consistency_weight: float = field(default=0.1, metadata={"most": 100})
    teacher_momentum: float = 0.99
    warm_up: int = 3


class Attention(nn.Sequential):
    """Ungated, and without biases."""

    def __init__(self, features: int, hidden: int) -> None:
        super().__init__(nn.Linear(features, hidden, bias=False), nn.ReLU(), nn.Linear(hidden, 1, bias=False))

    def forward(self, tiles: Tensor) -> Tensor:
        """[B, N, H] to scores [B, 1, N]."""
        scores: Tensor = super().forward(tiles)
        return scores.mT


class Model(Network):
    for_training_only = ("teacher.", "momentum")

    def __init__(self, features: int, outputs: int, settings: Settings) -> None:
        super().__init__(features, outputs, settings)
        self.settings, self.warm_up = settings, settings.warm_up
        self.student = abmil.Model(features, outputs, settings, Attention)
        self.teacher = deepcopy(self.student).requires_grad_(False)
        # It is 0 in the warm-up, so the teacher starts as the trained base.
        self.momentum: Tensor = nn.Buffer(torch.zeros(()))

    def forward(self, bags: Tensor, mask: Tensor) -> Output:
        output: Output = self.student(bags, mask)
        return output

    def learn(self, bags: Tensor, mask: Tensor, step: Step) -> tuple[Tensor, Output]:
        if step.epoch < self.warm_up:
            return super().learn(bags, mask, step)
        self.momentum.fill_(self.settings.teacher_momentum)
        with torch.no_grad():
            taught = self.teacher.eval()(bags, mask)
        shown = self.shown(taught.attention[:, 0], mask, step.epoch)
        # The tiles that are shown move to the front, so the hidden ones cost the student nothing.
        rows = shown.byte().argsort(dim=1, descending=True, stable=True)[:, : int(shown.sum(dim=1).max())]
        logits, embedding, attention = self.student(take(bags, rows), shown.gather(1, rows))
        target = (taught.embedding.float() / TEACHER_TEMPERATURE).softmax(dim=-1)
        loss = step.loss(logits) + self.settings.consistency_weight * functional.cross_entropy(embedding, target)
        attention = attention.new_zeros(len(bags), 1, mask.shape[1]).scatter(2, rows[:, None], attention)
        return loss, Output(logits, embedding, attention)

    def shown(self, attention: Tensor, mask: Tensor, epoch: int) -> Tensor:
        """[B, N]: the tiles left to the student. Each is hidden by chance, so the fractions hold in small bags too."""
        settings, sizes, place = self.settings, mask.sum(dim=1, keepdim=True), ranks(attention, mask)
        progress = min((epoch - self.warm_up) / settings.mask_high_epochs, 1)
        among = settings.mask_high * (1 + math.cos(math.pi * progress)) / 2 / settings.mask_high_share
        high = settings.mask_high_share * (among * sizes - place).clamp(0, 1)
        low = (settings.mask_low * sizes - (sizes - 1 - place)).clamp(0, 1)
        chance = (1 - settings.mask_random) * (1 - high) * (1 - low)
        shown = mask & (torch.rand(mask.shape, device=mask.device) < chance)
        return torch.where(shown.any(dim=1, keepdim=True), shown, mask)

    @torch.no_grad()
    def after_step(self) -> None:
        for teacher, student in zip(self.teacher.parameters(), self.student.parameters(), strict=True):
            teacher.lerp_(student, 1 - self.momentum)

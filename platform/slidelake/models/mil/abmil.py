"""ABMIL: a slide is the attention-weighted mean of its tiles.

Ilse et al., "Attention-based Deep Multiple Instance Learning", ICML 2018.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from slidelake.models.mil.layers import GatedAttention, masked_softmax, projection, take
from slidelake.models.mil.network import AttentionSizes, Network, Output, Step

_PART = 1024  # tiles


@dataclass(frozen=True)
class Settings(AttentionSizes):
    gradient_tiles: int = field(default=1024, metadata={"most": 1_000_000})
    """A bag with over twice as many takes its gradient from so many, drawn by attention. Its loss is that of all."""


class Model(Network):
    def __init__(
        self,
        features: int,
        outputs: int,
        settings: AttentionSizes,
        scorer: Callable[[int, int], nn.Module] = GatedAttention,
    ) -> None:
        super().__init__(features, outputs, settings)
        self.gradient_tiles = settings.gradient_tiles if isinstance(settings, Settings) else math.inf
        self.tiles = projection(features, settings.hidden, settings.dropout)
        self.attention = scorer(settings.hidden, settings.attention)
        self.classifier = nn.Linear(settings.hidden, outputs)

    def forward(self, bags: Tensor, mask: Tensor) -> Output:
        tiles = self.tiles(bags)
        attention = masked_softmax(self.attention(tiles), mask)
        embedding = (attention @ tiles)[:, 0]
        return Output(self.classifier(embedding), embedding, attention)

    def learn(self, bags: Tensor, mask: Tensor, step: Step) -> tuple[Tensor, Output]:
        """The embedding is a mean under the attention, and so is its gradient, which a sample therefore estimates."""
        if bags.shape[1] <= 2 * self.gradient_tiles:
            return super().learn(bags, mask, step)
        with torch.no_grad():
            embedding, attention = self._pool_in_parts(bags, mask)
            count = int(self.gradient_tiles)
            # Evenly spaced draws, so that a tile with 1 / count of the attention is never missed.
            draws = (torch.arange(count, device=bags.device) + torch.rand(len(bags), 1, device=bags.device)) / count
            rows = torch.searchsorted(attention[:, 0].cumsum(dim=1), draws).minimum(mask.sum(dim=1, keepdim=True) - 1)
        tiles = self.tiles(take(bags, rows))
        scores = self.attention(tiles)
        estimate = ((scores - scores.detach()).softmax(dim=-1) @ tiles)[:, 0]
        embedding = embedding + (estimate - estimate.detach())
        logits = self.classifier(embedding)
        return step.loss(logits), Output(logits, embedding, attention)

    def _pool_in_parts(self, bags: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """As `forward`, but a part's hidden values never leave the processor's cache."""
        scores, means = [], []
        for part, real in zip(
            *(values.split(_PART if bags.is_cpu else 64 * _PART, 1) for values in (bags, mask)), strict=True
        ):
            tiles = self.tiles(part)
            scores.append(self.attention(tiles).float().masked_fill(~real[:, None], -1e30))
            means.append(scores[-1].softmax(dim=-1) @ tiles)
        shares = torch.stack([own.logsumexp(dim=-1) for own in scores], dim=-1).softmax(dim=-1)
        return (shares @ torch.cat(means, dim=1))[:, 0], torch.cat(scores, dim=-1).softmax(dim=-1)

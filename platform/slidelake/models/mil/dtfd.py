"""DTFD-MIL: one tier learns from random pseudo-bags of a slide, and a second from what is distilled out of them.

Zhang et al., "DTFD-MIL: Double-Tier Feature Distillation Multiple Instance Learning for Histopathology Whole Slide
Image Classification", CVPR 2022. There are M pseudo-bags.
"""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from slidelake.models.mil.layers import GatedAttention, masked_softmax, projection, ranks, take
from slidelake.models.mil.network import AttentionSizes, Network, Output, Step


@dataclass(frozen=True)
class Settings(AttentionSizes):
    pseudo_bags: int = field(default=4, metadata={"most": 64})
    distil: Literal["afs", "maxs", "maxmins"] = "afs"
    """What stands for a pseudo-bag: its pooled vector, its top tile, or its top and bottom tiles."""


class Model(Network):
    def __init__(self, features: int, outputs: int, settings: Settings) -> None:
        super().__init__(features, outputs, settings)
        self.settings = settings
        self.tiles = projection(features, settings.hidden, settings.dropout, bias=False)
        self.attention1 = GatedAttention(settings.hidden, settings.attention)
        self.classifier1 = nn.Linear(settings.hidden, outputs)
        self.attention2 = GatedAttention(settings.hidden, settings.attention)
        self.classifier2 = nn.Linear(settings.hidden, outputs)

    def split(self, mask: Tensor) -> Tensor:
        """[B, M, N]: the tiles of each pseudo-bag. With fewer than M tiles, the later ones repeat the first."""
        if self.training:
            keys = torch.rand(mask.shape, device=mask.device)
        else:  # a tile's key depends on its place alone, whatever the padding and the device
            keys = torch.from_numpy(np.random.default_rng(0).random(mask.shape[1], np.float32)).to(mask.device)
        count = self.settings.pseudo_bags
        own = torch.arange(count, device=mask.device) % mask.sum(dim=1, keepdim=True)
        return ((ranks(keys, mask) % count)[:, None] == own[..., None]) & mask[:, None]

    def tiers(self, bags: Tensor, mask: Tensor) -> tuple[Output, Tensor]:
        """The second tier's output, and the first's logits [B, M, K]."""
        tiles, members = self.tiles(bags), self.split(mask)
        within = torch.where(members, self.attention1(tiles), -torch.inf).softmax(dim=-1)
        pooled = within @ tiles
        distilled = pooled if self.settings.distil == "afs" else take(tiles, self._extremes(tiles, within, members))
        count, each = pooled.shape[1], distilled.shape[1] // pooled.shape[1]
        distinct = torch.arange(count * each, device=mask.device) // each < mask.sum(dim=1, keepdim=True)
        between = masked_softmax(self.attention2(distilled.detach()), distinct)
        logits = self.classifier2((between @ distilled.detach())[:, 0])
        # Not detached, so that a loss on the embedding, such as an adversary's, reaches the tiles' layer.
        embedding = (between @ distilled)[:, 0]
        attention = (between.view(-1, count, each).sum(dim=2, keepdim=True) * within).sum(dim=1, keepdim=True)
        return Output(logits, embedding, attention), self.classifier1(pooled)

    @torch.no_grad()
    def _extremes(self, tiles: Tensor, within: Tensor, members: Tensor) -> Tensor:
        """[B, M] or [B, 2M]: the tiles that say most, and least, for the last output."""
        logits = within[..., None] * (tiles @ self.classifier1.weight.T)[:, None].float()  # [B, M, N, K]
        # The order is the softmax's. Log odds keep it in a large bag, where every probability rounds to 1 / K.
        evidence = logits[..., -1]
        if (rest := logits[..., :-1]).shape[-1]:
            evidence = evidence - rest.double().logsumexp(dim=-1)
        ends = [evidence, -evidence] if self.settings.distil == "maxmins" else [evidence]
        return torch.stack([end.masked_fill(~members, -torch.inf).argmax(dim=-1) for end in ends], dim=-1).flatten(1)

    def forward(self, bags: Tensor, mask: Tensor) -> Output:
        return self.tiers(bags, mask)[0]

    def learn(self, bags: Tensor, mask: Tensor, step: Step) -> tuple[Tensor, Output]:
        output, first = self.tiers(bags, mask)
        return step.loss(output.logits) + torch.stack([step.loss(own) for own in first.unbind(dim=1)]).mean(), output

"""DSMIL: one stream finds each output's critical tile, and the other pools the tiles that resemble it.

Li et al., "Dual-stream Multiple Instance Learning Network for Whole Slide Image Classification with Self-supervised
Contrastive Learning", CVPR 2021.
"""

import torch
from torch import Tensor, nn

from slidelake.models.mil.layers import Dropout, masked_softmax, take
from slidelake.models.mil.network import AttentionSizes, Network, Output, Step

Settings = AttentionSizes


class Model(Network):
    def __init__(self, features: int, outputs: int, settings: Settings) -> None:
        super().__init__(features, outputs, settings)
        self.tile_classifier = nn.Linear(features, outputs)
        self.query = nn.Linear(features, settings.attention)
        self.value = nn.Linear(features, settings.hidden)
        self.dropout = Dropout(settings.dropout)
        self.bag_classifier = nn.Linear(outputs * settings.hidden, outputs)

    def streams(self, bags: Tensor, mask: Tensor) -> tuple[Output, Tensor, Tensor]:
        """The output, then the logits [B, K] of the critical tiles and of the pooled bag."""
        tile_logits, critical = self.tile_classifier(bags).masked_fill(~mask[..., None], -torch.inf).max(dim=1)
        # The queries and values are linear in a tile, so only K rows a bag need go through either layer:
        # <Wx + b, q> is <x, qW> and a constant that the softmax ignores.
        probes = self.query(take(bags, critical)) @ self.query.weight / self.query.out_features**0.5
        attention = masked_softmax(probes @ bags.mT, mask)
        pooled = self.value(attention @ bags)
        bag_logits = self.bag_classifier(self.dropout(pooled.flatten(1)))
        return Output((tile_logits + bag_logits) / 2, pooled.mean(dim=1), attention), tile_logits, bag_logits

    def forward(self, bags: Tensor, mask: Tensor) -> Output:
        return self.streams(bags, mask)[0]

    def learn(self, bags: Tensor, mask: Tensor, step: Step) -> tuple[Tensor, Output]:
        output, tile_logits, bag_logits = self.streams(bags, mask)
        return (step.loss(tile_logits) + step.loss(bag_logits)) / 2, output

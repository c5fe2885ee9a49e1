"""ABMIL: a slide is the attention-weighted mean of its tiles.

Ilse et al., "Attention-based Deep Multiple Instance Learning", ICML 2018.
"""

from collections.abc import Callable

from torch import Tensor, nn

from slidelake.models.mil.layers import GatedAttention, masked_softmax, projection
from slidelake.models.mil.network import AttentionSizes, Network, Output

Settings = AttentionSizes


class Model(Network):
    def __init__(
        self, features: int, outputs: int, settings: Settings, scorer: Callable[[int, int], nn.Module] = GatedAttention
    ) -> None:
        super().__init__(features, outputs, settings)
        self.tiles = projection(features, settings.hidden, settings.dropout)
        self.attention = scorer(settings.hidden, settings.attention)
        self.classifier = nn.Linear(settings.hidden, outputs)

    def forward(self, bags: Tensor, mask: Tensor) -> Output:
        tiles = self.tiles(bags)
        attention = masked_softmax(self.attention(tiles), mask)
        embedding = (attention @ tiles)[:, 0]
        return Output(self.classifier(embedding), embedding, attention)

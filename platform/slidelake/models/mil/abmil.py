"""ABMIL: a slide is the attention-weighted mean of its tiles.

Ilse et al., "Attention-based Deep Multiple Instance Learning", ICML 2018.
"""

from torch import Tensor, nn

from slidelake.models.mil.layers import Dropout, GatedAttention, masked_softmax
from slidelake.models.mil.network import Network, Output, Sizes

Settings = Sizes


class Model(Network):
    def __init__(self, features: int, outputs: int, settings: Settings) -> None:
        super().__init__(features, outputs, settings)
        self.tiles = nn.Sequential(nn.Linear(features, settings.hidden), nn.ReLU(), Dropout(settings.dropout))
        self.attention = GatedAttention(settings.hidden, settings.attention)
        self.classifier = nn.Linear(settings.hidden, outputs)

    def forward(self, bags: Tensor, mask: Tensor) -> Output:
        tiles = self.tiles(bags)
        attention = masked_softmax(self.attention(tiles), mask)
        embedding = (attention @ tiles)[:, 0]
        return Output(self.classifier(embedding), embedding, attention)

"""What CLAM-SB, CLAM-MB and SCL-WC share: attention pooling, and classifiers of the most and least attended tiles.

Lu et al., "Data-efficient and weakly supervised computational pathology on whole-slide images", Nature Biomedical
Engineering 2021. The names of the layers are those of the authors' checkpoints.
"""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from slidelake.models.mil.layers import GatedAttention, masked_softmax, projection, take
from slidelake.models.mil.network import AttentionSizes, Network, Output, Step


@dataclass(frozen=True)
class ClamSettings(AttentionSizes):
    instance_tiles: int = 8
    """How many tiles are labelled at each end of a bag's attention."""
    instance_weight: float = 0.3
    instance_loss: Literal["ce", "svm"] = "ce"
    subtyping: bool = False
    """Each class's most attended tiles are also taught to be absent from the other classes' slides."""


class Clam(Network):
    for_training_only: tuple[str, ...] = ("instance_classifiers.",)

    def __init__(self, features: int, outputs: int, settings: ClamSettings, branches: int) -> None:
        super().__init__(features, outputs, settings)
        self.settings = settings
        self.attention_net = projection(features, settings.hidden, settings.dropout)
        self.attention_net.append(GatedAttention(settings.hidden, settings.attention, branches, settings.dropout))
        self.instance_classifiers = nn.ModuleList(nn.Linear(settings.hidden, 2) for _ in range(outputs))

    def classify(self, pooled: Tensor) -> Tensor:
        """[B, branches, H] to logits [B, K]."""
        raise NotImplementedError

    def attend(self, bags: Tensor, mask: Tensor) -> tuple[Output, Tensor, Tensor]:
        """The output, the tiles [B, N, H], and their scores [B, branches, N] before the softmax."""
        tiles = self.attention_net[:3](bags)
        scores = self.attention_net[3](tiles)
        attention = masked_softmax(scores, mask)
        pooled = attention @ tiles
        return Output(self.classify(pooled), pooled.mean(dim=1), attention), tiles, scores

    def forward(self, bags: Tensor, mask: Tensor) -> Output:
        return self.attend(bags, mask)[0]

    def learn(self, bags: Tensor, mask: Tensor, step: Step) -> tuple[Tensor, Output]:
        output, tiles, scores = self.attend(bags, mask)
        loss = step.loss(output.logits)
        if step.labels is not None:
            weight = self.settings.instance_weight
            loss = (1 - weight) * loss + weight * self.instance_loss(tiles, scores, mask, step.labels)
            loss = loss + self.further_loss(tiles, scores, mask, step.labels, step.epoch)
        return loss, output

    def instance_loss(self, tiles: Tensor, scores: Tensor, mask: Tensor, labels: Tensor) -> Tensor:
        """For a bag's own class, its most attended tiles are 1 and its least attended 0."""
        count, classes = self.settings.instance_tiles, len(self.instance_classifiers)
        rows = torch.stack([highest(scores, mask, count), highest(-scores, mask, count)], dim=2)  # [B, branches, 2, k]
        weight, bias = stacked(self.instance_classifiers)
        # With two logits, both losses depend only on their difference.
        margins = (take(tiles, rows).flatten(2, 3) * (weight[:, 1] - weight[:, 0])[:, None]).sum(dim=-1)
        margins = (margins + (bias[:, 1] - bias[:, 0])[:, None]).unflatten(2, (2, -1))  # [B, K, 2, k]

        own = (labels[:, None] == torch.arange(classes, device=labels.device))[..., None, None]
        end = torch.arange(2, device=labels.device)[:, None]
        # The two ends of a small bag take its tiles in turn, so that none has both labels.
        exists = 2 * torch.arange(rows.shape[-1], device=labels.device) + end < mask.sum(dim=1).view(-1, 1, 1, 1)
        counted = exists & (own | (end == 0) if self.settings.subtyping else own)
        wrong = torch.where(own & (end == 0), -margins, margins)
        losses = functional.softplus(wrong + 1 if self.settings.instance_loss == "svm" else wrong)
        by_class = (losses * counted).sum(dim=(2, 3)) / counted.sum(dim=(2, 3)).clamp(min=1)
        return by_class.mean() if self.settings.subtyping else by_class.sum(dim=1).mean()

    def further_loss(self, tiles: Tensor, scores: Tensor, mask: Tensor, labels: Tensor, epoch: int) -> Tensor | float:
        """What a method built on CLAM adds when the bags have classes."""
        return 0.0


def highest(scores: Tensor, mask: Tensor, count: int) -> Tensor:
    """[B, A, N] to the rows [B, A, k] of the highest scores, in order. Past a bag's last tile they are padding."""
    return scores.detach().masked_fill(~mask[:, None], -torch.inf).topk(min(count, mask.shape[1])).indices


def stacked(layers: nn.ModuleList) -> tuple[Tensor, Tensor]:
    """K linear layers' weights [K, out, H] and biases [K, out], to apply at once."""
    weights, biases = zip(*(layer.parameters() for layer in layers), strict=True)
    return torch.stack(weights), torch.stack(biases)

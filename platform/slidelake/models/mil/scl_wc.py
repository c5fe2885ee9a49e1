"""SCL-WC: CLAM-MB, with a slide's most attended tiles drawn towards those of its class and away from other tiles.

Wang et al., "SCL-WC: Cross-Slide Contrastive Learning for Weakly-Supervised Whole-Slide Image Classification",
NeurIPS 2022. Each class in turn is the paper's positive class, and all the others are its negative class.
"""

from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.nn import functional

from slidelake.models.mil import clam_mb
from slidelake.models.mil.clam import ClamSettings, highest
from slidelake.models.mil.layers import take


@dataclass(frozen=True)
class Settings(ClamSettings):
    instance_tiles: int = 5
    instance_weight: float = 0.2
    contrast_weight: float = field(default=0.01, metadata={"most": 100})
    temperature: float = field(default=0.07, metadata={"least": 0.001})
    queue: int = field(default=512, metadata={"most": 65_536})
    """The tiles in each of a class's two queues."""
    drawn: int = 128
    """The tiles that a step draws from each queue."""
    warm_up: int = 2


class Model(clam_mb.Model):
    for_training_only = (*clam_mb.Model.for_training_only, "queues", "written")
    settings: Settings

    def __init__(self, features: int, outputs: int, settings: Settings) -> None:
        super().__init__(features, outputs, settings)
        self.warm_up = settings.warm_up
        # For each class, the most attended tiles of its latest slides, and tiles from anywhere in them.
        self.queues: Tensor = nn.Buffer(torch.zeros(outputs, settings.queue, 2, settings.hidden))
        self.written: Tensor = nn.Buffer(torch.zeros(outputs, dtype=torch.int64))

    def further_loss(self, tiles: Tensor, scores: Tensor, mask: Tensor, labels: Tensor, epoch: int) -> Tensor | float:
        count, sizes = self.settings.instance_tiles, mask.sum(dim=1, keepdim=True)
        top = highest(take(scores, labels[:, None]), mask, count)[:, 0]
        top = top.gather(1, torch.arange(count, device=top.device) % sizes)  # a small bag repeats its tiles
        rows = torch.stack([top, torch.randint_like(top, 2**31) % sizes], dim=-1)
        chosen = functional.normalize(take(tiles, rows).float(), dim=-1, eps=1e-6)  # [B, k, 2, H]
        loss = self.contrast(chosen[:, :, 0], labels) if epoch >= self.warm_up else 0.0
        self._remember(chosen.detach(), labels)
        return self.settings.contrast_weight * loss

    def contrast(self, anchors: Tensor, labels: Tensor) -> Tensor:
        """Two supervised contrastive losses of [B, k, H]: against other classes' top tiles, and their other tiles."""
        classes, device = len(self.written), anchors.device
        filled = self.written.clamp(1, self.settings.queue)[:, None]
        slots = torch.randint(2**31, (classes, self.settings.drawn), device=device) % filled
        drawn = take(self.queues.flatten(2), slots).unflatten(2, (2, -1))
        similarity = torch.einsum("bah,cdqh->bcqad", anchors, drawn).float() / self.settings.temperature
        positive = similarity[torch.arange(len(labels), device=device), labels, :1]  # [B, 1, k, drawn]
        others = (labels[:, None] != torch.arange(classes, device=device)) & (self.written > 0)
        negative = similarity.logsumexp(dim=-1).masked_fill(~others[..., None, None], -1e9).logsumexp(dim=1)
        losses = torch.logaddexp(positive.logsumexp(dim=-1), negative) - positive.mean(dim=-1)  # [B, 2, k]
        return (losses.sum(dim=1).mean(dim=1) * (self.written[labels] > 0)).mean()

    def _remember(self, chosen: Tensor, labels: Tensor) -> None:
        labels = labels.repeat_interleave(chosen.shape[1])
        so_far = (labels[:, None] == torch.arange(len(self.written), device=labels.device)).cumsum(dim=0)
        slots = self.written[labels] + so_far.gather(1, labels[:, None])[:, 0] - 1
        self.queues[labels, slots % self.settings.queue] = chosen.flatten(0, 1)
        self.written += so_far[-1]

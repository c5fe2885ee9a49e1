"""Layers that several bag models share."""

import torch
from torch import Tensor, nn


class Dropout(nn.Module):
    """As PyTorch's, with the rate rounded to 256ths. On a CPU, drawing a byte for each value is many times faster."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.dropped = round(256 * rate)

    def forward(self, values: Tensor) -> Tensor:
        if not self.training or not self.dropped:
            return values
        words = torch.empty(-(-values.numel() // 8), dtype=torch.int64, device=values.device).random_(-(2**63), None)
        kept = words.view(torch.uint8)[: values.numel()].view(values.shape).ge_(self.dropped)
        return values * kept.to(values.dtype).mul_(256 / (256 - self.dropped))


class GatedAttention(nn.Module):
    """Ilse et al., 2018. The names are those of CLAM's and HIPT's checkpoints."""

    def __init__(self, features: int, hidden: int, branches: int = 1, dropout: float = 0.0) -> None:
        super().__init__()
        self.attention_a = nn.Sequential(nn.Linear(features, hidden), nn.Tanh())
        self.attention_b = nn.Sequential(nn.Linear(features, hidden), nn.Sigmoid())
        self.attention_c = nn.Linear(hidden, branches)
        self.dropout = Dropout(dropout)

    def forward(self, tiles: Tensor) -> Tensor:
        """[B, N, H] to scores [B, branches, N], before the softmax."""
        scores: Tensor = self.attention_c(self.dropout(self.attention_a(tiles) * self.attention_b(tiles)))
        return scores.transpose(-1, -2)


def masked_softmax(scores: Tensor, mask: Tensor) -> Tensor:
    """[B, A, N], over the tiles where `mask`, [B, N], is true."""
    return scores.masked_fill(~mask[:, None], -torch.inf).softmax(dim=-1)


def projection(features: int, hidden: int, dropout: float, bias: bool = True) -> nn.Sequential:
    return nn.Sequential(nn.Linear(features, hidden, bias), nn.ReLU(), Dropout(dropout))


def take(values: Tensor, rows: Tensor) -> Tensor:
    """From each bag of [B, N, H], its `rows`, [B, ...], as [B, ..., H]. Whole rows copy faster than `gather` does."""
    bags, tiles, width = values.shape
    starts = torch.arange(bags, device=rows.device)[:, None] * tiles
    return values.reshape(-1, width).index_select(0, (rows.flatten(1) + starts).flatten()).view(*rows.shape, width)


def ranks(keys: Tensor, mask: Tensor) -> Tensor:
    """[B, N]: each tile's place in its bag, from 0 for the largest key. Padding comes last."""
    order = torch.where(mask, keys, -torch.inf).argsort(dim=-1, descending=True, stable=True)
    places = torch.arange(order.shape[1], device=order.device).expand_as(order)
    return torch.empty_like(order).scatter_(1, order, places)

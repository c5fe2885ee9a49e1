"""HIPT's slide stage: a small transformer over a slide's regions, then attention pooling.

Chen et al., "Scaling Vision Transformers to Gigapixel Images via Hierarchical Self-Supervised Learning", CVPR 2022.
The names of the layers are those of the authors' checkpoints.
"""

from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.nn import functional

from slidelake.models.mil.layers import Dropout, GatedAttention, masked_softmax, projection
from slidelake.models.mil.network import AttentionSizes, Network, Output, require_whole_heads


@dataclass(frozen=True)
class Settings(AttentionSizes):
    hidden: int = 192
    attention: int = 192
    heads: int = 3
    layers: int = field(default=2, metadata={"most": 24})
    most_tiles: int = field(default=4096, metadata={"most": 1_000_000})

    def __post_init__(self) -> None:
        super().__post_init__()
        require_whole_heads(self.hidden, self.heads)


class Layer(nn.Module):
    """PyTorch's post-norm encoder layer, but it never stores the N × N weights, and so has no dropout on them."""

    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.self_attn = nn.MultiheadAttention(width, heads)
        self.linear1, self.linear2 = nn.Linear(width, width), nn.Linear(width, width)
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.dropout = Dropout(dropout)

    def _heads(self, tiles: Tensor) -> Tensor:
        """[B, N, H] to the queries, keys and values, [3, B, heads, N, H / heads]."""
        fused = functional.linear(tiles, self.self_attn.in_proj_weight, self.self_attn.in_proj_bias)
        return torch.unflatten(fused, 2, (3, self.self_attn.num_heads, -1)).permute(2, 0, 3, 1, 4)

    def forward(self, tiles: Tensor, mask: Tensor) -> Tensor:
        """[B, N, H] to the same."""
        query, key, value = self._heads(tiles)
        mixed = functional.scaled_dot_product_attention(query, key, value, mask[:, None, None])
        tiles = self.norm1(tiles + self.dropout(self.self_attn.out_proj(mixed.transpose(1, 2).flatten(2))))
        inner = self.dropout(self.linear1(tiles).relu())
        outputs: Tensor = self.norm2(tiles + self.dropout(self.linear2(inner)))
        return outputs

    @torch.no_grad()
    def roll_out(self, attention: Tensor, tiles: Tensor, mask: Tensor) -> Tensor:
        """Attention [B, 1, N] over its outputs, to that over its input `tiles` (Abnar and Zuidema, ACL 2020)."""
        query, key, _ = self._heads(tiles)
        total = attention  # the residual path
        for queries, shares in zip(query.split(256, dim=2), attention.split(256, dim=2), strict=True):
            weights = masked_softmax((queries * key.shape[-1] ** -0.5 @ key.mT).flatten(1, 2), mask)
            total = total + shares @ weights.unflatten(1, (key.shape[1], -1)).mean(dim=1)
        return total / total.sum(dim=-1, keepdim=True)


class Model(Network):
    learning_rate = 3e-4

    def __init__(self, features: int, outputs: int, settings: Settings) -> None:
        super().__init__(features, outputs, settings)
        self.most_tiles = settings.most_tiles
        self.global_phi = projection(features, settings.hidden, settings.dropout)
        self.layers = [Layer(settings.hidden, settings.heads, settings.dropout) for _ in range(settings.layers)]
        self.global_transformer = nn.ModuleDict({"layers": nn.ModuleList(self.layers)})
        self.global_attn_pool = GatedAttention(settings.hidden, settings.attention, dropout=settings.dropout)
        self.global_rho = projection(settings.hidden, settings.hidden, settings.dropout)
        self.classifier = nn.Linear(settings.hidden, outputs)

    def forward(self, bags: Tensor, mask: Tensor) -> Output:
        tiles, inputs = self.global_phi(bags), []
        for layer in self.layers:
            inputs.append(tiles)
            tiles = layer(tiles, mask)
        attention = masked_softmax(self.global_attn_pool(tiles), mask)
        embedding = self.global_rho((attention @ tiles)[:, 0])
        if not self.training:
            # The transformer tells every tile what it found, so the pooling's own weights can be flat.
            for layer in reversed(self.layers):
                attention = layer.roll_out(attention, inputs.pop(), mask)
        return Output(self.classifier(embedding), embedding, attention)

"""TransMIL: two layers of Nyström attention, with a convolution between them over the tiles laid out in a square.

Shao et al., "TransMIL: Transformer based Correlated Multiple Instance Learning for Whole Slide Image Classification",
NeurIPS 2021. The square follows the bag's order, so the order matters. The names of the layers are the authors'.

A bag's T tokens are the class token, the g² cells of its own square, and one or more of padding.
"""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.nn import functional

from slidelake.models.mil.layers import projection, take
from slidelake.models.mil.network import Network, Output, Sizes, require_whole_heads
from slidelake.models.mil.nystrom import NystromAttention, Segments


@dataclass(frozen=True)
class Settings(Sizes):
    hidden: int = 64
    heads: int = 2
    landmarks: int = field(default=16, metadata={"most": 1024})
    most_tiles: int = field(default=32_768, metadata={"most": 1_000_000})

    def __post_init__(self) -> None:
        super().__post_init__()
        require_whole_heads(self.hidden, self.heads)


class Layer(nn.Module):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(settings.hidden)
        self.attn = NystromAttention(settings.hidden, settings.heads, settings.dropout)

    def forward(self, tokens: Tensor, segments: Segments, first_only: bool = False) -> tuple[Tensor, Tensor]:
        mixed, weights = self.attn(self.norm(tokens), segments, first_only)
        return tokens[:, : mixed.shape[1]] + mixed, weights


class Positions(nn.Module):
    """The pyramid position encoding generator, PPEG."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.proj, self.proj1, self.proj2 = (nn.Conv2d(width, width, size, groups=width) for size in (7, 5, 3))

    def forward(self, tokens: Tensor, sides: Tensor) -> Tensor:
        """[B, T, H] to the same. Each bag's square, of `sides` [B, 1], lies in the corner of one of zeros."""
        side = math.isqrt(tokens.shape[1] - 2)
        cell = torch.arange(side * side, device=tokens.device)
        row, column = cell // side, cell % side
        grid = take(tokens, 1 + row * sides + column) * ((row < sides) & (column < sides))[..., None]
        # The sum of three convolutions is one convolution.
        kernel = (
            self.proj.weight + functional.pad(self.proj1.weight, [1] * 4) + functional.pad(self.proj2.weight, [2] * 4)
        )
        bias = self.proj.get_parameter("bias") + self.proj1.get_parameter("bias") + self.proj2.get_parameter("bias")
        grid = functional.conv2d(grid.unflatten(1, (side, side)).permute(0, 3, 1, 2), kernel, bias, 1, 3, 1, len(bias))
        cells = take(grid.permute(0, 2, 3, 1).flatten(1, 2), cell // sides % sides * side + cell % sides)
        return tokens + functional.pad(cells, (0, 0, 1, 1))


class Model(Network):
    def __init__(self, features: int, outputs: int, settings: Settings) -> None:
        super().__init__(features, outputs, settings)
        self.most_tiles, self.landmarks = settings.most_tiles, settings.landmarks
        self._fc1 = projection(features, settings.hidden, settings.dropout)
        self.cls_token = nn.Parameter(torch.randn(1, 1, settings.hidden))
        self.layer1, self.pos_layer, self.layer2 = Layer(settings), Positions(settings.hidden), Layer(settings)
        self.norm = nn.LayerNorm(settings.hidden)
        self._fc2 = nn.Linear(settings.hidden, outputs)

    def forward(self, bags: Tensor, mask: Tensor) -> Output:
        sizes = mask.sum(dim=1, keepdim=True)
        sides, side = sizes.double().sqrt().ceil().long(), math.isqrt(mask.shape[1] - 1) + 1
        rows = torch.arange(side * side + 1, device=bags.device) % sizes  # the first tiles fill up the square
        tokens = torch.cat([self.cls_token.expand(len(bags), -1, -1), take(self._fc1(bags), rows)], dim=1)
        segments = Segments.of(tokens, 1 + sides * sides, self.landmarks)
        # The map is from the first layer. In the second, a token also holds its neighbours and what it attended to.
        tokens, weights = self.layer1(tokens, segments)
        tokens, _ = self.layer2(self.pos_layer(tokens, sides), segments, first_only=True)
        embedding = self.norm(tokens[:, 0])

        # The approximation can be negative. A tile that is in the square twice has the mean of its two weights.
        real = segments.real[:, 1:, 0].to(segments.bias.dtype)
        weights = weights.detach()[..., 1:].to(real.dtype).clamp(min=1e-12).mean(dim=1) * real
        total, copies = (real.new_zeros(mask.shape).scatter_add(1, rows, part) for part in (weights, real))
        attention = total / copies.clamp(min=1)
        return Output(self._fc2(embedding), embedding, (attention / attention.sum(dim=1, keepdim=True))[:, None])

"""Self-attention in linear time, through m landmarks: the means of consecutive segments of the T tokens.

Xiong et al., "Nyströmformer: A Nyström-based Algorithm for Approximating Self-Attention", AAAI 2021. There are h heads
of d values. The names of the layers are those of TransMIL's checkpoints.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from slidelake.models.mil.layers import Dropout

TAPS = 33
ITERATIONS = 6


class Segments(NamedTuple):
    """Each sequence's own segments, as if zeros were put before it to make its length a multiple of m."""

    real: Tensor
    """[B, T, 1]"""
    means: Tensor
    """[B, m, T]: what averages tokens into landmarks."""
    bias: Tensor
    """[B, 1, 1, T]: what is added to the score of each key."""

    @classmethod
    def of(cls, lengths: Tensor, tokens: int, landmarks: int) -> "Segments":
        """`lengths` is [B, 1], and each is less than `tokens`."""
        place = torch.arange(tokens, device=lengths.device)
        real, zeros = place < lengths, -lengths % landmarks
        size = (lengths + zeros) // landmarks
        members = ((place + zeros) // size)[:, None] == torch.arange(landmarks, device=lengths.device)[:, None]
        bias = torch.where(real, 0.0, -torch.inf)
        # The zeros take part in the softmax. They are all alike, so the last token stands for all of them.
        bias[:, -1:] = zeros.log()
        return cls(real[..., None], members / size[..., None], bias[:, None, None])


class NystromAttention(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.to_qkv = nn.Linear(width, 3 * width, bias=False)
        self.to_out = nn.Sequential(nn.Linear(width, width), Dropout(dropout))
        self.res_conv = nn.Conv2d(heads, heads, (TAPS, 1), padding=(TAPS // 2, 0), groups=heads, bias=False)

    def forward(self, tokens: Tensor, segments: Segments, rows: int | None = None) -> tuple[Tensor, Tensor]:
        """[B, T, H] to the outputs [B, rows, H] of the first `rows` tokens, and the first one's weights [B, h, T]."""
        tokens = tokens * segments.real
        of_query, of_key, of_value = self.to_qkv.weight.chunk(3)
        of_query = of_query * (tokens.shape[-1] // self.heads) ** -0.5
        landmarks = segments.means @ tokens  # the projections have no bias, so they can follow the mean
        query, key = self._heads(tokens[:, :rows], of_query), self._heads(tokens, of_key)
        value = self._heads(tokens, of_value)
        query_marks, key_marks = self._heads(landmarks, of_query), self._heads(landmarks, of_key)

        to_marks = (query @ key_marks.mT).softmax(dim=-1) @ pseudo_inverse(query_marks @ key_marks.mT)
        to_tokens = (query_marks @ key.mT + segments.bias).softmax(dim=-1)
        near = self.res_conv(value[:, :, : rows and rows + TAPS // 2])[:, :, :rows]
        mixed = to_marks @ (to_tokens @ value) + near
        return self.to_out(mixed.transpose(1, 2).flatten(2)), (to_marks[:, :, :1] @ to_tokens)[:, :, 0]

    def _heads(self, tokens: Tensor, weight: Tensor) -> Tensor:
        """[B, T, H] to [B, h, T, d]."""
        return functional.linear(tokens, weight).unflatten(2, (self.heads, -1)).transpose(1, 2)


def pseudo_inverse(scores: Tensor) -> Tensor:
    """Of the softmax of [B, h, m, m], by Razavi's iteration. Its start is scaled for each bag alone."""
    with torch.autocast(scores.device.type, enabled=False):  # rounding errors grow threefold an iteration
        matrix = scores.to(torch.promote_types(scores.dtype, torch.float32)).softmax(dim=-1)
        inverse = (matrix.mT / matrix.sum(dim=-2).amax(dim=(1, 2)).view(-1, 1, 1, 1)).flatten(0, 1)
        matrix = matrix.flatten(0, 1)
        identity = torch.eye(matrix.shape[-1], dtype=matrix.dtype, device=matrix.device)
        for _ in range(ITERATIONS):
            product = matrix.bmm(inverse)
            factor = torch.baddbmm(identity, product, 7 * identity - product, beta=15, alpha=-1)
            inverse = inverse.bmm(torch.baddbmm(identity, product, factor, beta=13 / 4, alpha=-1 / 4))
    return inverse.view(scores.shape)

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
    def of(cls, tokens: Tensor, lengths: Tensor, landmarks: int) -> "Segments":
        """`tokens` is [B, T, H]. `lengths` is [B, 1], and each is less than T."""
        place = torch.arange(tokens.shape[1], device=lengths.device)
        real, zeros = place < lengths, -lengths % landmarks
        size = (lengths + zeros) // landmarks
        members = ((place + zeros) // size)[:, None] == torch.arange(landmarks, device=lengths.device)[:, None]
        bias = torch.where(real, 0.0, -torch.inf).to(tokens.dtype)
        # The zeros take part in the softmax. They are all alike, so the last token stands for all of them.
        bias[:, -1:] = zeros.to(tokens.dtype).log()
        return cls(real[..., None], members.to(tokens.dtype) / size[..., None], bias[:, None, None])


class NystromAttention(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.to_qkv = nn.Linear(width, 3 * width, bias=False)
        self.to_out = nn.Sequential(nn.Linear(width, width), Dropout(dropout))
        self.res_conv = nn.Conv2d(heads, heads, (TAPS, 1), padding=(TAPS // 2, 0), groups=heads, bias=False)

    def forward(self, tokens: Tensor, segments: Segments, first_only: bool) -> tuple[Tensor, Tensor]:
        """[B, T, H] to the outputs, [B, T, H] or [B, 1, H], and the first token's weights [B, h, T]."""
        tokens = tokens * segments.real
        of_query, of_key, of_value = self.to_qkv.weight.chunk(3)
        of_query = of_query * (tokens.shape[-1] // self.heads) ** -0.5
        queries, values = (tokens[:, :1] if first_only else tokens) @ of_query.T, tokens @ of_value.T
        landmarks = segments.means @ tokens  # the projections have no bias, so they can follow the mean
        query_marks, key_marks = self._heads(landmarks @ of_query.T), self._heads(landmarks @ of_key.T)

        to_marks = (self._heads(queries) @ key_marks.mT).softmax(dim=-1) @ pseudo_inverse(query_marks @ key_marks.mT)
        to_tokens = (query_marks @ self._heads(tokens @ of_key.T).mT + segments.bias).softmax(dim=-1)
        mixed = (to_marks @ (to_tokens @ self._heads(values))).transpose(1, 2).flatten(2)
        return self.to_out(mixed + self._near(values, first_only)), (to_marks[:, :, :1] @ to_tokens)[:, :, 0]

    def _heads(self, values: Tensor) -> Tensor:
        """[B, T, H] to [B, h, T, d]."""
        return torch.unflatten(values, 2, (self.heads, -1)).transpose(1, 2)

    def _near(self, values: Tensor, first_only: bool) -> Tensor:
        """Each head's convolution along [B, T, H]. With a copy of its kernel for each channel it is much faster."""
        width = values.shape[-1]
        kernel = self.res_conv.weight.repeat_interleave(width // self.heads, dim=0)
        if first_only:
            taps = kernel[:, 0, TAPS // 2 :, 0].T[: values.shape[1]]
            return (values[:, : len(taps)] * taps).sum(dim=1, keepdim=True)
        return functional.conv2d(values.mT[..., None], kernel, padding=(TAPS // 2, 0), groups=width)[..., 0].mT


def pseudo_inverse(scores: Tensor) -> Tensor:
    """Of the softmax of [B, h, m, m], by Razavi's iteration. Its start is scaled for each bag alone."""
    with torch.autocast(scores.device.type, enabled=False):  # in bfloat16 the iteration's differences cancel to noise
        matrix = scores.to(torch.promote_types(scores.dtype, torch.float32)).softmax(dim=-1)
        inverse = (matrix.mT / matrix.sum(dim=-2).amax(dim=(1, 2)).view(-1, 1, 1, 1)).flatten(0, 1)
        matrix = matrix.flatten(0, 1)
        identity = torch.eye(matrix.shape[-1], dtype=matrix.dtype, device=matrix.device)
        for _ in range(ITERATIONS):
            product = matrix.bmm(inverse)
            factor = torch.baddbmm(identity, product, 7 * identity - product, beta=15, alpha=-1)
            inverse = inverse.bmm(torch.baddbmm(identity, product, factor, beta=13 / 4, alpha=-1 / 4))
    return inverse.view(scores.shape)

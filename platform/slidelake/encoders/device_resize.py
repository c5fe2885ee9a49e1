"""An encoder's resize and centre crop as two matrix products, which a GPU does for next to nothing."""

from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional

from slidelake.encoders.spec import Transform


def fit_on_device(tiles: Tensor, transform: Transform, dtype: torch.dtype) -> Tensor:
    """uint8 [B, T, T, 3] to [B, 3, crop, crop] in 0..255, as Pillow does it: across, round, down, round."""
    pixels = tiles.permute(0, 3, 1, 2)
    if tiles.shape[1] == transform.resize:
        return pixels[:, :, transform.window, transform.window]
    weights = _filter(tiles.shape[1], transform, tiles.device, dtype)
    across = (pixels.to(dtype, memory_format=torch.contiguous_format) @ weights).round_().clamp_(0, 255)
    return torch.matmul(weights.T, across).round_().clamp_(0, 255)


@lru_cache(maxsize=16)
def _filter(side: int, transform: Transform, device: torch.device, dtype: torch.dtype) -> Tensor:
    """[side, crop]: resizing each unit row shows what one input pixel gives to every output pixel."""
    units = torch.eye(side)[None, None]
    weights = functional.interpolate(units, (side, transform.resize), mode=transform.interpolation, antialias=True)
    return weights[0, 0, :, transform.window].contiguous().to(device, dtype)

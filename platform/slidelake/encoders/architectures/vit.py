"""Vision transformers whose checkpoints use timm's or DINO's names, which is most pathology encoders."""

from math import isqrt
from pathlib import Path
from typing import Any, Literal

import timm
import torch
from timm.layers import SwiGLUPacked
from torch import Tensor, nn
from torch.nn import functional

from slidelake.encoders.architectures.checkpoints import State, load, read_state, rename, without
from slidelake.encoders.spec import EncoderSpec

Resampling = Literal["antialiased", "bicubic", "bilinear", "dino"]


def build(spec: EncoderSpec, weights: Path) -> nn.Module:
    # Heads and the mask token serve pretraining only. DINOv2's trainer groups the blocks in chunks.
    state = without(read_state(weights), r"^((dino_|ibot_)?head\.|mask_token$)")
    state = rename(state, [(r"^blocks\.\d+\.(\d+)\.", r"blocks.\1.")])
    model = load_vit(spec.architecture, state, spec.transform.crop, **spec.arguments)
    return ClassTokenAndMean(model) if spec.pooling == "class-token-and-mean" else model


def load_vit(
    architecture: str, state: State, side: int, *, positions: Resampling = "antialiased", **arguments: Any
) -> Any:
    """timm's transformer for images of `side` px, giving the class token. `arguments` are timm's, and `swiglu`."""
    if arguments.pop("swiglu", False):
        arguments |= {"mlp_layer": SwiGLUPacked, "act_layer": nn.SiLU}
    with torch.device("meta"):  # no time is spent on random weights, and none can be left behind
        model: Any = timm.create_model(architecture, **{"num_classes": 0, **arguments}, img_size=side)
    if "pos_embed" in state and state["pos_embed"].shape != model.pos_embed.shape:
        grid = model.patch_embed.grid_size[0]
        prefix = model.pos_embed.shape[1] - grid**2
        state = state | {"pos_embed": resample_positions(state["pos_embed"], prefix, grid, positions)}
    return load(model, state)


def resample_positions(table: Tensor, prefix: int, grid: int, method: Resampling) -> Tensor:
    """[1, prefix + G * G, D] to [1, prefix + grid * grid, D]. Each library has its own way, and the features differ."""
    stored = isqrt(table.shape[1] - prefix)
    if stored**2 != table.shape[1] - prefix:
        raise ValueError("its pos_embed is for another number of class and register tokens")
    if stored == grid:
        return table
    places = table[:, prefix:].unflatten(1, (stored, stored)).permute(0, 3, 1, 2)
    if method == "dino":
        places = functional.interpolate(places, scale_factor=(grid + 0.1) / stored, mode="bicubic")
    else:
        mode = "bilinear" if method == "bilinear" else "bicubic"
        places = functional.interpolate(places, (grid, grid), mode=mode, antialias=method == "antialiased")
    return torch.cat([table[:, :prefix], places.flatten(2).transpose(1, 2)], dim=1)


class ClassTokenAndMean(nn.Module):
    """Virchow's embedding: the class token, then the mean of the patch tokens. Registers are left out."""

    def __init__(self, trunk: Any) -> None:
        super().__init__()
        self.trunk = trunk

    def forward(self, images: Tensor) -> Tensor:
        tokens = self.trunk.forward_features(images)
        return torch.cat([tokens[:, 0], tokens[:, self.trunk.num_prefix_tokens :].mean(1)], dim=1)

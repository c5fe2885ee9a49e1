"""CTransPath (Wang et al., Medical Image Analysis 2022): Swin-T behind a stem of convolutions."""

from pathlib import Path
from typing import Any

import timm
from torch import Tensor, nn

from slidelake.encoders.architectures.checkpoints import load, read_state, rename, without
from slidelake.encoders.spec import EncoderSpec


def build(spec: EncoderSpec, weights: Path) -> nn.Module:
    model: Any = timm.create_model(spec.architecture, num_classes=0, **spec.arguments)
    model.patch_embed = Stem(model.embed_dim)
    state = without(read_state(weights), r"^head\.|\.(attn_mask|relative_position_index)$")
    # The authors' Swin halves the grid at the end of a stage, and timm's at the start of the next.
    later = [(rf"^layers\.{stage}\.downsample", f"layers.{stage + 1}.downsample") for stage in (2, 1, 0)]
    loaded: nn.Module = load(model, rename(state, later))
    return loaded


class Stem(nn.Module):
    """[B, 3, H, W] to [B, H / 4, W / 4, width]."""

    def __init__(self, width: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for before, after in ((3, width // 8), (width // 8, width // 4)):
            layers += [nn.Conv2d(before, after, 3, stride=2, padding=1, bias=False), nn.BatchNorm2d(after), nn.ReLU()]
        self.proj = nn.Sequential(*layers, nn.Conv2d(width // 4, width, 1))
        self.norm = nn.LayerNorm(width)

    def forward(self, images: Tensor) -> Tensor:
        tokens: Tensor = self.norm(self.proj(images).permute(0, 2, 3, 1))
        return tokens

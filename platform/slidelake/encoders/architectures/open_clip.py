"""The image tower of a CLIP, in open_clip's layout, loaded into timm's transformer. It gives the projection."""

from pathlib import Path
from typing import Any

from torch import nn

from slidelake.encoders.architectures.checkpoints import State, read_state, rename, under
from slidelake.encoders.architectures.vit import load_vit
from slidelake.encoders.spec import EncoderSpec

RESIDUAL_BLOCK_NAMES = (
    (r"^transformer\.resblocks", "blocks"),
    (r"\.ln_(\d)", r".norm\1"),
    (r"in_proj_", "qkv."),
    (r"out_proj", "proj"),
    (r"c_fc", "fc1"),
    (r"c_proj", "fc2"),
)
_NAMES = (
    *RESIDUAL_BLOCK_NAMES,
    (r"^conv1", "patch_embed.proj"),
    (r"^class_embedding", "cls_token"),
    (r"^positional_embedding", "pos_embed"),
    (r"^ln_pre", "norm_pre"),
    (r"^ln_post", "norm"),
)


def build(spec: EncoderSpec, weights: Path) -> nn.Module:
    config = spec.arguments["model_cfg"]
    vision = config["vision_cfg"]
    return load_clip(
        rename(under(read_state(weights), "visual."), _NAMES),
        spec.transform.crop,
        patch_size=vision["patch_size"],
        embed_dim=vision["width"],
        depth=vision["layers"],
        num_heads=vision["width"] // vision.get("head_width", 64),
        # The weights cannot show which activation they were trained with.
        act_layer="quick_gelu" if config.get("quick_gelu") else "gelu",
    )


def load_clip(tower: State, side: int, **arguments: Any) -> nn.Module:
    """`tower` has timm's names, but for `proj`, the [width, D] matrix that ends it."""
    state = dict(tower)
    projection = state.pop("proj")
    state |= {"head.weight": projection.T.contiguous(), "head.bias": projection.new_zeros(projection.shape[1])}
    state |= {"cls_token": state["cls_token"][None, None], "pos_embed": state["pos_embed"][None]}
    model: nn.Module = load_vit("vit_base_patch16_clip_224", state, side, num_classes=projection.shape[1], **arguments)
    return model

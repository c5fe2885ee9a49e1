"""ViT, DINOv2 and CLIP checkpoints of the transformers library, loaded into timm's transformer.

That is the one which the runtimes speed up. Sizes come from the repository's config.json, and where it is silent,
from transformers' defaults.
"""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from slidelake.encoders.architectures.checkpoints import State, read_state, rename, under, without
from slidelake.encoders.architectures.open_clip import load_clip
from slidelake.encoders.architectures.vit import load_vit
from slidelake.encoders.spec import EncoderSpec

_ACTIVATIONS = {"gelu": "gelu", "quick_gelu": "quick_gelu", "gelu_new": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh"}
_NAMES = (
    (r"^(vit|dinov2)\.", ""),
    (r"^embeddings\.(cls_token|class_embedding)", "cls_token"),
    (r"^embeddings\.position_embedding(s|\.weight)", "pos_embed"),
    (r"^embeddings\.patch_embedding(s\.projection)?", "patch_embed.proj"),
    (r"^encoder\.layers?", "blocks"),
    (r"attention\.output\.dense|self_attn\.out_proj", "attn.proj"),
    (r"attention\.attention\.([qkv])\w+|self_attn\.([qkv])_proj", r"attn.\1\2"),
    (r"layernorm_before|layer_norm1", "norm1"),
    (r"layernorm_after|layer_norm2", "norm2"),
    (r"intermediate\.dense|mlp\.weights_in", "mlp.fc1"),
    (r"output\.dense|mlp\.weights_out", "mlp.fc2"),
    (r"layer_scale(\d)\.lambda1", r"ls\1.gamma"),
    (r"^pre_layrnorm", "norm_pre"),
    (r"^(post_)?layernorm", "norm"),
)


def build(spec: EncoderSpec, weights: Path) -> nn.Module:
    config, state, side = spec.arguments, read_state(weights), spec.transform.crop
    if config.get("model_type") != spec.architecture:
        raise ValueError(f"its config.json describes a {config.get('model_type')} model, not a {spec.architecture} one")
    if spec.architecture == "clip":
        tower = _renamed(under(state, "vision_model.")) | {"proj": state["visual_projection.weight"].T}
        settings = {"patch_size": 32, "layer_norm_eps": 1e-5, "hidden_act": "quick_gelu"} | config["vision_config"]
        return load_clip(tower, side, **_arguments(settings, tower))

    state = _renamed(state)
    if spec.architecture == "vit":
        arguments = _arguments({"patch_size": 16, "layer_norm_eps": 1e-12, **config}, state)
    else:
        arguments = _arguments({"patch_size": 14, "layer_norm_eps": 1e-6, **config}, state) | {"init_values": 1.0}
    model: nn.Module = load_vit("vit_base_patch16_224", state, side, positions="bicubic", **arguments)
    return model


def _arguments(config: Mapping[str, Any], state: State) -> dict[str, Any]:
    hidden, width = state["blocks.0.mlp.fc1.weight"].shape
    return {
        "patch_size": config["patch_size"],
        "embed_dim": config.get("hidden_size", 768),
        "depth": config.get("num_hidden_layers", 12),
        "num_heads": config.get("num_attention_heads", 12),
        "mlp_ratio": (hidden + 0.5) / width,  # timm rounds the product down
        "qkv_bias": config.get("qkv_bias", True),
        "norm_layer": partial(nn.LayerNorm, eps=config["layer_norm_eps"]),
        "act_layer": _ACTIVATIONS[config.get("hidden_act", "gelu")],
        "swiglu": config.get("use_swiglu_ffn", False),
    }


def _renamed(state: State) -> State:
    state = without(rename(state, _NAMES), r"^(pooler|classifier)\.|^embeddings\.(mask_token|position_ids)$")
    for name in [name for name in state if ".attn.q." in name]:
        parts = [state.pop(name.replace(".q.", f".{part}.")) for part in "qkv"]
        state[name.replace(".q.", ".qkv.")] = torch.cat(parts)
    return state

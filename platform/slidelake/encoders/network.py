"""An encoder as one PyTorch module, from pixel values to embeddings."""

import copy
import re
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors.torch import load_file
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn
from torch.nn import functional

from slidelake.encoders.catalogue import EncoderSpec
from slidelake.errors import RefusedError


class Network(nn.Module):
    """[B, 3, crop, crop] values in 0..255 to [B, D]. Normalising here lets a compiler fuse it."""

    mean: Tensor
    std: Tensor

    def __init__(self, spec: EncoderSpec, weights: Path) -> None:
        super().__init__()
        self.backbone = _load_backbone(spec, weights)
        self.register_buffer("mean", 255 * torch.tensor(spec.transform.mean).view(1, 3, 1, 1))
        self.register_buffer("std", 255 * torch.tensor(spec.transform.std).view(1, 3, 1, 1))
        self.eval().requires_grad_(False)

    def forward(self, pixels: Tensor) -> Tensor:
        embeddings: Tensor = self.backbone((pixels.float() - self.mean) / self.std)
        return embeddings

    def pruned(self) -> "Network":
        """The same function on the same weights, less the work that pooling throws away."""
        model = self.backbone
        if type(model) is not VisionTransformer or model.global_pool != "token":
            return self
        last = model.blocks[-1]
        if type(last) is not Block:
            return self
        shortcut = ClassTokenBlock(last)
        # timm's attention has optional parts; the shortcut is taken only where it changes nothing.
        tokens = torch.randn(2, 5, model.embed_dim, generator=torch.Generator().manual_seed(0))
        tokens = tokens.to(self.mean.device)
        if not torch.allclose(shortcut(tokens), last(tokens)[:, :1], atol=1e-3, rtol=1e-3):
            return self
        network = copy.deepcopy(self, memo={id(weight): weight for weight in self.parameters()})
        network.backbone.blocks[-1] = shortcut
        return network


class ClassTokenBlock(nn.Module):
    """A transformer's last block, for the class token alone: [B, N, D] to [B, 1, D].

    The other tokens are needed only as keys and values, which saves five sixths of the block.
    """

    def __init__(self, block: Any) -> None:
        super().__init__()
        self.block = block

    def forward(self, tokens: Tensor) -> Tensor:
        block, attention = self.block, self.block.attn
        normed = block.norm1(tokens)
        weights = attention.qkv.weight.chunk(3)
        biases = [None] * 3 if attention.qkv.bias is None else attention.qkv.bias.chunk(3)
        query, key, value = (
            functional.linear(source, weight, bias).unflatten(2, (attention.num_heads, -1)).transpose(1, 2)
            for source, weight, bias in zip((normed[:, :1], normed, normed), weights, biases, strict=True)
        )
        mixed = functional.scaled_dot_product_attention(attention.q_norm(query), attention.k_norm(key), value)
        token = tokens[:, :1] + block.ls1(attention.proj(mixed.transpose(1, 2).flatten(2)))
        result: Tensor = token + block.ls2(block.mlp(block.norm2(token)))
        return result


def _load_backbone(spec: EncoderSpec, weights: Path) -> Any:
    state = load_file(weights)
    model: Any = timm.create_model(spec.architecture, num_classes=0, **spec.arguments)
    try:
        if spec.layout == "transformers-dinov2":
            state = _from_transformers_dinov2(state, model.patch_embed.grid_size)
        else:
            # timm's loader knows each architecture's older key names, but is strict only if it keeps the classifier.
            overlay = {"state_dict": state}
            whole = timm.create_model(spec.architecture, True, pretrained_cfg_overlay=overlay, **spec.arguments)
            needed = model.state_dict()
            state = {name: tensor for name, tensor in whole.state_dict().items() if name in needed}
        model.load_state_dict(state)
    except (RuntimeError, KeyError) as error:
        raise RefusedError(f"{weights} does not hold the weights of {spec.name}: {str(error)[:400]}") from error
    if spec.pooling == "layer3-mean":
        model.layer4 = nn.Identity()
    return model


_DINOV2_NAMES = (
    (r"^embeddings\.cls_token", "cls_token"),
    (r"^embeddings\.position_embeddings", "pos_embed"),
    (r"^embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"^encoder\.layer", "blocks"),
    (r"attention\.output\.dense", "attn.proj"),
    (r"attention\.attention", "attn"),
    (r"layer_scale(\d)\.lambda1", r"ls\1.gamma"),
    (r"^layernorm", "norm"),
)


def _from_transformers_dinov2(state: dict[str, Tensor], grid: tuple[int, int]) -> dict[str, Tensor]:
    """A transformers DINOv2 checkpoint under timm's names, with its positions resampled to `grid`."""
    renamed = {}
    for name, tensor in state.items():
        for pattern, replacement in _DINOV2_NAMES:
            name = re.sub(pattern, replacement, name)
        renamed[name] = tensor
    del renamed["embeddings.mask_token"]  # used in pretraining only
    for name in [name for name in renamed if ".query." in name]:
        parts = [renamed.pop(name.replace("query", part)) for part in ("query", "key", "value")]
        renamed[name.replace("query", "qkv")] = torch.cat(parts)
    # transformers resamples without antialiasing, timm with it; the features differ visibly.
    renamed["pos_embed"] = timm.layers.resample_abs_pos_embed(renamed["pos_embed"], list(grid), antialias=False)
    return renamed

"""An encoder as one PyTorch module, from pixel values to embeddings."""

import copy
from pathlib import Path
from pickle import UnpicklingError
from pkgutil import resolve_name
from typing import Any

import torch
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn
from torch.nn import functional

from slidelake.encoders.spec import EncoderSpec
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
        self.dtype = torch.float32
        self.eval().requires_grad_(False)

    def forward(self, pixels: Tensor) -> Tensor:
        embeddings: Tensor = self.backbone(((pixels.float() - self.mean) / self.std).to(self.dtype))
        return embeddings.float()

    def cast(self, device: str, dtype: torch.dtype) -> "Network":
        """A copy that computes in `dtype` on `device`. Normalising stays in float32."""
        weights = {id(w): nn.Parameter(w.to(device, dtype), requires_grad=False) for w in self.parameters()}
        network = copy.deepcopy(self, memo=weights).to(device)
        network.backbone.to(dtype)
        network.dtype = dtype
        return network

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
    try:
        return resolve_name(spec.builder)(spec, weights)
    except UnpicklingError as error:
        raise RefusedError(
            f"{weights} is damaged, or holds more than tensors, and reading those objects could run code. "
            "Download it again, or save its state_dict alone."
        ) from error
    except MemoryError:
        raise
    except Exception as error:  # a file that is not what it should be fails in any way at all
        reason = f"it lacks {error.args[0]}" if isinstance(error, KeyError) else str(error)[:400] or "it is cut short"
        raise RefusedError(
            f"{weights.resolve()} does not hold the weights of {spec.name}: {reason.rstrip('.')}. "
            "If it is the right file, delete it and download it again."
        ) from error

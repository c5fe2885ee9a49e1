"""CONCH and CONCH v1.5 (Lu et al., Nature Medicine 2024): a transformer, pooled by attention with one query.

The embedding is neither projected nor normalised. That is the one to probe and to store, and `conch_text` can
take it into the space of the text later; the way back does not exist.
"""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from slidelake.encoders.architectures.checkpoints import State, load, read_state, rename, under
from slidelake.encoders.architectures.vit import load_vit, resample_positions
from slidelake.encoders.spec import EncoderSpec

_POOL_HEADS = 8
_V1_5_STORED_GRID = 14


def build(spec: EncoderSpec, weights: Path) -> nn.Module:
    tower = under(read_state(weights), "visual.")
    pool = rename(_pool_state(tower), [(r"^attn\.out_proj", "to_out")])
    query_bias, pool["to_kv.bias"] = pool.pop("attn.in_proj_bias").tensor_split([pool["query"].shape[1]])
    pool |= {"to_q.weight": pool.pop("attn.q_proj_weight"), "to_q.bias": query_bias}
    pool["to_kv.weight"] = torch.cat([pool.pop("attn.k_proj_weight"), pool.pop("attn.v_proj_weight")])
    arguments = {"positions": "bilinear", **spec.arguments}
    return Conch(load_vit(spec.architecture, under(tower, "trunk."), spec.transform.crop, **arguments), pool, bias=True)


def build_v1_5(spec: EncoderSpec, weights: Path) -> nn.Module:
    state = read_state(weights)
    trunk = under(state, "trunk.")
    # Its authors fit the positions to 224 px when they load them, and to the image when they run.
    trunk["pos_embed"] = resample_positions(trunk["pos_embed"], 1, _V1_5_STORED_GRID, "bilinear")
    model = load_vit(spec.architecture, trunk, spec.transform.crop, positions="dino", **spec.arguments)
    return Conch(model, _pool_state(state), bias=False)


def _pool_state(tower: State) -> State:
    norm = {f"ln_out.{name}": tensor for name, tensor in under(tower, "ln_contrast.").items()}
    return under(tower, "attn_pool_contrast.") | norm


class Conch(nn.Module):
    def __init__(self, trunk: Any, pool: State, *, bias: bool) -> None:
        super().__init__()
        self.trunk = trunk
        self.pool = load(AttentionPool(trunk.embed_dim, pool["query"].shape[1], bias=bias), pool)

    def forward(self, images: Tensor) -> Tensor:
        embeddings: Tensor = self.pool(self.trunk.forward_features(images))
        return embeddings


class AttentionPool(nn.Module):
    """[B, N, context] tokens, the class token among them, to [B, width]."""

    def __init__(self, context: int, width: int, *, bias: bool) -> None:
        super().__init__()
        self.query = nn.Parameter(torch.empty(1, width))
        self.ln_q, self.ln_k, self.ln_out = nn.LayerNorm(width), nn.LayerNorm(context), nn.LayerNorm(width)
        self.to_q, self.to_out = nn.Linear(width, width, bias), nn.Linear(width, width, bias)
        self.to_kv = nn.Linear(context, 2 * width, bias)

    def forward(self, tokens: Tensor) -> Tensor:
        query = self.to_q(self.ln_q(self.query)).repeat(tokens.shape[0], 1, 1)
        parts = (query, *self.to_kv(self.ln_k(tokens)).chunk(2, dim=2))
        query, key, value = (part.unflatten(2, (_POOL_HEADS, -1)).transpose(1, 2) for part in parts)
        pooled: Tensor = self.ln_out(self.to_out(functional.scaled_dot_product_attention(query, key, value).flatten(1)))
        return pooled

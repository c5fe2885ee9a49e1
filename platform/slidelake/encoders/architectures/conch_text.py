"""CONCH's text tower, and the projection that takes stored tile embeddings into its space."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.nn import functional

from slidelake.encoders.architectures.checkpoints import load, read_state, rename, under
from slidelake.encoders.architectures.open_clip import RESIDUAL_BLOCK_NAMES
from slidelake.errors import RefusedError

TOKENS = 127
_PAD, _START, _END = 0, 1, 2


class ConchText(nn.Module):
    def __init__(self, vocabulary: int, width: int, dimension: int, depth: int, heads: int) -> None:
        super().__init__()
        self.token_embedding = nn.Embedding(vocabulary, width)
        self.positional_embedding = nn.Parameter(torch.empty(TOKENS + 1, width))
        self.cls_emb = nn.Parameter(torch.empty(width))
        block = partial(Block, width, heads, qkv_bias=True, norm_layer=nn.LayerNorm)
        self.blocks = nn.ModuleList(block() for _ in range(depth))
        self.ln_final = nn.LayerNorm(width)
        self.text_projection = nn.Parameter(torch.empty(width, dimension))
        self.image_projection = nn.Parameter(torch.empty(dimension, dimension))
        self.logit_scale = nn.Parameter(torch.empty(()))

    @classmethod
    def from_checkpoint(cls, weights: Path, *, depth: int = 12, heads: int = 12) -> "ConchText":
        whole = read_state(weights)
        state = rename(under(whole, "text."), RESIDUAL_BLOCK_NAMES)
        state |= {"image_projection": whole["visual.proj_contrast"], "logit_scale": whole["logit_scale"]}
        vocabulary, width = state["token_embedding.weight"].shape
        with torch.device("meta"):
            model = cls(vocabulary, width, state["text_projection"].shape[1], depth, heads)
        return load(model, state).eval().requires_grad_(False)

    def forward(self, ids: Tensor) -> Tensor:
        """[B, 127] token ids to [B, D] unit vectors."""
        tokens = torch.cat([self.token_embedding(ids), self.cls_emb.expand(len(ids), 1, -1)], dim=1)
        tokens = tokens + self.positional_embedding
        visible = ids.new_ones(len(ids), 1, TOKENS + 1, TOKENS + 1, dtype=torch.bool).tril()
        # The authors hide padding from the class token only, and one place late. The weights were trained so.
        visible[:, 0, -1, 1:] = ids != _PAD
        for block in self.blocks:
            tokens = block(
                tokens, attn_mask=torch.zeros_like(visible, dtype=tokens.dtype).masked_fill(~visible, -torch.inf)
            )
        return functional.normalize(self.ln_final(tokens[:, -1]) @ self.text_projection, dim=1)

    def project_tiles(self, embeddings: Tensor) -> Tensor:
        """[N, D] stored embeddings to [N, D] unit vectors, comparable with those of text."""
        return functional.normalize(embeddings @ self.image_projection, dim=1)


def tokenise(texts: Sequence[str], tokenizer_file: Path) -> Tensor:
    """[B, 127] ids. The file is conch_byte_level_bpe_uncased.json, which comes with the authors' code."""
    from tokenizers import Tokenizer

    try:
        tokenizer = Tokenizer.from_file(str(tokenizer_file))
    except Exception as error:  # it raises nothing narrower
        raise RefusedError(f"{tokenizer_file} is not CONCH's tokenizer file: {error}") from error
    tokenizer.no_padding()
    ids = torch.full((len(texts), TOKENS), _PAD)
    for row, encoding in zip(ids, tokenizer.encode_batch(list(texts), add_special_tokens=False), strict=True):
        framed = [_START, *encoding.ids[: TOKENS - 2], _END]
        row[: len(framed)] = torch.tensor(framed)
    return ids

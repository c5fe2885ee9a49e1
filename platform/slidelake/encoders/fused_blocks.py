"""A transformer's blocks, rearranged for a GPU so that little but matrix products and attention is left.

At these sizes each pass over the tokens costs a tenth of a product. So the layer scales are folded into the weights,
each residual is added by the product that makes it, and the GELU is the epilogue of the product before it.
"""

from typing import Any

import torch
from timm.layers import GluMlp, Mlp
from timm.models.vision_transformer import Attention, Block, VisionTransformer
from torch import Tensor, nn


def fuse_blocks(network: nn.Module) -> bool:
    """Change the transformers in `network`, which computes in 16 bits. False if it has none that can be."""
    fused = False
    for model in [module for module in network.modules() if type(module) is VisionTransformer]:
        count = next((n for n, block in enumerate(model.blocks) if not _is_plain(block)), len(model.blocks))
        if count:
            model.blocks = nn.Sequential(FusedBlocks(list(model.blocks[:count])), *model.blocks[count:])
            fused = True
    return fused


def _is_plain(block: Any) -> bool:
    return type(block) is Block and type(block.attn) is Attention and type(block.mlp) in (Mlp, GluMlp)


class FusedBlocks(nn.Module):
    """[B, N, D] to [B, N, D].

    A product cannot add both a residual and a bias. So the tokens are kept without the biases, whose running sum
    each normalisation adds as it reads them.
    """

    def __init__(self, blocks: list[Any]) -> None:
        super().__init__()
        halves = []
        like = blocks[0].attn.proj.weight
        offset = like.new_zeros(len(like), dtype=torch.float32)
        for block in blocks:
            for norm, mixer, last, scale in (
                (block.norm1, block.attn, "proj", block.ls1),
                (block.norm2, block.mlp, "fc2", block.ls2),
            ):
                output, gamma = getattr(mixer, last), getattr(scale, "gamma", like.new_ones(len(like)))
                setattr(mixer, last, nn.Identity())
                halves.append(_Half(norm, mixer, output.weight * gamma[:, None], offset.to(like.dtype)))
                offset = offset if output.bias is None else offset + output.bias.float() * gamma
        self.halves, self.offset = nn.ModuleList(halves), offset.to(like.dtype)

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = tokens.clone(memory_format=torch.contiguous_format)
        # Without a C compiler there is no Triton, and the same steps run a little slower as PyTorch's own kernels.
        with torch._dynamo.config.patch(suppress_errors=True, recompile_limit=64):
            for half in self.halves:
                half(tokens)
        return tokens.add_(self.offset)


class _Half(nn.Module):
    """Attention or the MLP, added to the tokens in place. `mixer` lacks its last layer, which is `weight`."""

    def __init__(self, norm: nn.Module, mixer: Any, weight: Tensor, offset: Tensor) -> None:
        super().__init__()
        self.norm, self.mixer, self.weight, self.offset = norm, mixer, weight, offset
        self.is_gelu = (
            type(mixer) is Mlp
            and type(mixer.act).__name__ in ("GELU", "GELUTanh")
            and type(mixer.norm) is nn.Identity
            and mixer.fc1.bias is not None
        )

    def forward(self, tokens: Tensor) -> None:
        run = _compiled if tokens.is_cuda else _shifted
        if self.is_gelu:
            normed, first = run(self.norm, tokens, self.offset).flatten(0, 1), self.mixer.fc1
            hidden = torch._addmm_activation(first.bias, normed, first.weight.T, use_gelu=True)
        elif type(self.mixer) is Attention:
            hidden = self.mixer(run(self.norm, tokens, self.offset))
        else:
            hidden = run(self.norm, tokens, self.offset, self.mixer)
        tokens.flatten(0, 1).addmm_(hidden.flatten(0, -2), self.weight.T)


def _shifted(norm: nn.Module, tokens: Tensor, offset: Tensor, then: nn.Module | None = None) -> Tensor:
    normed: Tensor = norm(tokens + offset)
    return normed if then is None else then(normed)


# Every block shares it, so it compiles in seconds where the whole network would take a minute.
# A pool of compiler processes would only take cores from the readers.
_compiled = torch.compile(_shifted, dynamic=False, options={"compile_threads": 1})

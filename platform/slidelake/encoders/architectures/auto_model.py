"""Any other image model of the transformers library, run by that library."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from slidelake.encoders.spec import EncoderSpec


def build(spec: EncoderSpec, weights: Path) -> nn.Module:
    from transformers import AutoModel

    if not weights.name.startswith(("model.safetensors", "pytorch_model.bin")):
        raise ValueError("transformers reads only model.safetensors or pytorch_model.bin, beside config.json")
    model, report = AutoModel.from_pretrained(
        weights.parent,
        trust_remote_code=spec.remote_code,
        use_safetensors="safetensors" in weights.name,
        dtype=torch.float32,
        output_loading_info=True,
    )
    # transformers fills in what is missing at random. Only a pooler may be, and then it is not used.
    if missing := sorted(name for name in report["missing_keys"] if not name.startswith("pooler.")):
        raise ValueError(f"it lacks {missing[0]}")
    own = tuple(f"{name}." for name, _ in model.named_children())  # the rest are a task's head
    if extra := sorted(
        name for name in report["unexpected_keys"] if name.removeprefix(f"{model.base_model_prefix}.").startswith(own)
    ):
        raise ValueError(f"it also has {extra[0]}")
    pooled = Pooled(model.eval(), has_pooler=not report["missing_keys"])
    images = torch.rand(1, 3, spec.transform.crop, spec.transform.crop)
    with torch.inference_mode():
        if not torch.allclose(pooled(images), pooled(images), atol=1e-4):
            raise ValueError("the model masks or samples at random, so a tile has no one embedding")
    return pooled


class Pooled(nn.Module):
    """A vision-language model's image features; else the model's own pooling; else its first token."""

    def __init__(self, model: Any, *, has_pooler: bool) -> None:
        super().__init__()
        self.model, self.has_pooler = model, has_pooler

    def forward(self, images: Tensor) -> Tensor:
        output = getattr(self.model, "get_image_features", self.model)(pixel_values=images)
        if not isinstance(output, Tensor):
            pooled = getattr(output, "pooler_output", None) if self.has_pooler else None
            output = output.last_hidden_state if pooled is None else pooled
        embeddings: Tensor = output.mean((2, 3)) if output.ndim == 4 else output[:, 0] if output.ndim == 3 else output
        return embeddings

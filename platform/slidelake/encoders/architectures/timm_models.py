"""Any architecture of timm's, giving its pooled output."""

import sys
from pathlib import Path
from typing import Any

import timm
from torch import nn

from slidelake.encoders.architectures.checkpoints import load, read_state
from slidelake.encoders.spec import EncoderSpec


def build(spec: EncoderSpec, weights: Path) -> nn.Module:
    # An empty `global_pool` would give every token. The architecture's own pooling stands in for it.
    arguments = {name: value for name, value in spec.arguments.items() if name != "num_classes" and value != ""}
    model: Any = timm.create_model(spec.architecture, num_classes=0, **arguments)
    heads = model.pretrained_cfg.get("classifier") or ()
    unused = [heads] if isinstance(heads, str) else list(heads)
    if spec.pooling == "layer3-mean":
        model.layer4 = nn.Identity()
        unused.append("layer4")

    needed, state = model.state_dict(), read_state(weights)
    # Each architecture knows its older names. timm's own loader is no use: for some it is never strict.
    modernise = getattr(sys.modules[type(model).__module__], "checkpoint_filter_fn", None)
    if modernise and any(name not in state or state[name].shape != needed[name].shape for name in needed):
        state = modernise(state, model)
    prefixes = tuple(f"{name}." for name in unused)
    loaded: nn.Module = load(model, {n: t for n, t in state.items() if n in needed or not n.startswith(prefixes)})
    return loaded

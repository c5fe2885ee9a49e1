"""Any architecture of timm's, giving its pooled output."""

from contextlib import suppress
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

    needed, stored = model.state_dict(), read_state(weights)
    prefixes = tuple(f"{name}." for name in unused)
    state = {name: tensor for name, tensor in stored.items() if name in needed or not name.startswith(prefixes)}
    if state.keys() != needed.keys():
        # timm's loader knows each architecture's older names, and is strict as long as it keeps the classifier.
        with suppress(RuntimeError, KeyError):
            whole = timm.create_model(
                spec.architecture, True, pretrained_cfg_overlay={"state_dict": stored}, **arguments
            )
            state = {name: tensor for name, tensor in whole.state_dict().items() if name in needed}
    loaded: nn.Module = load(model, state)
    return loaded

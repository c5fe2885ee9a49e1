"""Reading a checkpoint without running it, and loading it whole or not at all."""

import re
from argparse import Namespace
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar
from zipfile import is_zipfile

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from slidelake.encoders.weights import shards

State = dict[str, Tensor]
Module = TypeVar("Module", bound=nn.Module)

# Where trainers put the weights that are meant for use, first choice first.
_WRAPPERS = ("teacher", "state_dict", "model", "model_state_dict")
# What trainers save beside them. None of it runs anything when it is rebuilt.
_SCALAR = np.float64().__reduce__()[0]
_HARMLESS: list[Any] = [
    Namespace,
    np.dtype,
    _SCALAR,
    (_SCALAR, "numpy.core.multiarray.scalar"),
    *(type(np.dtype(kind)) for kind in ("float32", "float64", "int64")),
]


def read_state(path: Path) -> State:
    """The tensors in a safetensors or PyTorch file, out of the trainer's wrappers. Floats are float32."""
    state: Any
    if path.name.endswith((".safetensors", ".index.json")):
        state = {name: tensor for part in shards(path) or [path] for name, tensor in load_file(part).items()}
    else:
        with torch.serialization.safe_globals(_HARMLESS):
            state = torch.load(path, "cpu", weights_only=True, mmap=is_zipfile(path))
    while wrapper := next((key for key in _WRAPPERS if isinstance(state.get(key), Mapping)), None):
        state = state[wrapper]
    tensors = {name: value for name, value in state.items() if isinstance(value, Tensor)}
    tensors = {name: tensor.float() if tensor.is_floating_point() else tensor for name, tensor in tensors.items()}
    return rename(tensors, [(r"^((module|_orig_mod|backbone|model)\.)+", "")])


def rename(state: State, rules: Iterable[tuple[str, str]]) -> State:
    """Each rule is a pattern and its replacement, and all apply in turn."""
    for pattern, replacement in rules:
        state = {re.sub(pattern, replacement, name): tensor for name, tensor in state.items()}
    return state


def without(state: State, pattern: str) -> State:
    return {name: tensor for name, tensor in state.items() if not re.search(pattern, name)}


def under(state: State, prefix: str) -> State:
    return {name.removeprefix(prefix): tensor for name, tensor in state.items() if name.startswith(prefix)}


def load(model: Module, state: State) -> Module:
    """Give `model` these very tensors. It may have been built on the meta device, with none of its own."""
    expected = model.state_dict()
    problems = {
        "lacks": [name for name in expected if name not in state and not name.endswith("num_batches_tracked")],
        "also has": [name for name in state if name not in expected],
        "has another shape for": [
            name for name in state if name in expected and state[name].shape != expected[name].shape
        ],
    }
    for problem, names in problems.items():
        if names:
            raise ValueError(f"it {problem} {names[0]}" + f" and {len(names) - 1} more" * (len(names) > 1))
    model.load_state_dict(state, assign=True)
    return model

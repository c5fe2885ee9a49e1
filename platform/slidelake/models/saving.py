"""A model as two files: its structure in JSON, and its arrays in safetensors. Nothing is pickled.

A model is a tree of the dataclasses below, whose other fields are arrays, JSON values, lists and dictionaries.
"""

import json
from dataclasses import fields, is_dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

from slidelake.errors import RefusedError
from slidelake.models.slide_model import SlideModel

FORMAT_VERSION = 1

_STRUCTURE, _ARRAYS = "model.json", "arrays.safetensors"
# The files name the class, and this table says where it is today.
_MODULES = {
    "SlideModel": "slide_model",
    "Seen": "seen",
    "Mean": "pooling.mean",
    "Panther": "pooling.panther",
    "H2T": "pooling.h2t",
    "OptimalTransport": "pooling.optimal_transport",
    "ProtoCount": "pooling.protocount",
    "Predictor": "predictor",
    "Classes": "outcomes",
    "Survival": "outcomes",
    "Inputs": "inputs",
    "Scaler": "inputs",
    "Number": "covariates",
    "Category": "covariates",
    "Linear": "heads.linear",
    "Neighbours": "heads.knn",
    "SimpleShot": "heads.simpleshot",
    "Mlp": "heads.mlp",
    "Cox": "heads.cox",
    "TrainedNetwork": "mil.trained",
    "Logits": "heads.logits",
}


def save(model: SlideModel, folder: Path) -> set[str]:
    """Gives the names of the modules that its parts come from."""
    arrays: dict[str, Any] = {}
    modules = set()

    def described(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            arrays[key := str(len(arrays))] = np.ascontiguousarray(value)
            return {"array": key}
        if is_dataclass(value):
            modules.add(f"{__package__}.{_MODULES[type(value).__name__]}")
            modules.update(getattr(value, "further_modules", ()))
            parts = {field.name: described(getattr(value, field.name)) for field in fields(value)}
            return {"class": type(value).__name__, "fields": parts}
        if isinstance(value, dict):
            return {"items": {key: described(item) for key, item in value.items()}}
        return [described(item) for item in value] if isinstance(value, list) else value

    structure = {"format": FORMAT_VERSION, "model": described(model)}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _STRUCTURE).write_text(json.dumps(structure, allow_nan=False))
    save_file(arrays, folder / _ARRAYS)
    return modules


def load(folder: Path) -> SlideModel:
    structure = json.loads((folder / _STRUCTURE).read_text())
    if structure["format"] > FORMAT_VERSION:
        raise RefusedError(
            f"The model has format {structure['format']}, and this slidelake reads up to {FORMAT_VERSION}. "
            "Upgrade slidelake."
        )
    arrays = load_file(folder / _ARRAYS)

    def built(value: Any) -> Any:
        if not isinstance(value, dict):
            return [built(item) for item in value] if isinstance(value, list) else value
        if "array" in value:
            return arrays[value["array"]]
        if "items" in value:
            return {key: built(item) for key, item in value["items"].items()}
        kind = getattr(import_module(f"{__package__}.{_MODULES[value['class']]}"), value["class"])
        return kind(**{name: built(item) for name, item in value["fields"].items()})

    model: SlideModel = built(structure["model"])
    return model

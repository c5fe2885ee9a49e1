"""A model as a folder in MLflow's format.

It is written as a custom flavour is. `mlflow.pyfunc.save_model` would also copy the current folder's uv project in.
"""

import json
import platform
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from slidelake.models import saving
from slidelake.models.slide_model import SlideModel
from slidelake.registry import bundle

if TYPE_CHECKING:
    from mlflow.models import ModelSignature

DATA = "data"
"""The folder within it that `saving.load` reads."""


def write(model: SlideModel, folder: Path, run_id: str) -> None:
    from mlflow.models import Model
    from mlflow.pyfunc import add_to_model

    modules = saving.save(model, folder / DATA)
    loader = bundle.write(folder / "code", modules)
    requirements, python = bundle.requirements(modules), platform.python_version()
    (folder / "requirements.txt").write_text("\n".join(requirements) + "\n")
    environments = {
        "python_env.yaml": {"python": python, "build_dependencies": ["pip"], "dependencies": ["-r requirements.txt"]},
        "conda.yaml": {
            "name": "mlflow-env",
            "channels": ["conda-forge"],
            "dependencies": [f"python={python}", "pip", {"pip": requirements}],
        },
    }
    for name, environment in environments.items():
        (folder / name).write_text(json.dumps(environment, indent=1))  # JSON is YAML
    recipe = json.loads(json.dumps(model.recipe))  # YAML cannot write NumPy's floats
    description = Model(folder.name, run_id, signature=_signature(model), metadata={"recipe": recipe})
    add_to_model(description, loader, data=DATA, code="code", conda_env="conda.yaml", python_env="python_env.yaml")
    description.save(folder / "MLmodel")


def _signature(model: SlideModel) -> "ModelSignature":
    from mlflow.models import ModelSignature
    from mlflow.types import ParamSchema, ParamSpec, Schema, TensorSpec
    from mlflow.types.schema import AnyType, Object, Property

    params = [ParamSpec(name, "string", None) for name in model.covariates]
    if params and "covariates" not in model.covariates:
        # MLflow refuses a number for a param of text. Only the members of an object can be of any type.
        members = [Property(name, AnyType(), required=False) for name in model.covariates]
        params.append(ParamSpec("covariates", Object(members), {}))
    tiles = Schema([TensorSpec(np.dtype(np.float32), (-1, model.dimension))])
    return ModelSignature(tiles, params=ParamSchema(params)) if params else ModelSignature(tiles)

"""What `mlflow.pyfunc.load_model` runs. It is copied into each model, and slidelake itself never imports it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException

from slidelake.errors import RefusedError
from slidelake.models.saving import load
from slidelake.models.slide_model import SlideModel


@dataclass(frozen=True)
class Served:
    model: SlideModel

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """`model_input`, [N, D], is one slide's tiles. `params` are its covariates."""
        # MLflow fills in None for each param that was left out.
        given = {name: value for name, value in (params or {}).items() if value is not None}
        if "covariates" not in self.model.covariates:
            given |= given.pop("covariates", {})
        covariates = {name: None if value is None or value == "" else str(value) for name, value in given.items()}
        try:
            return pd.DataFrame(self.model.answer(np.asarray(model_input, np.float32), covariates))
        except RefusedError as refusal:
            raise MlflowException.invalid_parameter_value(str(refusal)) from None  # HTTP 400


def _load_pyfunc(data_path: str) -> Served:
    return Served(load(Path(data_path)))

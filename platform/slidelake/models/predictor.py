"""Scaling and heads: from slide vectors and clinical columns to predictions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from slidelake.arrays import Floats


@dataclass(frozen=True)
class Predictor:
    covariates: list[str]

    def answer(self, vectors: Floats, covariates: Mapping[str, Sequence[Any]]) -> dict[str, list[Any]]:
        raise NotImplementedError

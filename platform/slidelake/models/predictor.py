"""Scaling and heads: from slide vectors and clinical columns to predictions."""

from dataclasses import dataclass
from typing import Any

from slidelake.arrays import Floats
from slidelake.errors import RefusedError
from slidelake.models.heads.head import Head
from slidelake.models.inputs import Columns, Inputs
from slidelake.models.outcomes import Outcome


@dataclass(frozen=True)
class Predictor:
    inputs: Inputs
    heads: list[Head]
    outcomes: list[Outcome]
    """One for each head. A multi-label model has several."""
    averages_slides: bool = False
    """For survival: whether a patient's slides are pooled one by one and averaged, and not as one bag."""

    @property
    def covariates(self) -> list[str]:
        return [covariate.name for covariate in self.inputs.covariates]

    def check(self, columns: Columns) -> None:
        """Refuse clinical columns that are not those of training."""
        if absent := [name for name in self.covariates if name not in columns]:
            raise RefusedError(f"This model also needs: {', '.join(absent)}. Give an empty text for a missing value.")
        for covariate in self.inputs.covariates:
            covariate.check(columns[covariate.name])

    def scores(self, vectors: Floats, columns: Columns) -> list[Floats]:
        """For each outcome: probabilities [S, K], or scores of risk [S, 1]."""
        inputs = self.inputs(vectors, columns)
        return [head(inputs).astype(float) for head in self.heads]

    def answer(self, vectors: Floats, columns: Columns) -> dict[str, list[Any]]:
        """With several outcomes, each column's name starts with its outcome's."""
        self.check(columns)
        return {
            f"{outcome.name}_{name}" if len(self.outcomes) > 1 else name: values
            for outcome, scores in zip(self.outcomes, self.scores(vectors, columns), strict=True)
            for name, values in outcome.answer(scores).items()
        }

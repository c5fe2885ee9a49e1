"""What a head sees: a slide's vector, the clinical columns, or both, centred and scaled.

Each of the two blocks is scaled to a total variance of 1. So three clinical columns are not drowned by 32,784 of
the image, and one range of penalties suits every size.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from slidelake.arrays import Floats
from slidelake.models.covariates import Category, Number

Columns = Mapping[str, Sequence[Any]]

# A feature's variance is pulled towards the mean of all, as if by this many more cases. Otherwise one that hardly
# varies among a few patients would be blown up.
_PRIOR_CASES = 10


@dataclass(frozen=True)
class Scaler:
    mean: Floats
    scale: Floats

    @classmethod
    def fit(cls, values: Floats, *, each_feature: bool) -> "Scaler":
        """Without `each_feature` there is one scale for all, and distances keep their proportions."""
        mean = values.mean(axis=0, dtype=np.float64).astype(np.float32)
        centred = values - mean
        variance = np.einsum("sf,sf->f", centred, centred).astype(np.float64) / len(values)
        if not variance.any():
            return cls(mean, np.ones_like(mean))
        own = len(values) / (len(values) + _PRIOR_CASES) if each_feature else 0
        assumed = own * variance + (1 - own) * variance.mean()
        return cls(mean, ((assumed * (variance / assumed).sum()) ** -0.5).astype(np.float32))

    def __call__(self, values: Floats) -> Floats:
        scaled = np.subtract(values, self.mean, dtype=np.float32)
        scaled *= self.scale
        return scaled


@dataclass(frozen=True)
class Inputs:
    image: Scaler | None
    covariates: list[Number | Category]
    clinical: Scaler | None

    @classmethod
    def fit(cls, vectors: Floats | None, columns: Columns, *, each_feature: bool) -> "Inputs":
        """A column holds text or numbers, with None where it is missing."""
        covariates = [
            (Category if any(isinstance(value, str) for value in values) else Number).fit(name, values)
            for name, values in columns.items()
        ]
        return cls(
            None if vectors is None else Scaler.fit(vectors, each_feature=each_feature),
            covariates,
            Scaler.fit(_encoded(covariates, columns), each_feature=False) if covariates else None,
        )

    def __call__(self, vectors: Floats, columns: Columns) -> Floats:
        """[S, F], with the image first."""
        blocks = [self.image(vectors)] if self.image else []
        blocks += [self.clinical(_encoded(self.covariates, columns))] if self.clinical else []
        return np.hstack(blocks) if len(blocks) > 1 else blocks[0]


def _encoded(covariates: Sequence[Number | Category], columns: Columns) -> Floats:
    return np.hstack([covariate(columns[covariate.name]) for covariate in covariates])

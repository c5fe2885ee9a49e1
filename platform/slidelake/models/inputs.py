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
    def fit(cls, values: Floats, *, each_feature: bool, total: float = 1) -> "Scaler":
        """Without `each_feature` there is one scale for all, and distances keep their proportions."""
        mean = values.mean(axis=0, dtype=np.float64).astype(np.float32)
        centred = values - mean
        variance = np.einsum("sf,sf->f", centred, centred).astype(np.float64) / len(values)
        if not variance.any():
            return cls(mean, np.ones_like(mean))
        own = len(values) / (len(values) + _PRIOR_CASES) if each_feature else 0
        assumed = own * variance + (1 - own) * variance.mean()
        return cls(mean, ((assumed * (variance / assumed).sum() / total) ** -0.5).astype(np.float32))

    def __call__(self, values: Floats) -> Floats:
        scaled = np.subtract(values, self.mean, dtype=np.float32)
        scaled *= self.scale
        return scaled


@dataclass(frozen=True)
class Inputs:
    image: Scaler | None
    covariates: list[Number | Category]
    clinical: Scaler | None
    mixture: Scaler | None = None
    """For PANTHER's vector: the scaling of its mixture's mean, which takes half of the image's variance."""

    @classmethod
    def fit(cls, vectors: Floats | None, columns: Columns, *, each_feature: bool, dimension: int = 0) -> "Inputs":
        """A column holds text or numbers, or None. `dimension` is PANTHER's D, to add its mixture's mean."""
        covariates = [
            (Number if any(isinstance(value, int | float) for value in values) else Category).fit(name, values)
            for name, values in columns.items()
        ]
        clinical = Scaler.fit(_encoded(covariates, columns), each_feature=False) if covariates else None
        if vectors is None or not dimension:
            return cls(
                None if vectors is None else Scaler.fit(vectors, each_feature=each_feature), covariates, clinical
            )
        blocks = vectors, _mixture_mean(vectors, dimension)
        image, mixture = (Scaler.fit(block, each_feature=each_feature, total=0.5) for block in blocks)
        return cls(image, covariates, clinical, mixture)

    def __call__(self, vectors: Floats, columns: Columns) -> Floats:
        """[S, F], with the image first."""
        blocks = [self.image(vectors)] if self.image else []
        blocks += [self.mixture(_mixture_mean(vectors, len(self.mixture.mean)))] if self.mixture else []
        blocks += [self.clinical(_encoded(self.covariates, columns))] if self.clinical else []
        return np.hstack(blocks) if len(blocks) > 1 else blocks[0]


def _mixture_mean(vectors: Floats, dimension: int) -> Floats:
    """[S, C + 2CD] to the sum of share x mean, [S, D]. A linear head cannot form that product itself.

    Without it, what is common to all the prototypes must be learnt anew for each, from the slides that have it.
    """
    count = vectors.shape[1] // (1 + 2 * dimension)
    means = vectors[:, count : count * (1 + dimension)].reshape(len(vectors), count, dimension)
    return np.asarray(np.einsum("sc,scd->sd", vectors[:, :count], means))


def _encoded(covariates: Sequence[Number | Category], columns: Columns) -> Floats:
    return np.hstack([covariate(columns[covariate.name]) for covariate in covariates])

"""What the registry holds: a way to pool a slide's tiles and, once trained, to predict from the result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from slidelake.arrays import Floats
from slidelake.errors import RefusedError
from slidelake.models.pooling.pooler import Pooler
from slidelake.models.seen import Seen

if TYPE_CHECKING:
    from slidelake.models.predictor import Predictor


@dataclass(frozen=True)
class SlideModel:
    recipe: dict[str, Any]
    """That of the features that it was fitted on."""
    dimension: int
    """The length of one of those features."""
    pooler: Pooler | None
    """None if those features are already one vector for each slide."""
    seen: Seen
    predictor: "Predictor | None" = None
    """None for a pretrained pooler."""

    @property
    def covariates(self) -> Sequence[str]:
        """The clinical columns that it needs beside the image."""
        return self.predictor.covariates if self.predictor else []

    def answer(self, rows: Floats, covariates: Mapping[str, str | None]) -> dict[str, list[Any]]:
        """The columns of a served prediction.

        `rows`, [N, D], are the tiles of one slide, and the answer has one row. With no pooler each is a slide.
        """
        if rows.ndim != 2 or rows.shape[1] != self.dimension or not len(rows) or not np.isfinite(rows).all():
            raise RefusedError(f"This model takes one or more rows of {self.dimension} finite values.")
        vectors = self.pooler(rows)[None] if self.pooler else rows
        if not self.predictor:
            return {"embedding": vectors.tolist()}
        return self.predictor.answer(vectors, {name: [value] * len(vectors) for name, value in covariates.items()})

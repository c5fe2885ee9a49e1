"""Where a study's slides come from: a feature set of tiles, or a table of one vector for each slide."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from slidelake.arrays import Floats
from slidelake.errors import RefusedError
from slidelake.lake.embeddings import SlideVectors, read_vectors
from slidelake.lake.feature_set import FeatureSet
from slidelake.lake.lake import Lake
from slidelake.lake.recipes import check_suits
from slidelake.models.slide_model import SlideModel


@dataclass(frozen=True)
class Tiles:
    features: FeatureSet

    @property
    def name(self) -> str:
        return self.features.name

    @property
    def recipe(self) -> dict[str, Any]:
        return dict(self.features.recipe)

    @cached_property
    def slide_ids(self) -> list[str]:
        return list(self.features.files_of())

    @cached_property
    def dimension(self) -> int:
        return self.features.dimension()

    @property
    def versions(self) -> dict[str, int]:
        return {f"tiles.{self.name}": self.features.tiles.version}


@dataclass(frozen=True)
class Vectors:
    table: SlideVectors

    @property
    def name(self) -> str:
        return self.table.name

    @property
    def recipe(self) -> dict[str, Any]:
        return dict(self.table.recipe)

    @property
    def slide_ids(self) -> list[str]:
        return self.table.slide_ids

    @property
    def dimension(self) -> int:
        return self.table.dimension

    @property
    def versions(self) -> dict[str, int]:
        return {f"embeddings.{self.name}": self.table.version}

    def of(self, cases: Sequence[Sequence[str]]) -> Floats:
        """[cases, E]"""
        return averaged(self.table.vectors([slide for slides in cases for slide in slides]), cases)


Source = Tiles | Vectors


def open_source(lake: Lake, features: str | None, embeddings: str | None = None) -> Source:
    """`features` may also name vectors that no pooler made: ingested ones, or those of tile images."""
    lake.require()
    source: Source
    if embeddings:
        source = Vectors(read_vectors(lake, embeddings))
    elif features in lake.names("embeddings") and features not in lake.names("tiles"):
        source = Vectors(read_vectors(lake, features))
        if source.table.pool:
            raise RefusedError(f"{features!r} holds pooled slides. --features takes the set that they were made from.")
    else:
        source = Tiles(FeatureSet.open(lake, features or ""))
    if not source.slide_ids:
        raise RefusedError(f"{source.name!r} has no slides with features. See `slidelake status {source.name}`.")
    return source


def check_fits(name: str, model: SlideModel, source: Source) -> None:
    check_suits(f"The model {name!r}", model.recipe, source.name, source.recipe)
    if model.dimension != source.dimension:
        raise RefusedError(
            f"The model {name!r} takes {model.dimension} values a tile, and {source.name!r} has {source.dimension}."
        )


def averaged(vectors: Floats, cases: Sequence[Sequence[str]]) -> Floats:
    """From a row for each slide of each case, in order, to a row for each case."""
    if len(vectors) == len(cases):
        return vectors
    sizes = np.array([len(slides) for slides in cases])
    return np.asarray(np.add.reduceat(vectors, np.cumsum(sizes) - sizes) / sizes[:, None], np.float32)

"""Reading `embeddings/EMB`, whether it was pooled, encoded from images or ingested."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from slidelake.arrays import Floats
from slidelake.errors import RefusedError
from slidelake.lake import parquet
from slidelake.lake.embedding_table import EmbeddingTable
from slidelake.lake.feature_set import FeatureSet
from slidelake.lake.lake import Lake
from slidelake.lake.recipes import Recipe
from slidelake.storage import is_remote


@dataclass(frozen=True)
class SlideVectors:
    name: str
    version: int
    """Of the Delta table. Every read is of this version."""
    recipe: Recipe
    """Of the underlying features."""
    pool: str | None
    """`mean`, or the pooler's URI. None where the vectors are the features themselves."""
    _dimension: int | None
    _location: str
    _places: Mapping[str, tuple[str, int]]
    """Each slide's file, and its row there."""
    pool_run: str | None = None

    @property
    def slide_ids(self) -> list[str]:
        return sorted(self._places)

    @cached_property
    def dimension(self) -> int:
        """Of one underlying feature."""
        return self._dimension or self.vectors([min(self._places)]).shape[1]

    def vectors(self, slide_ids: Sequence[str]) -> Floats:
        """[S, E], in the order given."""
        wanted: dict[str, list[tuple[int, int]]] = defaultdict(list)
        for place, slide_id in enumerate(slide_ids):
            if slide_id not in self._places:
                raise RefusedError(f"embeddings.{self.name} has no slide {slide_id!r}.")
            path, row = self._places[slide_id]
            wanted[path].append((place, row))
        vectors = np.empty((0, 0), np.float32)
        with ThreadPoolExecutor(16) as pool:
            files = (pool.map if is_remote(self._location) else map)(self._read, wanted)
            for pairs, values in zip(wanted.values(), files, strict=True):
                vectors = vectors if len(vectors) else np.empty((len(slide_ids), values.shape[1]), np.float32)
                places, rows = np.transpose(pairs)
                vectors[places] = values[rows]
        return vectors

    def _read(self, path: str) -> Floats:
        try:
            return parquet.read_matrix(self._location, path)
        except parquet.DamagedError as error:
            raise RefusedError(f"{error}. Restore it, or `remove` embeddings.{self.name} and make it again.") from None


def read_vectors(lake: Lake, name: str) -> SlideVectors:
    features = None if EmbeddingTable.find(lake.require(), name) else FeatureSet.find(lake, name)
    if features and features.kind == "tiles":
        raise RefusedError(f"{name!r} is a set of tiles. Give it as --features, or pool it with `slidelake embed`.")
    found = _ingested(features) if features else _embedded(EmbeddingTable.open(lake, name))
    if not found.slide_ids:
        raise RefusedError(f"embeddings.{name} has no rows. Run the command that made it again, and see what fails.")
    return found


def _embedded(table: EmbeddingTable) -> SlideVectors:
    log, origin, contents = table.log, table.origin, table.contents()
    if lost := [path for path, ids in contents.items() if not ids]:
        raise RefusedError(f"{log.location}/{lost[0]} is missing or damaged. Run the same `embed` to repair it.")
    places = {slide_id: (path, row) for path, ids in contents.items() for row, slide_id in enumerate(ids)}
    return SlideVectors(
        table.name, log.version, origin.recipe, origin.pool, origin.dimension, log.location, places, origin.pool_run
    )


def _ingested(features: FeatureSet) -> SlideVectors:
    log, places = features.tiles, {slide_id: (file.path, 0) for slide_id, file in features.files_of().items()}
    return SlideVectors(features.name, log.version, features.recipe, None, None, log.location, places)

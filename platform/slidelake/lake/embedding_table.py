"""`embeddings/EMB` as `embed` writes it: a row for each slide or image, many rows to a file.

A row's `fingerprint` says what it was made from, so the table alone tells a rerun what is left to do.
"""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from slidelake.arrays import Floats
from slidelake.errors import RefusedError, suggest
from slidelake.lake import parquet
from slidelake.lake.bags import SCHEMAS
from slidelake.lake.delta_log import DataFile, DeltaLog
from slidelake.lake.lake import Lake
from slidelake.lake.recipes import changes

_ORIGIN_PROPERTY = "slidelake.embedding"
_SCHEMA = pa.schema([*SCHEMAS["embeddings"], ("fingerprint", pa.string()), ("precision", pa.string())])


@dataclass(frozen=True)
class Origin:
    """What a table's vectors are made from. One table has one."""

    recipe: dict[str, Any]
    """Of the features that are pooled, or of the images' encoder."""
    features: str | None = None
    pool: str | None = None
    """`mean`, or a registered version's URI."""
    dimension: int | None = None
    """Of one of the features."""
    images: str | None = None
    """The folder that the table began with."""
    pool_run: str | None = None
    """The MLflow run that made the pooler."""

    def __str__(self) -> str:
        if self.images:
            return f"the images in {self.images}, encoded by {self.recipe['encoder']}"
        return f"the set {self.features!r}, pooled by {self.pool}"


class Row(NamedTuple):
    slide_id: str
    embedding: Floats
    fingerprint: str
    precision: str | None = None
    """What an image was encoded in."""


class EmbeddingTable:
    def __init__(self, name: str, log: DeltaLog) -> None:
        self.name, self.log = name, log
        self.origin = Origin(**json.loads(log.properties[_ORIGIN_PROPERTY]))
        self._fingerprints: dict[str, dict[str, str]] = {}

    @classmethod
    def find(cls, lake: Lake, name: str) -> "EmbeddingTable | None":
        """None also for an ingested set, which keeps its vectors in the same place."""
        log = DeltaLog.open(lake.table("embeddings", name))
        return cls(name, log) if log and is_embedding_table(log) else None

    @classmethod
    def find_all(cls, lake: Lake) -> list["EmbeddingTable"]:
        return [found for name in lake.names("embeddings") if (found := cls.find(lake, name))]

    @classmethod
    def open(cls, lake: Lake, name: str) -> "EmbeddingTable":
        if found := cls.find(lake, name):
            return found
        if name in lake.names("embeddings"):
            raise RefusedError(f"embeddings.{name} is not from `embed`. An ingested set is named as {name}.")
        raise cls.missing(lake, name)

    @staticmethod
    def missing(lake: Lake, name: str) -> RefusedError:
        known = lake.names("embeddings")
        offer = suggest(name, known) or f" It has: {', '.join(known) or 'none'}. `slidelake embed` makes them."
        return RefusedError(f"The lake {lake.location} has no embeddings {name!r}.{offer}")

    @classmethod
    def check_name(cls, lake: Lake, name: str, origin: Origin) -> "EmbeddingTable | None":
        """Refuse a name that vectors of `origin` cannot have. Gives the table, if it is there already."""
        location = lake.table("embeddings", name)
        if twins := [other for other in lake.set_names() if other != name and other.lower() == name.lower()]:
            raise RefusedError(f"The lake has {twins[0]!r}, which differs from {name!r} only in case. Change --name.")
        if not (log := DeltaLog.open(location)):
            return None
        if not is_embedding_table(log):
            raise RefusedError(
                f"embeddings.{name} is an ingested set, or another table that `embed` did not make. Change --name."
            )
        table = cls(name, log)
        table._check_origin(origin)
        return table

    @classmethod
    def open_or_create(cls, lake: Lake, name: str, origin: Origin) -> "EmbeddingTable":
        if table := cls.check_name(lake, name, origin):
            return table
        lake.create()
        DeltaLog.open_or_create(lake.table("embeddings", name), _SCHEMA, {_ORIGIN_PROPERTY: json.dumps(asdict(origin))})
        return cls.open_or_create(lake, name, origin)  # another process may have been first

    def _check_origin(self, wanted: Origin) -> None:
        own, fix = self.origin, f"Change --name, or first run `slidelake remove embeddings.{self.name} --all`."
        if (own.features, own.pool) != (wanted.features, wanted.pool):
            raise RefusedError(f"embeddings.{self.name} holds {own}, so it cannot take {wanted}. {fix}")
        if own.pool_run != wanted.pool_run:
            raise RefusedError(f"embeddings.{self.name} was pooled by a {own.pool} that has since been deleted. {fix}")
        if lines := changes(own.recipe, wanted.recipe, "the table"):
            raise RefusedError(f"embeddings.{self.name} was made with another recipe.{lines}\n{fix}")

    def contents(self) -> dict[str, Mapping[str, str]]:
        """Each file's fingerprints, by slide id. A file that cannot be read has none."""
        self._fingerprints = {path: self._fingerprints.get(path) or self._read_ids(path) for path in self.log.files}
        return dict(self._fingerprints)

    def fingerprints(self) -> dict[str, str]:
        return {slide_id: value for rows in self.contents().values() for slide_id, value in rows.items()}

    def commit(self, rows: Sequence[Row] = (), drop: Collection[str] = ()) -> None:
        """Put each row in place of what the table has under its id. Files that cannot be read leave the table."""
        added = [self._write(_to_arrow(sorted(rows, key=lambda row: row.slide_id)))] if rows else []
        leaving = {*drop, *(row.slide_id for row in rows)}
        for _ in self.log.attempts():
            touched = {path: ids for path, ids in self.contents().items() if not (ids and leaving.isdisjoint(ids))}
            kept = [file for path, ids in touched.items() if ids.keys() - leaving for file in self._less(path, leaving)]
            if self.log.commit(added + kept, [self.log.files[path] for path in touched]):
                return

    def _read_ids(self, path: str) -> dict[str, str]:
        try:
            rows = parquet.read_columns(self.log.location, path, ["slide_id", "fingerprint"])
        except parquet.DamagedError:
            return {}
        return dict(zip(rows["slide_id"].to_pylist(), rows["fingerprint"].to_pylist(), strict=True))

    def _less(self, path: str, leaving: set[str]) -> list[DataFile]:
        try:
            rows = parquet.read_columns(self.log.location, path, _SCHEMA.names)
        except parquet.DamagedError:
            return []
        return [self._write(rows.filter([slide_id not in leaving for slide_id in rows["slide_id"].to_pylist()]))]

    def _write(self, rows: pa.Table) -> DataFile:
        plain = {"compression": "none", "use_dictionary": ["precision"], "write_statistics": ["slide_id"]}
        return parquet.write_file(self.log.location, parquet.new_path(), rows, **plain)


def is_embedding_table(log: DeltaLog) -> bool:
    return _ORIGIN_PROPERTY in log.properties


def _to_arrow(rows: Sequence[Row]) -> pa.Table:
    ids, embeddings, fingerprints, precisions = zip(*rows, strict=True)
    return pa.table(
        [ids, parquet.to_column(np.stack(embeddings, dtype=np.float32)), fingerprints, precisions], schema=_SCHEMA
    )

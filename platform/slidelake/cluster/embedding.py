"""The driver's side of `embed`: a table is brought into line with a feature set, or with a folder of images."""

from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import dataclass, field

from slidelake.cluster.pooling import try_pooling
from slidelake.cluster.saving import in_waves
from slidelake.errors import SlideError
from slidelake.lake.embedding_table import EmbeddingTable, Row
from slidelake.lake.feature_set import FeatureSet
from slidelake.models.pooling.panther import Panther
from slidelake.models.pooling.pooler import Pooler


@dataclass
class Changes:
    """`Embedded` describes the fields."""

    done: int = 0
    skipped: int = 0
    dropped: int = 0
    length: int | None = None
    failures: dict[str, str] = field(default_factory=dict)
    collapsed: list[str] = field(default_factory=list)


def embed_set(table: EmbeddingTable, features: FeatureSet, pooler: Pooler) -> Changes:
    """A slide that is extracted or ingested again gets another file, so that file's name is its fingerprint."""
    wanted = {slide_id: file.path for slide_id, file in features.files_of().items()}
    pending, changes = clear_stale(table, wanted)

    def rows() -> Generator[tuple[str, Row | SlideError]]:
        with closing(try_pooling(features, [[slide_id] for slide_id in pending], [pooler])) as results:
            for index, result in results:
                slide_id = pending[index]
                if isinstance(result, SlideError):
                    yield slide_id, result
                    continue
                if isinstance(pooler, Panther) and pooler.collapsed(result[0][None]):
                    changes.collapsed.append(slide_id)
                yield slide_id, Row(slide_id, result[0], wanted[slide_id])

    save_rows(table, rows(), changes)
    changes.collapsed.sort()
    return changes


def clear_stale(table: EmbeddingTable, wanted: Mapping[str, str | None]) -> tuple[list[str], Changes]:
    """Drop the rows that lack their `wanted` fingerprint, and give the ids that are left to do.

    They go first, so that a slide that then fails does not keep the vector of its old features.
    """
    present = table.fingerprints()
    stale = {slide_id for slide_id, fingerprint in present.items() if wanted.get(slide_id) != fingerprint}
    table.commit(drop=stale)
    current = table.fingerprints()
    pending = [slide_id for slide_id in wanted if slide_id not in current]
    return pending, Changes(skipped=len(wanted) - len(pending), dropped=len(stale - wanted.keys()))


def save_rows(table: EmbeddingTable, results: Generator[tuple[str, Row | SlideError]], changes: Changes) -> None:
    with closing(results), in_waves(table.commit, table.log.location) as save:
        for slide_id, result in results:
            if isinstance(result, SlideError):
                changes.failures[slide_id] = str(result)
            else:
                save(result, result.embedding.nbytes)
                changes.done, changes.length = changes.done + 1, len(result.embedding)

"""Each fit's slide vectors. Its prototypes come from its training patients alone, yet a bag is read twice at most."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from slidelake.arrays import Floats, Ints
from slidelake.cluster.pooling import pool_bags, sample_tiles
from slidelake.errors import RefusedError
from slidelake.models.pooling import fitting
from slidelake.models.pooling.mean import Mean
from slidelake.models.pooling.panther import Panther
from slidelake.models.pooling.pooler import Pooler
from slidelake.models.seen import Seen
from slidelake.registry.registry import Registry
from slidelake.study.source import Source, Tiles, Vectors, check_fits

# One sample of the whole cohort serves every fold, of which each uses its own patients' tiles.
_SAMPLE_MARGIN = 1.3


@dataclass(frozen=True)
class Pooling:
    name: str | None
    """A method, or a registered model's URI. None if the features are already one vector for each slide."""
    pooler: Pooler | None = None
    """None if there is none, or if it is fitted in each fold."""
    seen: Seen = field(default_factory=Seen.of)

    @property
    def per_fold(self) -> bool:
        return self.name is not None and self.pooler is None

    @property
    def is_panther(self) -> bool:
        return self.name == "panther" or isinstance(self.pooler, Panther)

    @property
    def settings_type(self) -> Any:
        return fitting.settings_of(self.name or "" if self.per_fold else "mean")


def choose_pooling(source: Source, pool: str | None, registry: Registry) -> Pooling:
    if isinstance(source, Vectors):
        if pool:
            raise RefusedError(f"{source.name!r} already has one vector for each slide. Leave --pool out.")
        if not (pool := source.table.pool):
            return Pooling(None)
    if (method := (pool or "mean").lower()) in fitting.KINDS:
        return Pooling(method, Mean() if method == "mean" else None)
    try:
        registered = registry.load(pool or "")
    except RefusedError as refusal:
        methods = f"--pool takes a registered model, or one of: {', '.join(fitting.KINDS)}."
        made = f"{source.name!r} was pooled by that model, which the new one must contain."
        raise RefusedError(f"{refusal} {methods if isinstance(source, Tiles) else made}") from None
    if isinstance(source, Vectors) and source.table.pool_run != registered.run_id:
        raise RefusedError(f"{source.name!r} was pooled by a {pool} that has since been deleted. Make it again.")
    check_fits(registered.name, registered.model, source)
    return Pooling(registered.uri, registered.model.pooler, registered.model.seen)


def pooled(
    source: Source, pooling: Pooling, settings: Any, cases: Sequence[Sequence[str]], trains: Sequence[Ints], seed: int
) -> list[tuple[Pooler | None, Floats]]:
    """For each set of training cases, its pooler and the vectors of all the cases, [cases, E]."""
    if isinstance(source, Vectors):
        return [(pooling.pooler, source.of(cases))] * len(trains)
    if pooling.pooler:
        return [(pooling.pooler, pool_cases(source, cases, [pooling.pooler])[0])] * len(trains)
    rows = np.unique(np.concatenate(trains))
    slides, owners = [slide for row in rows for slide in cases[row]], np.repeat(rows, [len(cases[r]) for r in rows])
    tiles, origins = sample_tiles(source.features, slides, int(_SAMPLE_MARGIN * fitting.sample_size(settings)), seed)
    poolers = [
        fitting.fit_pooler(pooling.name or "", tiles[np.isin(owners[origins], train)], settings, seed)
        for train in trains
    ]
    del tiles
    return list(zip(poolers, pool_cases(source, cases, poolers), strict=True))


def pool_cases(source: Tiles, cases: Sequence[Sequence[str]], poolers: Sequence[Pooler]) -> Floats:
    """[poolers, cases, E], in a nameless file: eleven poolers' vectors of a large cohort would not fit in memory."""
    shape = (len(poolers), len(cases), len(poolers[0](np.ones((1, source.dimension), np.float32))))
    with tempfile.TemporaryFile(prefix="slidelake-") as file:
        for row, vectors in pool_bags(source.features, cases, poolers):
            for number, vector in enumerate(vectors):
                file.seek((number * len(cases) + row) * vector.nbytes)
                file.write(vector.data)  # not through the map, where a full disk would be a crash and not an error
        file.flush()
        return np.asarray(np.memmap(file, np.float32, "r", shape=shape))

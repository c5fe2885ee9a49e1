"""Putting slides back together from parcels, and deciding what became of each."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from slidelake.cluster.parcels import Piece
from slidelake.cluster.workers import from_column
from slidelake.encoders.runtime import Embeddings
from slidelake.encoders.spec import Precision
from slidelake.lake.bags import Bag, Outcome
from slidelake.lake.records import SlideRecord
from slidelake.slides.fidelity import Verdict
from slidelake.slides.plan import SlidePlan
from slidelake.slides.source import Source

MAX_UNREADABLE_SHARE = 0.1
# One damaged stored tile can lie under this many tiles, which is more than a tenth of a small slide.
_ALWAYS_TOLERATED = 4


def failure(source: Source, error: object) -> Outcome:
    """The outcome for a slide that could not be planned."""
    return Outcome(replace(_record(source), error=str(error)))


def without_tiles(plan: SlidePlan, error: str | None = None) -> Outcome:
    """The outcome for a planned slide that is empty or, with an `error`, failed."""
    record = replace(
        _record(plan.source),
        status="failed" if error else "empty",
        error=error,
        tile_px=plan.tiling.tile_px,
        mpp=plan.mpp,
        mpp_source=plan.mpp_source,
        fingerprint=plan.fingerprint,
        reader=plan.routes[0].reader,
        width=plan.size[0],
        height=plan.size[1],
        tissue_mm2=plan.tissue_mm2,
        ink_mm2=plan.ink_mm2,
        mask_fingerprint=plan.mask_fingerprint,
    )
    return Outcome(record, preview=plan.preview)


def _record(source: Source) -> SlideRecord:
    return SlideRecord(
        source.slide_id, "failed", source=source.location, size=source.size, modified_ns=source.modified_ns
    )


class Assembly:
    """One slide's tiles as they arrive. It is whole only when every planned tile is accounted for, once."""

    def __init__(self, plan: SlidePlan, piece: Piece, precision: Precision, verdict: Verdict) -> None:
        self.plan = plan
        self._piece, self._precision, self._verdict = piece, precision, verdict
        self._arrived = np.zeros(len(plan.corners), bool)
        self._readable = np.zeros(len(plan.corners), bool)
        self._embeddings: Embeddings | None = None
        self._error: str | None = None

    @property
    def is_whole(self) -> bool:
        return bool(self._arrived.all())

    def missing(self) -> Piece:
        return replace(self._piece, corners=self.plan.corners[~self._arrived])

    def add(self, rows: pa.Table) -> None:
        embeddings = from_column(rows["embedding"], np.float32)
        if self._embeddings is None:  # only now, so that memory is held just for the slides in flight
            self._embeddings = np.empty((len(self._arrived), embeddings.shape[1]), np.float32)
            keys = _keys(*self.plan.corners.T)
            self._order = np.argsort(keys)
            self._sorted_keys = keys[self._order]
        places = self._order[np.searchsorted(self._sorted_keys, _keys(rows["x"].to_numpy(), rows["y"].to_numpy()))]
        self._embeddings[places] = embeddings
        self._readable[places] = rows["readable"].to_numpy()
        self._arrived[places] = True
        self._error = self._error or next(filter(None, rows["error"].to_pylist()), None)
        if not np.isfinite(embeddings).all():
            self._error = "The encoder gives values that are not finite for some tiles, even in float32."

    def outcome(self) -> Outcome:
        assert self.is_whole and self._embeddings is not None
        planned = len(self._readable)
        unreadable = planned - int(self._readable.sum())
        if self._error:
            return without_tiles(self.plan, self._error)
        if unreadable == planned or unreadable > max(_ALWAYS_TOLERATED, MAX_UNREADABLE_SHARE * planned):
            failed = without_tiles(
                self.plan,
                f"{unreadable:,} of its {planned:,} tiles cannot be decoded, and the limit is "
                f"{MAX_UNREADABLE_SHARE:.0%}. The file is damaged: copy or export it again.",
            )
            return replace(failed, record=replace(failed.record, n_unreadable=unreadable))
        record = replace(
            without_tiles(self.plan).record,
            status="done",
            n_tiles=planned - unreadable,
            n_unreadable=unreadable,
            reader=self._piece.route.reader,
            decoding=self._piece.route.decoding,
            precision=self._precision,
            cosine=self._verdict.cosine,
        )
        kept = self._readable if unreadable else slice(None)
        bag = Bag(self._embeddings[kept], self.plan.corners[kept].astype(np.int64), record.tile_px)
        return Outcome(record, bag, self.plan.preview)


def _keys(x: np.ndarray, y: np.ndarray) -> NDArray[np.int64]:
    return np.asarray(y.astype(np.int64) << 32 | x, np.int64)

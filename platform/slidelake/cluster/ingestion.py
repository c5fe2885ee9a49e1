"""The driver's side of `ingest`: workers read and write, and slides are committed in waves as they finish."""

import time
from collections import Counter
from contextlib import closing

from deltalake.exceptions import DeltaError

from slidelake.cluster.spreading import spread
from slidelake.errors import SlideError, StoppedError
from slidelake.lake.bags import Written
from slidelake.lake.feature_set import FeatureSet
from slidelake.lake.foreign.importing import Importer, failure
from slidelake.lake.recipes import as_stated
from slidelake.lake.records import SlideRecord
from slidelake.lake.resume import Backlog
from slidelake.reports.tally import tally
from slidelake.storage import is_remote

_WAVE_SECONDS = 2.0
_COMMITTING_SHARE = 0.1


def ingest_files(
    features: FeatureSet, backlog: Backlog, slide_mpp: float | None
) -> tuple[list[SlideRecord], Counter[str]]:
    """The record of each pending slide, and to how many each note applies."""
    importer = Importer(features.tiles.location, as_stated(features.recipe), slide_mpp)
    sources = backlog.pending
    saved: list[SlideRecord] = []
    notes: Counter[str] = Counter()
    wave: list[Written] = []

    def commit() -> None:
        slides, wave[:] = list(wave), []
        try:
            features.commit(slides, backlog.stale)
        except (OSError, DeltaError) as error:
            raise StoppedError(f"Cannot commit to {features.tiles.location}: {error}") from error
        saved.extend(slide.record for slide in slides)

    remote = any(map(is_remote, [features.tiles.location, *(source.location for source in sources)]))
    due = time.monotonic() + _WAVE_SECONDS
    with (
        tally("ingesting", len(sources)) as advance,
        closing(spread(importer, sources, sum(source.size for source in sources), remote)) as results,
    ):
        try:
            for source, result in results:
                imported = failure(source, result) if isinstance(result, SlideError) else result
                wave.append(imported.slide)
                notes.update(imported.notes)
                advance()
                if (began := time.monotonic()) > due:
                    commit()
                    # A commit takes longer as the set grows, and the workers wait for it.
                    due = began + max(_WAVE_SECONDS, (time.monotonic() - began) / _COMMITTING_SHARE)
        finally:
            if wave:
                commit()
    return saved, notes

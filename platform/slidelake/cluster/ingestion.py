"""The driver's side of `ingest`: workers read and write, and slides are committed in waves as they finish."""

from collections import Counter
from contextlib import closing

from slidelake.cluster.saving import in_waves
from slidelake.cluster.spreading import spread
from slidelake.errors import SlideError
from slidelake.lake.bags import Written
from slidelake.lake.feature_set import FeatureSet
from slidelake.lake.foreign.importing import Importer, failure
from slidelake.lake.recipes import as_stated
from slidelake.lake.records import SlideRecord
from slidelake.lake.resume import Backlog
from slidelake.reports.tally import tally
from slidelake.storage import is_remote


def ingest_files(
    features: FeatureSet, backlog: Backlog, slide_mpp: float | None
) -> tuple[list[SlideRecord], Counter[str]]:
    """The record of each pending slide, and to how many each note applies."""
    importer = Importer(features.tiles.location, as_stated(features.recipe), slide_mpp)
    sources = backlog.pending
    saved: list[SlideRecord] = []
    notes: Counter[str] = Counter()

    def commit(slides: list[Written]) -> None:
        features.commit(slides, backlog.stale)
        saved.extend(slide.record for slide in slides)

    remote = any(map(is_remote, [features.tiles.location, *(source.location for source in sources)]))
    with (
        tally("ingesting", len(sources)) as advance,
        closing(spread(importer, sources, sum(source.size for source in sources), remote)) as results,
        in_waves(commit, features.tiles.location) as save,
    ):
        for source, result in results:
            imported = failure(source, result) if isinstance(result, SlideError) else result
            notes.update(imported.notes)
            advance()
            save(imported.slide, 0)
    return saved, notes

"""One wave of checked slides, from their parcels to each set's commits."""

from collections.abc import Iterable, Mapping

import pyarrow as pa

from slidelake.cluster.assembly import Assembly, without_tiles
from slidelake.cluster.checking import CheckedPath
from slidelake.cluster.committer import Committer
from slidelake.cluster.parcels import Piece, pack, share
from slidelake.cluster.passes import Pass
from slidelake.cluster.stream import encode_parcels
from slidelake.cluster.tasks import CRASHED
from slidelake.cluster.workers import deliveries
from slidelake.slides.plan import SlidePlan

_WRONG_READER = "This reader's pixels differ from OpenSlide's. Leave --reader out."


class Wave:
    """A slide is read for all of its sets at once, and is put together, judged and saved for each by itself."""

    def __init__(
        self,
        job: Pass,
        paths: Mapping[str, CheckedPath],
        committers: Mapping[str, Committer],
        plans: Iterable[SlidePlan],
    ) -> None:
        self._job, self._paths, self._committers = job, paths, committers
        self._unfinished: dict[str, dict[str, Assembly]] = {name: {} for name in paths}
        for plan in plans:
            sets = job.wanted[plan.source]
            self._size = job.resources.parcel_tiles(plan.tiling.tile)
            for name in sets:
                path = paths[name]
                verdict = path.verdict(plan, sets)
                if verdict.decoding or not job.reading.reader:
                    slide = Assembly(plan, path.piece(plan, sets), path.precision, verdict)
                    self._unfinished[name][plan.source.slide_id] = slide
                else:
                    committers[name].save(without_tiles(plan, _WRONG_READER))

    def run(self) -> None:
        pieces = share(slide.missing() for slides in self._unfinished.values() for slide in slides.values())
        self._stream(list(pack(pieces, self._size)))
        # What was lost is tried again one encoder at a time, with each slide in parcels of its own,
        # to find which is to blame.
        for name, slides in self._unfinished.items():
            self._stream([parcel for slide in slides.values() for parcel in pack([slide.missing()], self._size)])
            for slide in slides.values():
                self._committers[name].save(without_tiles(slide.plan, CRASHED))

    def _stream(self, parcels: list[list[Piece]]) -> None:
        """Encode `parcels`, and hand each slide that becomes whole to its set's committer."""
        if not parcels:
            return
        job = self._job
        needed = {name for parcel in parcels for piece in parcel for name in piece.sets}
        encoders = {n: (job.targets[n].encoder, path.precision) for n, path in self._paths.items() if n in needed}
        for rows in encode_parcels(parcels, encoders, job.resources, job.reading.exact):
            for committer in self._committers.values():
                committer.check()
            spent = _total(rows, "read_seconds"), _total(rows, "encode_seconds")
            job.progress.encoded(len(rows), rows["encoded_at"][0].as_py(), *spent)
            for name, slide_id, own_rows in deliveries(rows):
                slides = self._unfinished[name]
                if slide := slides.get(slide_id):  # a retried task may deliver again after the slide is whole
                    slide.add(own_rows)
                    if slide.is_whole:
                        self._committers[name].save(slides.pop(slide_id).outcome())


def _total(rows: pa.Table, column: str) -> float:
    return float(rows[column].to_numpy().sum())

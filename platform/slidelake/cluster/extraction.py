"""The driver's side of `extract`: plan, check, stream and commit, one wave of slides after another."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import pyarrow as pa

from slidelake.cluster.assembly import Assembly, failure, without_tiles
from slidelake.cluster.checking import check_path
from slidelake.cluster.committer import Committer
from slidelake.cluster.parcels import Piece, pack
from slidelake.cluster.resources import ResourcePlan
from slidelake.cluster.stream import encode_parcels
from slidelake.cluster.tasks import CRASHED, map_slides
from slidelake.encoders.runtime import Precision
from slidelake.encoders.weights import Encoder
from slidelake.errors import SlideError
from slidelake.reports.progress import Progress
from slidelake.slides.plan import SlidePlan
from slidelake.slides.source import Source

# A wave ends at this many parcels for each encoder, or slides: hours on a CPU, a quarter of one on a GPU.
# That bounds the driver's memory, and makes the restart of the encoders between waves negligible.
_WAVE_PARCELS = 16_384
_WAVE_SLIDES = 2_048


@dataclass(frozen=True)
class Extraction:
    encoder: Encoder
    plan_slide: Callable[[Source], SlidePlan]
    exact: bool
    may_change_reader: bool
    resources: ResourcePlan
    progress: Progress

    def run(self, sources: Sequence[Source], committer: Committer) -> None:
        """Give `committer` one outcome for each source."""
        for wave in self._waves(sources, committer):
            with self.progress.phase("checking"):
                path = check_path(wave, self.encoder, self.resources, exact=self.exact)
            self.progress.runtime = path.description
            precision = path.precision
            slides = {}
            for plan in wave:
                verdict = path.verdict(plan)
                if verdict.decoding or self.may_change_reader:
                    route = path.route(plan)
                    piece = Piece(plan.source, route, plan.tiling, plan.corners)
                    slides[plan.source.slide_id] = Assembly(plan, piece, precision, verdict)
                else:
                    committer.save(
                        without_tiles(plan, "This reader's pixels differ from OpenSlide's. Leave --reader out.")
                    )
            size = self.resources.parcel_tiles(wave[0].tiling.tile)
            wave.clear()
            with self.progress.phase("extracting"):
                self._stream(list(pack((s.missing() for s in slides.values()), size)), slides, precision, committer)
                # What was lost is tried again with each slide in parcels of its own, to find which one is to blame.
                alone = [parcel for slide in slides.values() for parcel in pack([slide.missing()], size)]
                self._stream(alone, slides, precision, committer)
            for slide in slides.values():
                committer.save(without_tiles(slide.plan, CRASHED))

    def _waves(self, sources: Sequence[Source], committer: Committer) -> Iterator[list[SlidePlan]]:
        planned = map_slides(self.plan_slide, sources, self.resources)
        while True:
            wave: list[SlidePlan] = []
            parcels = 0.0
            with self.progress.phase("planning"):
                for source, plan in planned:
                    self.progress.planned(source.size, 0 if isinstance(plan, SlideError) else len(plan.corners))
                    if isinstance(plan, SlideError):
                        committer.save(failure(source, plan))
                    elif not len(plan.corners):
                        committer.save(without_tiles(plan))
                    else:
                        wave.append(plan)
                        parcels += len(plan.corners) / self.resources.parcel_tiles(plan.tiling.tile)
                    if max(parcels / _WAVE_PARCELS, len(wave) / _WAVE_SLIDES) >= self.resources.encoders:
                        break
            if not wave:
                return
            yield wave

    def _stream(
        self, parcels: list[list[Piece]], slides: dict[str, Assembly], precision: Precision, committer: Committer
    ) -> None:
        """Encode `parcels`, and move each slide that becomes whole from `slides` to `committer`."""
        if not parcels:
            return
        for rows in encode_parcels(parcels, self.encoder, self.resources, precision, self.exact):
            committer.check()
            spent = _total(rows, "read_seconds"), _total(rows, "encode_seconds")
            self.progress.encoded(len(rows), rows["encoded_at"][0].as_py(), *spent)
            start = 0
            for slide_id, run in groupby(rows["slide_id"].to_pylist()):
                count = len(list(run))
                if slide := slides.get(slide_id):  # a retried task may deliver again after the slide is whole
                    slide.add(rows.slice(start, count))
                    if slide.is_whole:
                        committer.save(slides.pop(slide_id).outcome())
                start += count


def _total(rows: pa.Table, column: str) -> float:
    return float(rows[column].to_numpy().sum())

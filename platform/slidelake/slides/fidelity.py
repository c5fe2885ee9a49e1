"""Fast is faithful: holding the fast path to the plain pipeline, on real tiles, before it is used."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from slidelake import storage
from slidelake.encoders.runtime import Embeddings, Runtime, cosines
from slidelake.encoders.spec import Precision
from slidelake.pixels import Pixels
from slidelake.slides.plan import SlidePlan, evenly_spread
from slidelake.slides.readers.base import UnsupportedError
from slidelake.slides.readers.opening import open_slide
from slidelake.slides.tiles import Decoding, Route, read_tiles

_MEAN_COSINE = 0.997
# The promise is 0.98 for every tile. A sample's worst tile is not the slide's worst, so it must do better.
_SAMPLE_MIN_COSINE = 0.99
_EXACT_COSINE = 0.9999


@dataclass(frozen=True)
class Group:
    """Slides that one check serves: those of one kind that the same feature sets need."""

    kind: str
    sets: tuple[str, ...]


@dataclass(frozen=True)
class Sample:
    """The same few tiles of one slide, as the plain pipeline reads them and by each decoding."""

    plain: Pixels
    decoded: dict[Decoding, Pixels]


@dataclass(frozen=True)
class Verdict:
    """A decoding that passed, with its mean cosine. None if even `exact` differs from OpenSlide."""

    decoding: Decoding | None
    cosine: float | None = None


def read_sample(plan: SlidePlan, count: int) -> Sample:
    corners = evenly_spread(plan.corners, count)
    with open_slide(plan.source, plan.routes[0].reader) as reader:
        reads = {route.decoding: read_tiles(reader, route, plan.tiling, corners) for route in plan.routes}
        vendor = reader.resolution.vendor
    plain = reads["exact"]
    # OpenSlide is the reference wherever it applies. It does not know OME's colour conventions,
    # and a remote slide is not downloaded whole for the sake of a few tiles.
    if reader.name != "openslide" and vendor != "ome" and not storage.is_remote(plan.source.location):
        try:
            with open_slide(plan.source, "openslide") as reference:
                reread = read_tiles(reference, Route("openslide", "exact"), plan.tiling, corners)
            plain = reread if reread[1].any() and reference.levels[0].width == plan.size[0] else plain
        except (UnsupportedError, ModuleNotFoundError):  # the GPU benchmark runs where OpenSlide is not installed
            pass
    readable = np.logical_and.reduce([plain[1], *(mask for _, mask in reads.values())])
    return Sample(plain[0][readable], {decoding: tiles[readable] for decoding, (tiles, _) in reads.items()})


def choose_paths(
    runtimes: Mapping[str, Runtime], samples: Mapping[Group, Sequence[Sample]], *, exact: bool
) -> dict[str, tuple[Precision, dict[Group, Verdict]]]:
    """For each set in `runtimes`, its precision and the decoding of each group that it needs.

    The precision is the one that the set would have alone. A group's decoding is the fastest that passes for all
    of its sets, so that its tiles are read once. If there is none, each set takes the fastest that passes for it.
    """
    judges = {
        name: _Judge(runtime, {group: few for group, few in samples.items() if name in group.sets}, exact)
        for name, runtime in runtimes.items()
    }
    verdicts: dict[str, dict[Group, Verdict]] = {name: {} for name in runtimes}
    for group, few in samples.items():
        agreed = next((d for d in few[0].decoded if all(judges[name].passes(group, d) for name in group.sets)), None)
        for name in group.sets:
            verdicts[name][group] = judges[name].verdict(group, agreed or judges[name].fastest(group))
    errors = [judge.error for judge in judges.values() if judge.error]
    if len(errors) == len(judges):  # no set is left to go on for
        raise errors[0]
    return {name: (judge.precision, verdicts[name]) for name, judge in judges.items()}


class _Judge:
    """One encoder at the fastest precision that suits all of `samples`. Nothing is encoded unasked, or twice."""

    def __init__(self, runtime: Runtime, samples: Mapping[Group, Sequence[Sample]], exact: bool) -> None:
        self._runtime, self._samples, self._exact = runtime, samples, exact
        self._plain: dict[Group, Embeddings] = {}
        # Decoding steps up before precision does, since it costs less.
        for precision in runtime.precisions[-1:] if exact else runtime.precisions:
            self.precision: Precision = precision
            self.error: Exception | None = None
            self._measured: dict[tuple[Group, Decoding], NDArray[np.float64]] = {}
            if all(map(self.fastest, samples)):
                break

    def fastest(self, group: Group) -> Decoding | None:
        return next((decoding for decoding in self._samples[group][0].decoded if self.passes(group, decoding)), None)

    def passes(self, group: Group, decoding: Decoding) -> bool:
        return (decoding == "exact" or not self._exact) and _passes(self._similarity(group, decoding), self._exact)

    def verdict(self, group: Group, decoding: Decoding | None) -> Verdict:
        return Verdict(decoding, float(self._similarity(group, decoding).mean()) if decoding else None)

    def _similarity(self, group: Group, decoding: Decoding) -> NDArray[np.float64]:
        if (group, decoding) not in self._measured:
            try:
                self._measured[group, decoding] = self._measure(group, decoding)
            except (RuntimeError, MemoryError) as error:  # it fails this check, and stops no other encoder
                self._measured[group, decoding], self.error = np.array([np.nan]), error
        return self._measured[group, decoding]

    def _measure(self, group: Group, decoding: Decoding) -> NDArray[np.float64]:
        few = self._samples[group]
        if group not in self._plain:
            self._plain[group] = self._runtime.encode_plain(np.concatenate([sample.plain for sample in few]))
        tiles = np.concatenate([sample.decoded[decoding] for sample in few])
        return cosines(self._runtime.encode(tiles, self.precision, exact=self._exact), self._plain[group])


def _passes(similarity: NDArray[np.float64], exact: bool) -> bool:
    if exact:
        return bool(similarity.min() >= _EXACT_COSINE)
    standard_error = similarity.std() / np.sqrt(len(similarity))
    return bool(similarity.mean() - 3 * standard_error >= _MEAN_COSINE and similarity.min() >= _SAMPLE_MIN_COSINE)

"""Fast is faithful: holding the fast path to the plain pipeline, on real tiles, before it is used."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from slidelake import storage
from slidelake.encoders.runtime import Embeddings, Precision, Runtime, cosines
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
class Sample:
    """The same few tiles of one slide, as the plain pipeline reads them and by each decoding."""

    plain: Pixels
    decoded: dict[Decoding, Pixels]


@dataclass(frozen=True)
class Verdict:
    """The fastest decoding that passed, with its mean cosine. None if even `exact` differs from OpenSlide."""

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


def choose_path(
    runtime: Runtime, samples: Mapping[str, Sequence[Sample]], *, exact: bool
) -> tuple[Precision, dict[str, Verdict]]:
    """The fastest precision that suits every kind of slide in `samples`, and each kind's decoding.

    Decoding steps up before precision does, since it costs less.
    """
    references = {
        kind: runtime.encode_plain(np.concatenate([s.plain for s in group])) for kind, group in samples.items()
    }
    for precision in runtime.precisions[-1:] if exact else runtime.precisions:
        verdicts = {kind: _judge(runtime, precision, samples[kind], references[kind], exact) for kind in samples}
        if all(verdict.decoding for verdict in verdicts.values()):
            break
    return precision, verdicts


def _judge(runtime: Runtime, precision: Precision, group: Sequence[Sample], plain: Embeddings, exact: bool) -> Verdict:
    for decoding in group[0].decoded:
        if decoding == "exact" or not exact:
            tiles = np.concatenate([sample.decoded[decoding] for sample in group])
            similarity = cosines(runtime.encode(tiles, precision, exact=exact), plain)
            if _passes(similarity, exact):
                return Verdict(decoding, float(similarity.mean()))
    return Verdict(None)


def _passes(similarity: NDArray[np.float64], exact: bool) -> bool:
    if exact:
        return bool(similarity.min() >= _EXACT_COSINE)
    standard_error = similarity.std() / np.sqrt(len(similarity))
    return bool(similarity.mean() - 3 * standard_error >= _MEAN_COSINE and similarity.min() >= _SAMPLE_MIN_COSINE)

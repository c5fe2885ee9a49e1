"""Running the fidelity check on Ray: samples are read by readers, and judged on the encoders' hardware."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import ceil

import numpy as np
import ray

from slidelake.cluster.parcels import Piece
from slidelake.cluster.passes import Pass
from slidelake.cluster.resources import ResourcePlan
from slidelake.cluster.tasks import RETRIES, map_slides, result_of
from slidelake.encoders.loading import load_runtime
from slidelake.encoders.runtime import Runtime
from slidelake.encoders.spec import Precision
from slidelake.encoders.weights import Encoder
from slidelake.pixels import Pixels
from slidelake.slides.fidelity import Group, Sample, Verdict, choose_paths, read_sample
from slidelake.slides.plan import SlidePlan
from slidelake.slides.tiles import Route

_SAMPLE_TILES = 16
_SAMPLE_SLIDES = 4
_TIMING_SECONDS = 2


@dataclass(frozen=True)
class CheckedPath:
    """How one set's tiles are decoded and encoded."""

    name: str
    precision: Precision
    verdicts: Mapping[Group, Verdict]
    description: str
    dimension: int | None = None  # these two only if timed
    tiles_per_second: float | None = None  # of one actor, with this encoder alone

    def verdict(self, plan: SlidePlan, sets: tuple[str, ...]) -> Verdict:
        """`sets` are all that need the slide."""
        return self.verdicts.get(Group(plan.kind, sets), Verdict("exact"))  # no sample could be read: take no shortcut

    def piece(self, plan: SlidePlan, sets: tuple[str, ...]) -> Piece:
        """All of a slide, as this set is to read it."""
        decoding = self.verdict(plan, sets).decoding
        route = next((route for route in plan.routes if route.decoding == decoding), Route("openslide", "exact"))
        return Piece(plan.source, route, plan.tiling, plan.corners, (self.name,))


def check_paths(job: Pass, plans: Sequence[SlidePlan], *, timed: bool = False) -> dict[str, CheckedPath]:
    """Try the fast path on a few tiles of each kind of slide in `plans`, for each set that needs any of them."""
    groups: dict[Group, list[SlidePlan]] = defaultdict(list)
    for plan in sorted(plans, key=lambda plan: plan.source.slide_id):
        groups[Group(plan.kind, job.wanted[plan.source])].append(plan)
    requests = []
    for alike in groups.values():
        # Tiny slides have few tiles to give, so more of them are asked.
        ample = all(len(plan.corners) >= _SAMPLE_TILES / _SAMPLE_SLIDES for plan in alike)
        picked = alike[:: ceil(len(alike) / (_SAMPLE_SLIDES if ample else _SAMPLE_TILES))]
        requests += [(plan, ceil(_SAMPLE_TILES / len(picked))) for plan in picked]
    samples: dict[Group, list[Sample]] = defaultdict(list)
    for (plan, _), sample in map_slides(_read_sample, requests, job.resources):
        if isinstance(sample, Sample) and len(sample.plain):
            samples[Group(plan.kind, job.wanted[plan.source])].append(sample)
    encoders = {name: job.targets[name].encoder for group in groups for name in group.sets}
    # The worker ends afterwards, which frees the models' memory for the encoders.
    task = ray.remote(max_calls=1)(_judge).options(max_retries=RETRIES, **job.resources.encoder_resources)
    judging = task.remote(dict(samples), encoders, job.resources, job.reading.exact, timed)
    paths: dict[str, CheckedPath] = result_of(judging)
    return paths


def _read_sample(request: tuple[SlidePlan, int]) -> Sample:
    return read_sample(*request)


def _judge(
    samples: Mapping[Group, Sequence[Sample]],
    encoders: Mapping[str, Encoder],
    resources: ResourcePlan,
    exact: bool,
    timed: bool,
) -> dict[str, CheckedPath]:
    runtimes = {name: load_runtime(e, resources.device, resources.encoder_threads) for name, e in encoders.items()}
    paths = {
        name: CheckedPath(name, precision, verdicts, f"{runtimes[name].name} {precision} on {resources.describe()}")
        for name, (precision, verdicts) in choose_paths(runtimes, samples, exact=exact).items()
    }
    if not (timed and samples):
        return paths
    few = next(iter(samples.values()))[0].plain
    count = 256 if resources.device == "cuda" else 4 * resources.encoder_threads
    tiles = np.resize(few, (count, *few.shape[1:]))
    return {name: _timed(path, runtimes[name], tiles, exact) for name, path in paths.items()}


def _timed(path: CheckedPath, runtime: Runtime, tiles: Pixels, exact: bool) -> CheckedPath:
    dimension = runtime.encode(tiles, path.precision, exact=exact).shape[1]
    started, encoded = time.perf_counter(), 0
    while (seconds := time.perf_counter() - started) < _TIMING_SECONDS:
        encoded += len(runtime.encode(tiles, path.precision, exact=exact))
    return replace(path, dimension=dimension, tiles_per_second=encoded / seconds)

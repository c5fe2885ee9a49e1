"""Running the fidelity check on Ray: samples are read by readers, and judged on the encoders' hardware."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np
import ray

from slidelake.cluster.resources import ResourcePlan
from slidelake.cluster.tasks import RETRIES, map_slides, result_of
from slidelake.encoders.loading import load_runtime
from slidelake.encoders.runtime import Precision
from slidelake.encoders.weights import Encoder
from slidelake.slides.fidelity import Sample, Verdict, choose_path, read_sample
from slidelake.slides.plan import SlidePlan
from slidelake.slides.tiles import Route

_SAMPLE_TILES = 16
_SAMPLE_SLIDES = 4
_TIMING_SECONDS = 2


@dataclass(frozen=True)
class CheckedPath:
    precision: Precision
    verdicts: Mapping[str, Verdict]
    description: str
    dimension: int | None = None  # these two only if timed
    tiles_per_second: float | None = None  # of one encoder

    def verdict(self, plan: SlidePlan) -> Verdict:
        return self.verdicts.get(plan.kind, Verdict("exact"))  # no sample could be read: take no shortcut

    def route(self, plan: SlidePlan) -> Route:
        decoding = self.verdict(plan).decoding
        return next((route for route in plan.routes if route.decoding == decoding), Route("openslide", "exact"))


def check_path(
    plans: Sequence[SlidePlan], encoder: Encoder, resources: ResourcePlan, *, exact: bool, timed: bool = False
) -> CheckedPath:
    """Try the fast path on a few tiles of each kind of slide in `plans`."""
    kinds: dict[str, list[SlidePlan]] = defaultdict(list)
    for plan in sorted(plans, key=lambda plan: plan.source.slide_id):
        kinds[plan.kind].append(plan)
    requests = []
    for group in kinds.values():
        # Tiny slides have few tiles to give, so more of them are asked.
        ample = all(len(plan.corners) >= _SAMPLE_TILES / _SAMPLE_SLIDES for plan in group)
        picked = group[:: ceil(len(group) / (_SAMPLE_SLIDES if ample else _SAMPLE_TILES))]
        requests += [(plan, ceil(_SAMPLE_TILES / len(picked))) for plan in picked]
    samples: dict[str, list[Sample]] = defaultdict(list)
    for (plan, _), sample in map_slides(_read_sample, requests, resources):
        if isinstance(sample, Sample) and len(sample.plain):
            samples[plan.kind].append(sample)
    # The worker ends afterwards, which frees the model's memory for the encoders.
    task = ray.remote(max_calls=1)(_judge).options(max_retries=RETRIES, **resources.encoder_resources)
    path: CheckedPath = result_of(task.remote(dict(samples), encoder, resources, exact, timed))
    return path


def _read_sample(request: tuple[SlidePlan, int]) -> Sample:
    return read_sample(*request)


def _judge(
    samples: Mapping[str, Sequence[Sample]], encoder: Encoder, resources: ResourcePlan, exact: bool, timed: bool
) -> CheckedPath:
    runtime = load_runtime(encoder, resources.device, resources.encoder_threads)
    precision, verdicts = choose_path(runtime, samples, exact=exact)
    description = f"{runtime.name} {precision} on {resources.describe()}"
    if not (timed and samples):
        return CheckedPath(precision, verdicts, description)
    few = next(iter(samples.values()))[0].plain
    count = 256 if resources.device == "cuda" else 4 * resources.encoder_threads
    tiles = np.resize(few, (count, *few.shape[1:]))
    dimension = runtime.encode(tiles, precision, exact=exact).shape[1]
    started, encoded = time.perf_counter(), 0
    while (seconds := time.perf_counter() - started) < _TIMING_SECONDS:
        encoded += len(runtime.encode(tiles, precision, exact=exact))
    return CheckedPath(precision, verdicts, description, dimension, encoded / seconds)

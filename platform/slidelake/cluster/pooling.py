"""Going through a set's bags, to sample their tiles or to pool them.

A worker reads a bag and pools it on the spot, so only vectors travel, and memory does not grow with the slides.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from slidelake.arrays import Floats, Ints
from slidelake.cluster.spreading import is_worth_ray, on_threads, thread_count
from slidelake.errors import RefusedError, SlideError
from slidelake.lake.bags import read_embeddings
from slidelake.lake.delta_log import DataFile
from slidelake.lake.feature_set import FeatureSet
from slidelake.models.pooling.mean import Mean
from slidelake.models.pooling.pooler import Pooler
from slidelake.reports.tally import tally
from slidelake.storage import is_remote

Result = TypeVar("Result")

# Small bags travel together, since handing one over costs more than pooling it.
_BATCH_BYTES, _BATCH_BAGS = 64 << 20, 16
# Reading a local byte, or pooling it once, takes this share of the time that `is_worth_ray` allows for one.
_PASS_EFFORT = 1 / 8


@dataclass(frozen=True)
class _Job:
    index: int
    files: list[DataFile]
    rows: Ints | None = None
    """The tiles that are wanted, if not all."""


def sample_tiles(features: FeatureSet, slide_ids: Sequence[str], count: int, seed: int) -> tuple[Floats, Ints]:
    """`count` tiles or all there are, [T, D], in random order, and each one's place in `slide_ids`, [T].

    Every tile is as likely as any other. They are chosen from the table's log, before anything is read.
    """
    by_id = features.files_of(slide_ids)
    files = [by_id[slide_id] for slide_id in slide_ids]
    starts = np.cumsum([0, *(file.rows for file in files)])
    chosen = np.random.default_rng(seed).choice(starts[-1], min(count, starts[-1]), replace=False)
    order = np.argsort(chosen)
    places = np.split(order, np.searchsorted(chosen[order], starts[1:-1]))
    jobs = [_Job(index, [files[index]], chosen[at] - starts[index]) for index, at in enumerate(places) if len(at)]
    tiles = np.empty((0, 0), np.float32)
    for index, rows in _or_refuse(_run(features, jobs, _as_is)):
        tiles = tiles if len(tiles) else np.empty((len(chosen), rows.shape[1]), np.float32)
        tiles[places[index]] = rows
    return tiles, np.searchsorted(starts, chosen, side="right") - 1


def pool_bags(
    features: FeatureSet, groups: Sequence[Sequence[str]], poolers: Sequence[Pooler]
) -> Generator[tuple[int, list[Floats]]]:
    """Each group's index with a vector from each pooler, as they finish. A group's slides are one bag."""
    return _or_refuse(try_pooling(features, groups, poolers))


def try_pooling(
    features: FeatureSet, groups: Sequence[Sequence[str]], poolers: Sequence[Pooler]
) -> Generator[tuple[int, list[Floats] | SlideError]]:
    """As `pool_bags`, but a group that cannot be pooled has an error for its vectors, and the rest go on."""
    files = features.files_of([slide_id for group in groups for slide_id in group])
    jobs = [_Job(index, [files[slide_id] for slide_id in group]) for index, group in enumerate(groups)]
    return _run(features, jobs, partial(_pool, poolers), poolers)


def _as_is(bag: Floats, device: str) -> Floats:
    return bag


def _pool(poolers: Sequence[Pooler], bag: Floats, device: str) -> list[Floats]:
    with np.errstate(all="ignore"):
        vectors = [pooler(bag, device) for pooler in poolers]
    if not all(np.isfinite(vector).all() for vector in vectors):
        raise FloatingPointError
    return vectors


def _or_refuse(results: Generator[tuple[int, Result | SlideError]]) -> Generator[tuple[int, Result]]:
    with closing(results):
        for index, result in results:
            if isinstance(result, SlideError):
                raise RefusedError(str(result))
            yield index, result


def _run(
    features: FeatureSet, jobs: Sequence[_Job], work: Callable[[Floats, str], Result], poolers: Sequence[Pooler] = ()
) -> Generator[tuple[int, Result | SlideError]]:
    location, batches = features.tiles.location, list(_batched(jobs))
    sizes = [file.size for job in jobs for file in job.files]
    worker = partial(_work_on, location, work)
    effort = _PASS_EFFORT * len(poolers) + (1 if is_remote(location) else _PASS_EFFORT)
    if is_worth_ray(round(effort * sum(sizes)), len(sizes)):
        use_gpus = not all(isinstance(pooler, Mean) for pooler in poolers)
        results = _on_ray(worker, batches, use_gpus)
    else:
        results = on_threads(partial(worker, "cpu"), batches, thread_count(is_remote(location)), queued=2)
    doing = "pooling" if poolers else "sampling"
    # Each core has a bag of its own, so BLAS's threads would only fight them.
    with threadpool_limits(1, "blas"), tally(doing, len(sizes)) as advance, closing(results):
        for batch, answers in results:
            for place, job in enumerate(batch):
                for _ in job.files:
                    advance()
                yield job.index, answers if isinstance(answers, SlideError) else answers[place]


def _batched(jobs: Sequence[_Job]) -> Iterator[list[_Job]]:
    batch, size = [], 0
    for job in jobs:
        batch.append(job)
        size += sum(file.size for file in job.files)
        if size >= _BATCH_BYTES or len(batch) == _BATCH_BAGS or job is jobs[-1]:
            yield batch
            batch, size = [], 0


def _work_on(
    location: str, work: Callable[[Floats, str], Result], device: str, batch: list[_Job]
) -> list[Result | SlideError]:
    def answer(job: _Job) -> Result | SlideError:
        try:
            parts = [read_embeddings(location, file) for file in job.files]
            bag = parts[0] if len(parts) == 1 else np.concatenate(parts)
            return work(bag if job.rows is None else bag[job.rows], device)
        except SlideError as error:
            return SlideError(str(error))
        except FloatingPointError:
            return SlideError(
                f"The features of {job.files[0].first_id!r} are damaged, or too large to pool in single precision. "
                "`remove` the slide, and extract or ingest it again."
            )

    return [answer(job) for job in batch]


def _on_ray(worker: Callable[..., Any], batches: list[list[_Job]], use_gpus: bool) -> Generator[tuple[list[_Job], Any]]:
    from slidelake.cluster.session import ray_session

    with ray_session():
        from slidelake.cluster.actors import map_on_actors
        from slidelake.cluster.resources import cluster_nodes, plan_resources, threads_per_gpu

        nodes = cluster_nodes()
        plan = plan_resources(nodes, "auto" if use_gpus else "cpu")
        start = partial(_start, worker, plan.device)
        if plan.device == "cuda":
            yield from map_on_actors(start, batches, plan.encoders, threads_per_gpu(nodes), plan.encoder_resources)
        else:
            yield from map_on_actors(start, batches, plan.planners, 1, {"num_cpus": 1})


def _start(worker: Callable[..., Any], device: str) -> Callable[[list[_Job]], Any]:
    threadpool_limits(1, "blas")
    if device == "cuda":
        import torch

        device = device if torch.cuda.is_available() else "cpu"  # Ray sees GPUs that PyTorch's build may not suit
    return partial(worker, device)

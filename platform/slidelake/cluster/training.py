"""Running a study's fits on Ray Train, side by side or each on all the workers, and resuming them.

A worker that dies is started again by Ray Train, and a driver that dies by the user. Either way each fit goes on
from its checkpoint in the lake.
"""

import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol
from unittest.mock import patch

import torch
from torch import Tensor

from slidelake.cluster.resources import Node, cluster_nodes
from slidelake.cluster.teams import joined
from slidelake.errors import RefusedError, SlidelakeError, StoppedError
from slidelake.lake.checkpoints import Checkpoints
from slidelake.models.team import Team
from slidelake.reports.tally import tally

# Work that one core does in less than this ends sooner in the driver than on workers, which must first start.
RAY_FROM_SECONDS = 90
CHECKPOINT_SECONDS = 5.0

_RESTARTS = 3
_STARTS = 9  # each waits a minute for room


class Fit(Protocol):
    @property
    def finished(self) -> bool: ...

    @property
    def epochs(self) -> int: ...

    def run_epoch(self) -> None: ...

    def state(self) -> dict[str, Tensor]: ...

    def restore(self, state: Mapping[str, Tensor]) -> None: ...

    def result(self) -> dict[str, Tensor]: ...


@dataclass(frozen=True)
class Job:
    fits: int
    prepare: Callable[[], AbstractContextManager[Callable[[int, Team, str], Fit]]]
    """Each worker enters it once. It gives what starts a fit, from its number, its team and its device."""
    checkpoints: Checkpoints
    core_seconds: float
    """A rough estimate of the whole."""
    workers: int | None = None
    together: bool = False


def run_fits(job: Job) -> None:
    """Afterwards `job.checkpoints` has every fit's result."""
    small = job.core_seconds < RAY_FROM_SECONDS and not job.workers and not job.together
    with _shown(job):
        if small or all(map(job.checkpoints.result, range(job.fits))):
            _work(job, range(job.fits), Team(), "cuda" if torch.cuda.is_available() else "cpu", CHECKPOINT_SECONDS)
        else:
            _on_ray(job)


def _work(job: Job, numbers: range, team: Team, device: str, checkpoint_seconds: float) -> None:
    # All of a team look before any of it writes, since the first write follows an exchange.
    waiting = [number for number in numbers if not job.checkpoints.result(number)]
    with job.prepare() as start:
        for number in waiting:
            fit, kept = start(number, team, device), time.monotonic()
            if state := job.checkpoints.state(number):
                fit.restore(state)
            while not fit.finished:
                fit.run_epoch()
                if team.rank == 0 and time.monotonic() - kept >= checkpoint_seconds:
                    job.checkpoints.keep_state(number, fit.state(), fit.epochs)
                    kept = time.monotonic()
            result = fit.result()
            if team.rank == 0:
                job.checkpoints.keep_result(number, result)


def plan_workers(nodes: list[Node], job: Job) -> tuple[int, dict[str, int]]:
    """How many workers, and what each takes: a GPU if there are any, and an equal share of the cores."""
    gpus, cores = sum(node.gpus for node in nodes), sum(node.cores for node in nodes)
    room = gpus or cores
    if not room:
        raise RefusedError("The Ray cluster has no CPUs to train with. Add a worker node.")
    if (job.workers or 1) > room:
        raise RefusedError(
            f"--workers {job.workers} needs as many {'GPUs' if gpus else 'cores'}, and there are {room}."
        )
    count = job.workers or (gpus or len(nodes) if job.together else room)
    count = count if job.together else min(count, job.fits)
    if gpus:
        return count, {"GPU": 1, "CPU": min(node.cores // node.gpus for node in nodes if node.gpus)}
    share = next(size for size in range(cores, 0, -1) if sum(node.cores // size for node in nodes) >= count)
    return count, {"CPU": share}


def _on_ray(job: Job) -> None:
    from slidelake.cluster.session import ray_session

    job.checkpoints.keep_failure("")
    with ray_session(), tempfile.TemporaryDirectory(prefix="slidelake-") as scratch:
        from ray.train import TrainingFailedError
        from ray.train.v2.api.config import FailureConfig, RunConfig, ScalingConfig
        from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

        count, resources = plan_workers(cluster_nodes(), job)
        device = "cuda" if "GPU" in resources else "cpu"
        limits = FailureConfig(max_failures=_RESTARTS, controller_failure_limit=_STARTS)
        trainer = DataParallelTrainer(
            partial(_worker, job, device, max(1, resources["CPU"]), CHECKPOINT_SECONDS),
            scaling_config=ScalingConfig(num_workers=count, use_gpu=device == "cuda", resources_per_worker=resources),
            run_config=RunConfig(storage_path=scratch, failure_config=limits),  # type: ignore[arg-type]
        )
        # Ray Train would take over Ctrl-C for good, and answer it by exiting as if all were well.
        with patch.object(trainer, "_register_sigint_handler") as registered:
            try:
                trainer.fit()
            except TrainingFailedError as error:
                cause = next(iter(getattr(error, "worker_failures", {}).values()), error)
                raise StoppedError(
                    f"The {count} training workers, each with {resources}, kept failing or found no room. "
                    f"Try fewer with --workers. Ray says: {str(cause).strip().splitlines()[0]}"
                ) from error
            except KeyboardInterrupt:
                for call in registered.call_args_list:  # on a cluster that lives on, the workers would too
                    call.args[0].abort.remote()
                raise
    if failure := job.checkpoints.failure:
        raise StoppedError(failure)


def _worker(job: Job, device: str, threads: int, checkpoint_seconds: float) -> None:
    import ray.train

    context = ray.train.get_context()
    rank, size = context.get_world_rank(), context.get_world_size()
    torch.set_num_threads(threads)
    if job.checkpoints.failure:  # it would only happen again
        return
    numbers = range(job.fits) if job.together else range(rank, job.fits, size)
    try:
        with joined(rank, size, device) if job.together else nullcontext(Team()) as team:
            _work(job, numbers, team, device, checkpoint_seconds)
    except SlidelakeError as error:
        job.checkpoints.keep_failure(str(error))
        raise  # which stops the others


@contextmanager
def _shown(job: Job) -> Iterator[None]:
    """The progress is read from the checkpoints, wherever they are being written."""

    def watch(advance: Any) -> None:
        counted = 0
        while not ended.wait(1):
            with suppress(OSError, ValueError):
                done, epochs = job.checkpoints.progress()
                advance(done - counted, f"(epoch {', '.join(map(str, epochs))})" * bool(epochs))
                counted = done

    ended = threading.Event()
    with tally("training", job.fits, "models") as advance:
        watcher = threading.Thread(target=watch, args=(advance,), daemon=True)
        watcher.start()
        try:
            yield
        finally:
            ended.set()
            watcher.join()

"""Running work on many files: on Ray if there is enough of it, and otherwise on this process's threads."""

import os
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from itertools import islice
from typing import TypeVar

from slidelake.errors import SlideError, StoppedError

Item = TypeVar("Item")
Result = TypeVar("Result")

# Threads get through this much in about the time that Ray and its workers take to start.
RAY_FROM_BYTES = 4 << 30
_BYTES_PER_FILE = 256 << 10  # what opening and flushing one more file costs
_THREADS = min(4, max(2, os.cpu_count() or 1))  # more than the cores only contend
_REMOTE_THREADS = 16


def spread(
    function: Callable[[Item], Result | SlideError | StoppedError],
    items: Sequence[Item],
    total_bytes: int,
    remote: bool,
) -> Generator[tuple[Item, Result | SlideError]]:
    """Each item with its result, as they finish. A `StoppedError` that `function` returns is raised.

    Only a few items are in flight, so memory does not grow with their number. Close it to stop early.
    """
    big = is_worth_ray(total_bytes, len(items))
    results = _on_ray(function, items) if big else on_threads(function, items, thread_count(remote))
    try:
        for item, result in results:
            if isinstance(result, StoppedError):
                raise result
            yield item, result
    finally:
        results.close()


def is_worth_ray(total_bytes: int, files: int) -> bool:
    return total_bytes + _BYTES_PER_FILE * files >= RAY_FROM_BYTES


def thread_count(remote: bool) -> int:
    return _REMOTE_THREADS if remote else _THREADS


def on_threads(
    function: Callable[[Item], Result], items: Sequence[Item], threads: int, queued: int = 16
) -> Generator[tuple[Item, Result]]:
    """Each item with its result, as they finish. At most `queued` for each thread are in flight."""
    waiting = iter(items)
    running: dict[Future[Result], Item] = {}
    pool = ThreadPoolExecutor(threads)
    try:
        while True:
            running |= {pool.submit(function, item): item for item in islice(waiting, queued * threads - len(running))}
            if not running:
                return
            for finished in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(finished), finished.result()
    finally:
        pool.shutdown(cancel_futures=True)


def _on_ray(function: Callable[[Item], Result], items: Sequence[Item]) -> Generator[tuple[Item, Result | SlideError]]:
    from slidelake.cluster.session import ray_session

    with ray_session():
        from slidelake.cluster.resources import cluster_nodes, plan_resources
        from slidelake.cluster.tasks import map_slides

        yield from map_slides(function, items, plan_resources(cluster_nodes(), "cpu"))

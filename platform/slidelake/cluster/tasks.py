"""Running per-slide work as Ray tasks, so that a reader that crashes takes only its own slide down."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

import ray
from ray.exceptions import OutOfMemoryError, RayError, RayTaskError, WorkerCrashedError

from slidelake.cluster.resources import ResourcePlan
from slidelake.cluster.workers import attempt
from slidelake.errors import SlideError, SlidelakeError, StoppedError

Item = TypeVar("Item")
Result = TypeVar("Result")

RETRIES = 2
CRASHED = "The process working on this slide kept dying. The file may be damaged, or memory too short."


def map_slides(
    function: Callable[[Item], Result], items: Iterable[Item], resources: ResourcePlan
) -> Iterator[tuple[Item, Result | SlideError]]:
    """Each item with its result, as they finish. Only a few are in flight, so the caller may stop early."""
    task = ray.remote(attempt).options(num_cpus=1, max_retries=RETRIES)
    shared = ray.put(function)
    waiting = iter(items)
    running: dict[Any, Item] = {}
    while True:
        for item in islice(waiting, 2 * resources.planners - len(running)):
            running[task.remote(shared, item)] = item
        if not running:
            return
        [finished], _ = ray.wait(list(running))
        try:
            result = result_of(finished, passing=(WorkerCrashedError, OutOfMemoryError))
        except (WorkerCrashedError, OutOfMemoryError):
            result = SlideError(CRASHED)
        yield running.pop(finished), result


def result_of(reference: Any, passing: tuple[type[Exception], ...] = ()) -> Any:
    """`ray.get`, with Ray's errors other than `passing` turned into the product's."""
    try:
        return ray.get(reference)
    except passing:
        raise
    except RayError as error:
        raise explain(error) from error


def explain(error: Exception) -> SlidelakeError:
    cause = error.cause if isinstance(error, RayTaskError) else error
    if isinstance(cause, SlidelakeError):
        return cause
    lines = str(cause).strip().splitlines() or [""]
    what = "Cannot write" if isinstance(cause, OSError) else f"The work on Ray failed with {type(cause).__name__}"
    return StoppedError(f"{what}: {lines[0]}")

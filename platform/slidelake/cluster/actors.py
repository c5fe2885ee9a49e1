"""Streaming items through a Ray Data actor pool, for work whose input is better read where it is used."""

import pickle
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import pyarrow as pa
import ray.data
from ray.data import ActorPoolStrategy, DataContext, ExecutionResources
from ray.exceptions import RayError
from ray.util.annotations import RayDeprecationWarning

from slidelake.cluster.tasks import CRASHED, RETRIES, explain
from slidelake.errors import RefusedError, SlideError, StoppedError

Item = TypeVar("Item")
Result = TypeVar("Result")

_WAITING_BYTES = 128 << 20


def map_on_actors(
    start: Callable[[], Callable[[Item], Result]],
    items: Sequence[Item],
    actors: int,
    calls: int,
    resources: Mapping[str, Any],
) -> Iterator[tuple[Item, Result | SlideError]]:
    """Each item with its result, as they finish. An actor calls `start` once, and what it gives `calls` at a time."""
    # Bounding the retries has no other spelling yet than the one that Ray warns of.
    with (
        DataContext.current(data_context(_WAITING_BYTES)),
        warnings.catch_warnings(action="ignore", category=RayDeprecationWarning),
    ):
        pool = ActorPoolStrategy(
            size=min(actors, len(items)),
            max_concurrent_calls_per_actor=calls,
            max_tasks_in_flight_per_actor=calls + 1,
            enable_true_multi_threading=True,
        )
        results = ray.data.from_arrow([_packed(*pair) for pair in enumerate(items)]).map_batches(
            _Actor,
            fn_constructor_args=(start,),
            batch_size=None,
            batch_format="pyarrow",
            compute=pool,
            max_task_retries=RETRIES,
            **resources,
        )
    waiting = dict(enumerate(items))
    try:
        for block in results.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
            index, result = _unpacked(block)
            if isinstance(result, RefusedError | StoppedError):
                raise result
            yield waiting.pop(index), result
    except RayError as error:
        raise explain(error) from error
    for item in waiting.values():
        yield item, SlideError(CRASHED)


def data_context(waiting_bytes: int) -> DataContext:
    """Ray Data works ahead until `waiting_bytes` are used up, and leaves out a block that fails."""
    context = DataContext.get_current().copy()
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    context.max_errored_blocks = -1
    context.target_max_block_size = None  # blocks stay as they are made
    context.issue_detectors_config.detectors = []  # they ask the API server, which an embedded Ray lacks
    context.execution_options.resource_limits = ExecutionResources.for_limits(object_store_memory=waiting_bytes)
    return context


class _Actor:
    """What stops the run goes back as a result, since Ray Data would only leave the block out."""

    def __init__(self, start: Callable[[], Callable[[Any], Any]]) -> None:
        self._work = _or_error(start)

    def __call__(self, block: pa.Table) -> pa.Table:
        index, item = _unpacked(block)
        return _packed(index, self._work if isinstance(self._work, Exception) else _or_error(self._work, item))


def _or_error(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:
        return explain(error)


def _packed(index: int, value: object) -> pa.Table:
    """Only this job's own processes see these pickles, as with any argument of a Ray task."""
    return pa.table({"index": [index], "value": pa.array([pickle.dumps(value, 5)], pa.large_binary())})


def _unpacked(block: pa.Table) -> tuple[int, Any]:
    return block["index"][0].as_py(), pickle.loads(block["value"][0].as_buffer())

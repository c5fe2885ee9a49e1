"""The hot path on Ray Data: read tasks stream uint8 tiles into an actor pool of encoders."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import ray.data
from ray.data import ActorPoolStrategy, DataContext, Datasource, ReadTask, TaskPoolStrategy
from ray.data.block import BlockMetadata
from ray.exceptions import RayError
from ray.util.annotations import RayDeprecationWarning

from slidelake.cluster.actors import data_context
from slidelake.cluster.parcels import Piece
from slidelake.cluster.resources import ResourcePlan
from slidelake.cluster.tasks import RETRIES, explain
from slidelake.cluster.workers import EncodeTiles, read_parcel
from slidelake.encoders.spec import Precision
from slidelake.encoders.weights import Encoder

_IN_FLIGHT = 4  # parcels sent to each encoder, of which it works on two


def encode_parcels(
    parcels: Sequence[Sequence[Piece]],
    encoders: Mapping[str, tuple[Encoder, Precision]],
    resources: ResourcePlan,
    exact: bool,
) -> Iterator[pa.Table]:
    """Each parcel's rows with their embeddings, in no set order. `encoders` has each set's, by its name.

    A parcel whose reader keeps dying is left out, so the caller must count what arrives.
    """
    tile = parcels[0][0].tiling.tile
    # Bounding the retries has no other spelling yet than the one that Ray warns of.
    with (
        DataContext.current(_context(resources, tile)),
        warnings.catch_warnings(action="ignore", category=RayDeprecationWarning),
    ):
        tiles = ray.data.read_datasource(
            _Parcels(parcels),
            override_num_blocks=len(parcels),
            compute=TaskPoolStrategy(resources.readers),
            num_cpus=resources.reader_cpus,
            ray_remote_args={"max_retries": RETRIES},
        )
        # Two calls at once keep the device busy from one parcel to the next.
        pool = ActorPoolStrategy(
            size=min(resources.encoders, len(parcels)),
            max_concurrent_calls_per_actor=2,
            max_tasks_in_flight_per_actor=_IN_FLIGHT,
            enable_true_multi_threading=True,
        )
        embeddings = tiles.map_batches(
            EncodeTiles,
            fn_constructor_args=(encoders, resources, exact, tile),
            batch_size=None,
            batch_format="pyarrow",
            zero_copy_batch=True,
            compute=pool,
            max_task_retries=RETRIES,
            **resources.encoder_resources,
        )
    try:
        yield from embeddings.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0)
    except RayError as error:
        raise explain(error) from error


def _context(resources: ResourcePlan, tile: int) -> DataContext:
    # More than keeps every worker busy only takes memory.
    parcels = 2 * (_IN_FLIGHT * resources.encoders + resources.readers)
    return data_context(parcels * resources.parcel_tiles(tile) * 3 * tile * tile)


class _Parcels(Datasource):
    def __init__(self, parcels: Sequence[Sequence[Piece]]) -> None:
        super().__init__()
        self._parcels = parcels

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, parallelism: int, *_: Any, **__: Any) -> list[ReadTask]:
        tasks = []
        for parcel in self._parcels:
            rows = sum(len(piece.corners) for piece in parcel)
            size = rows * 3 * parcel[0].tiling.tile ** 2
            facts = BlockMetadata(num_rows=rows, size_bytes=size, exec_stats=None, input_files=None)
            tasks.append(ReadTask(partial(_read, parcel), facts))
        return tasks


def _read(parcel: Sequence[Piece]) -> list[pa.Table]:
    return [read_parcel(parcel)]

"""Sharing a cluster's cores and GPUs between encoders and readers, so that neither can starve the other."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil
from typing import Literal

from slidelake.encoders.runtime import MAX_CALL_BYTES, Device, most_tiles
from slidelake.errors import RefusedError

# One Python process feeds this many inference streams with time to spare.
_MAX_ENCODER_THREADS = 16
# A CPU encoder reserves this share of the cores that it uses. The rest is the readers' room to be scheduled:
# they need a few per cent of the time, which the operating system gives them.
_CPU_ENCODER_SHARE = 0.75
_CORES_PER_CPU_READER = 4


@dataclass(frozen=True)
class Node:
    cores: int
    gpus: int = 0


@dataclass(frozen=True)
class ResourcePlan:
    """However the encoders are placed, some node has room for a reader. Writers reserve nothing."""

    device: Device
    encoders: int
    encoder_threads: int
    encoder_cpus: float
    readers: int
    reader_cpus: float
    planners: int

    @property
    def encoder_resources(self) -> dict[str, float]:
        return {"num_cpus": self.encoder_cpus, "num_gpus": int(self.device == "cuda")}

    def describe(self) -> str:
        count, unit = (
            (self.encoders, "GPU") if self.device == "cuda" else (self.encoders * self.encoder_threads, "core")
        )
        return f"{count} {unit}{'s' * (count > 1)}"

    @property
    def band(self) -> int:
        """The side, in tiles, of a block of neighbours. Larger ones decode fewer stored tiles twice."""
        return 16 if self.device == "cuda" or self.encoder_threads >= 8 else 12

    def parcel_tiles(self, tile: int) -> int:
        """How many tiles of `tile` px travel together."""
        return min(self.band**2, most_tiles(tile))


def plan_resources(nodes: Sequence[Node], device: Device | Literal["auto"] = "auto") -> ResourcePlan:
    cores, gpus = sum(node.cores for node in nodes), sum(node.gpus for node in nodes)
    if not cores:
        raise RefusedError("The Ray cluster has no CPUs to read slides with. Add a worker node.")
    if device == "cuda" and not gpus:
        raise RefusedError("--device cuda was asked for, but Ray sees no GPU. Leave it out to use the CPU.")
    if gpus and device != "cpu":
        # A GPU's encoder gets a core to drive it, if that leaves half of its node to the readers.
        encoder_cpus = min(1.0, *(node.cores // (2 * node.gpus) for node in nodes if node.gpus))
        readers = cores - round(gpus * encoder_cpus)
        return ResourcePlan("cuda", gpus, 1, encoder_cpus, readers, reader_cpus=1, planners=readers)

    # Ray Data's actors are all one size: the one that leaves the fewest cores unused, and of those the largest.
    sizes = range(1, _MAX_ENCODER_THREADS + 1)
    threads = max(sizes, key=lambda size: (round(20 * sum(n.cores // size * size for n in nodes) / cores), size))
    encoders = sum(node.cores // threads for node in nodes)
    readers = ceil(cores / _CORES_PER_CPU_READER)
    return ResourcePlan("cpu", encoders, threads, threads * _CPU_ENCODER_SHARE, readers, 1 - _CPU_ENCODER_SHARE, cores)


def threads_per_gpu(nodes: Sequence[Node]) -> int:
    """For an actor that reads its own input, which a GPU gets through faster than many cores read it."""
    return max(2, min(_MAX_ENCODER_THREADS, *(node.cores // node.gpus for node in nodes if node.gpus)))


def cluster_nodes() -> list[Node]:
    import ray

    alive = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return [Node(int(resources.get("CPU", 0)), int(resources.get("GPU", 0))) for resources in alive]


def usable_cores() -> int:
    """The cores that this process may use: Ray knows a container's quota, but not taskset's or Slurm's mask."""
    from ray._private.utils import get_num_cpus

    return max(1, min(allowed_cores(), int(get_num_cpus(override_docker_cpu_warning=True))))


def allowed_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def object_store_bytes(cores: int) -> int:
    """Room for a few parcels a core. Ray's default, 30% of memory, would only fill up with tiles read early."""
    from ray._common.utils import get_system_memory

    return int(max(128 << 20, min((512 << 20) + 4 * cores * MAX_CALL_BYTES, get_system_memory() // 5)))

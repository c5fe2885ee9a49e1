"""Joining Ray Train's workers into one team."""

import ipaddress
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory

from torch import distributed

from slidelake.models.team import Team


@contextmanager
def joined(rank: int, size: int, device: str) -> Iterator[Team]:
    """The workers of an embedded Ray meet in a file.

    Ray Train's own way is PyTorch's TCP store, which listens on every interface and asks a name server who is calling.
    """
    import ray
    from ray._common.network_utils import build_address  # type: ignore[attr-defined]
    from ray.train._internal.utils import get_address_and_port
    from ray.train.collective import broadcast_from_rank_zero

    with TemporaryDirectory(prefix="slidelake-") as scratch:
        if ipaddress.ip_address(ray.util.get_node_ip_address()).is_loopback:
            interface = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
            os.environ |= {"GLOO_SOCKET_IFNAME": interface, "NCCL_SOCKET_IFNAME": interface}
            place = f"file://{scratch}/team"
        else:
            place = f"tcp://{build_address(*get_address_and_port())}"
        backend = "nccl" if device == "cuda" else "gloo"
        distributed.init_process_group(backend, broadcast_from_rank_zero(place), rank=rank, world_size=size)
        yield Team(rank, size)
        distributed.barrier()
        distributed.destroy_process_group()

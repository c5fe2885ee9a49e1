"""Joining Ray Train's workers into one team."""

import ipaddress
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from torch import distributed
from torch.distributed import TCPStore  # type: ignore[attr-defined]

from slidelake.models.team import Team


@contextmanager
def joined(rank: int, size: int, device: str) -> Iterator[Team]:
    """Ray Train's own way of joining would listen on every interface. This listens on the node's address alone."""
    import ray
    from ray.train.collective import broadcast_from_rank_zero

    host = ray.util.get_node_ip_address()
    if ipaddress.ip_address(host).is_loopback:
        interface = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
        os.environ |= {"GLOO_SOCKET_IFNAME": interface, "NCCL_SOCKET_IFNAME": interface}
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, 0), family=family) if rank == 0 else None
    host, port = broadcast_from_rank_zero((host, listener.getsockname()[1]) if listener else None)
    store = TCPStore(host, port, size, rank == 0, master_listen_fd=listener.detach() if listener else None)
    distributed.init_process_group("nccl" if device == "cuda" else "gloo", store=store, rank=rank, world_size=size)
    yield Team(rank, size)
    distributed.destroy_process_group()

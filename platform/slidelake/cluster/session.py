"""Joining a Ray cluster, or embedding one that nothing outside this machine can see or hear from."""

import os
import secrets
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from unittest.mock import patch

from slidelake.cluster.janitor import scratch_folder
from slidelake.cluster.quiet import quiet_logs, silent_start
from slidelake.errors import RESUME, RefusedError
from slidelake.slides.staging import FOLDER_VARIABLE

# Ray's processes inherit these. HOME is left alone, so workers find the user's credentials.
_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, the switch for loopback on Linux too
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_AUTO_CONNECT": "0",
    "OPENBLAS_NUM_THREADS": "1",
}
_CONNECT_SECONDS = 20
# Ray ends a driver without a word when one of its own processes dies.
_KILLED = f"slidelake: The run was killed, or Ray was, as happens when memory runs out. {RESUME}"
_SYSTEM_CONFIG = {
    # Ray ends a spare worker after a second, and importing a new one's libraries takes longer than that.
    "idle_worker_killing_time_threshold_ms": 120_000,
    # Nothing reads these reports on a single node, and they take CPU from the encoder.
    "enable_metrics_collection": False,
    "event_stats": False,
    "task_events_report_interval_ms": 0,
    "raylet_report_resources_period_milliseconds": 1000,
}


@contextmanager
def ray_session() -> Iterator[None]:
    """Ray, for the length of the block: the caller's own if it has one, `RAY_ADDRESS`, or embedded."""
    import ray

    with ExitStack() as stack:
        stack.enter_context(quiet_logs())
        if not ray.is_initialized():
            # Otherwise a Ray call from a thread that outlives the block would start an ordinary cluster.
            ray._private.auto_init_hook.enable_auto_connect = False
            address = os.environ.get("RAY_ADDRESS") or "local"
            if address == "local":
                scratch = stack.enter_context(scratch_folder(_KILLED))
                stack.enter_context(_private_token())
                start = partial(_embed, scratch)
            else:
                start = partial(_join, address)
            stack.callback(ray.shutdown)
            with silent_start(), _own_sigterm():
                start()
        yield


@contextmanager
def _own_sigterm() -> Iterator[None]:
    """`ray.init` replaces the caller's handler with an abrupt exit."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


def _embed(scratch: str) -> None:
    """Start only the processes that run tasks.

    The API server asks cloud metadata addresses where it runs, with or without a dashboard, and no
    setting stops it. The autoscaler and the log monitor have nothing to do here and cost CPU.
    If a Ray release renames one of them, `patch` fails and nothing starts.
    """
    import ray
    from ray._private import ray_constants
    from ray._private.node import Node

    from slidelake.cluster.resources import object_store_bytes, usable_cores

    cores = usable_cores()
    with (
        patch.dict(os.environ, {FOLDER_VARIABLE: f"{scratch}/staged"} | dict(os.environ) | _ENVIRONMENT),
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),  # it would copy the current folder
        patch.object(Node, "start_api_server", autospec=True, side_effect=_no_api_server),
        patch.object(Node, "start_monitor"),
        patch.object(Node, "start_log_monitor"),
    ):
        ray.init(
            address="local",
            num_cpus=cores,
            resources={"TPU": 0},  # looking for TPUs can ask Google's metadata address
            object_store_memory=object_store_bytes(cores),
            include_dashboard=False,
            configure_logging=False,
            log_to_driver=False,
            _temp_dir=scratch,
            _system_config=dict(_SYSTEM_CONFIG),
        )


def _no_api_server(node: object, **_: object) -> None:
    vars(node)["_webui_url"] = ""


def _join(address: str) -> None:
    import ray

    if "://" in address:
        raise RefusedError(
            "RAY_ADDRESS must be the head's HOST:PORT, or `auto`, as seen from a node of the cluster. "
            "Ray Data does not run through ray:// or http://."
        )
    try:
        # Ray would go on trying an address where nothing listens for many minutes.
        if target := ray._private.services.canonicalize_bootstrap_address(address):
            host, _, port = target.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), timeout=_CONNECT_SECONDS).close()
        ray.init(address=address, configure_logging=False, log_to_driver=False)
    except (OSError, ValueError, ray.exceptions.RayError) as error:
        raise RefusedError(
            f"Cannot join Ray at RAY_ADDRESS={address}: {error}. Unset it to run on this machine."
        ) from error


@contextmanager
def _private_token() -> Iterator[None]:
    """Other users of this machine can reach loopback too. A fresh token keeps them out, and writes no file."""
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    loader = AuthenticationTokenLoader.instance()
    with patch.dict(os.environ, RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32)):
        loader.reset_cache()
        try:
            yield
        finally:
            loader.reset_cache()

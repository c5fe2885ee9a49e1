"""`RAY_ADDRESS`: a cluster that someone else started."""

import socket

import pytest
import ray

from tests.bags import tile_counts
from tests.commands import extracting, run, title
from tests.files import small_slide

# Without it, Ray takes 127.0.0.1 to mean this machine's outward address.
ON_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": 0}


def test_a_command_joins_a_running_cluster_and_leaves_it_running(cluster, tmp_path, lake):
    address = ray.get_runtime_context().gcs_address
    done = run(*extracting(small_slide(tmp_path / "a.svs"), lake), RAY_ADDRESS=address, **ON_LOOPBACK)
    assert tile_counts(lake) == {"a": 4}
    assert done.seen == set(), list(map(title, done.seen))
    assert ray.get(ray.put(1)) == 1


@pytest.mark.parametrize("address", ["ray://127.0.0.1:10001", "http://127.0.0.1:8265"])
def test_an_address_that_ray_data_cannot_use_is_refused(tmp_path, lake, address):
    done = run(*extracting(small_slide(tmp_path / "a.svs"), lake), code=2, RAY_ADDRESS=address)
    assert "HOST:PORT" in done.value["error"]
    assert not lake.exists()


def test_an_address_where_nothing_listens_is_refused(tmp_path, lake):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        done = run(*extracting(small_slide(tmp_path / "a.svs"), lake), code=2, RAY_ADDRESS=address, **ON_LOOPBACK)
    assert f"Cannot join Ray at RAY_ADDRESS={address}" in done.value["error"]

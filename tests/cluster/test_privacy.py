"""Nothing leaves the machine: every system call of a whole run, in a network namespace with a dead-end route."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
import ray

from slidelake.cluster.session import ray_session
from slidelake.encoders.catalogue import CATALOGUE
from slidelake.encoders.weights import Encoder
from tests.bags import tile_counts
from tests.commands import extracting, run
from tests.data import need
from tests.files import small_slide
from tests.studies import planted, predictions

NAMESPACE = ("unshare", "--map-root-user", "--net")
# Both ends of the link are inside. The route only gives Ray an outward interface to be tempted by.
SET_UP = """ip link set lo up && ip link add out type veth peer name end && ip address add 192.0.2.2/24 dev out &&
ip link set out up && ip link set end up && ip route add default via 192.0.2.1 && exec "$@" """
LOOPBACK = {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def check_only_loopback(tmp_path, *words):
    need(shutil.which("strace") and shutil.which("ip"), "strace and iproute2")
    need(subprocess.run([*NAMESPACE, "true"]).returncode == 0, "network namespaces")
    trace, home = tmp_path / "trace", tmp_path / "home"
    home.mkdir()
    strace = ("strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=bind,connect,sendto,sendmsg", "-s", "0", "-o", trace)
    run(
        *words,
        before=(*NAMESPACE, "sh", "-c", SET_UP, "sh", *strace),
        HOME=home,
        XDG_CACHE_HOME=tmp_path / "cache",
        HF_HOME=os.environ.get("HF_HOME") or Path.home() / ".cache/huggingface",
        CI="",  # OpenVINO does not report from CI, which would hide a leak
    )
    calls = re.findall(r'(\w+)\(.*(?:inet_addr\(|AF_INET6, )"([^"]+)"', trace.read_text())
    assert {("bind", "127.0.0.1")} <= set(calls)
    assert {call for call in calls if call[1] not in LOOPBACK} == set()


@pytest.mark.service
def test_a_first_extraction_binds_and_contacts_only_loopback(tmp_path, lake):
    Encoder.resolve(CATALOGUE["dinov2-small"])
    check_only_loopback(tmp_path, *extracting(small_slide(tmp_path / "a.svs"), lake))
    assert tile_counts(lake) == {"a": 4}
    assert list((tmp_path / "home").iterdir()) == []


@pytest.mark.service
def test_so_does_a_team_of_training_workers_with_its_registry(tmp_path, lake):
    planted(lake, 20)
    words = ["--features", "s", "--cohort", "c", "--label", "kind", "--model", "abmil", "--name", "m", "--folds", 2]
    check_only_loopback(tmp_path, "train", *words, "--workers", 2, "--together", "--set", "epochs=1", "--lake", lake)
    assert len(predictions(lake)) == 25


def test_workers_see_the_users_home_and_the_caller_gets_its_environment_back():
    before = dict(os.environ)
    with ray_session():
        assert ray.get(ray.remote(lambda: os.environ["HOME"]).remote()) == before["HOME"]
    assert not ray.is_initialized()
    assert {name: value for name, value in os.environ.items() if before.get(name) != value} == {}

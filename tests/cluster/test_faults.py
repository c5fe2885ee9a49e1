"""Real faults in real runs. After each, a rerun gives an undisturbed run's rows and leaves no process behind."""

import os
import random
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

from slidelake import status
from slidelake.errors import RefusedError
from tests.bags import listed_counts, rows, tile_counts
from tests.commands import Running, extracting, run, title
from tests.data import need
from tests.files import small_slide

FULL = pytest.mark.full
SLIDES = {f"slide{n}": 64 for n in range(6)}


def slowly(archive, lake):
    """In float32 on two cores, so that on any machine there is time to strike between commits."""
    return extracting(archive, lake, "--exact", "--device", "cpu")


@pytest.fixture(scope="module", autouse=True)
def two_cores():
    cores = psutil.Process().cpu_affinity()
    psutil.Process().cpu_affinity(cores[:2])
    yield
    psutil.Process().cpu_affinity(cores)


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("archive")
    for seed, name in enumerate(SLIDES):
        small_slide(folder / f"{name}.svs", tiles=(8, 8), seed=seed)
    return folder


@pytest.fixture(scope="module")
def undisturbed(archive, tmp_path_factory):
    """Its rows, and how long it took."""
    lake = tmp_path_factory.mktemp("undisturbed")
    seconds = run(*slowly(archive, lake)).value["seconds"]["total"]
    return rows(lake, "tiles/s", "slide_id, y, x"), seconds


@pytest.fixture
def check(archive, lake, undisturbed):
    def check(*disturbed, rerun=True):
        if rerun:
            with suppress(RefusedError):
                already = status("s", lake=lake).done
                assert set(tile_counts(lake).items()) <= set(SLIDES.items())
                assert already == len(tile_counts(lake))
            run(*slowly(archive, lake))
        assert tile_counts(lake) == listed_counts(lake) == SLIDES
        ours, expected = rows(lake, "tiles/s", "slide_id, y, x"), undisturbed[0]
        assert [(r["slide_id"], r["x"], r["y"]) for r in ours] == [(r["slide_id"], r["x"], r["y"]) for r in expected]
        np.testing.assert_allclose(*([row["embedding"] for row in table] for table in (ours, expected)), atol=1e-4)
        assert [process for command in disturbed for process in command.survivors()] == []

    return check


def at_first_commit(archive, lake):
    command = Running(*slowly(archive, lake))
    command.wait_for((lake / "tiles/s/_delta_log/00000000000000000001.json").exists)
    return command


def test_a_killed_driver_keeps_the_slides_that_had_finished(archive, lake, check):
    command = at_first_commit(archive, lake)
    [scratch] = [process.cmdline()[-1] for process in command.family() if "janitor.py" in title(process)]
    command.process.kill()
    assert (command.survivors(), Path(scratch).exists()) == ([], False)
    assert 0 < len(tile_counts(lake)) < len(SLIDES)
    check(command.finish())


@FULL
def test_a_killed_driver_leaves_each_of_several_sets_whole(archive, lake):
    words, sets = (*slowly(archive, lake), "--encoder", "resnet50"), ("s_dinov2_small", "s_resnet50")
    command = Running(*words)
    command.wait_for((lake / "tiles/s_resnet50/_delta_log/00000000000000000001.json").exists)
    command.family()
    command.process.kill()
    assert command.survivors() == []
    kept = [tile_counts(lake, name) for name in sets]
    assert all(set(counts.items()) < set(SLIDES.items()) for counts in kept)
    assert [summary["skipped"] for summary in run(*words).value["sets"]] == list(map(len, kept))
    assert all(tile_counts(lake, name) == listed_counts(lake, name) == SLIDES for name in sets)


@FULL
@pytest.mark.parametrize("seed", range(6))
def test_a_driver_killed_at_any_moment(archive, lake, check, undisturbed, seed):
    moment = time.monotonic() + (seed + random.Random(seed).random()) / 8 * undisturbed[1]
    command = Running(*slowly(archive, lake))
    command.wait_for(lambda: time.monotonic() > moment)
    command.family()
    command.process.kill()
    check(command.finish())


@pytest.mark.parametrize("number", [signal.SIGINT, pytest.param(signal.SIGTERM, marks=FULL)])
def test_ctrl_c_or_a_schedulers_stop_ends_cleanly(archive, lake, check, number):
    command = at_first_commit(archive, lake)
    (os.killpg if number == signal.SIGINT else os.kill)(command.process.pid, number)
    assert command.finish().code == 130
    assert "Run the same command" in command.value["error"]
    assert "Traceback" not in command.stderr
    check(command)


def test_a_killed_encoder_is_replaced_within_the_run(archive, lake, check):
    command = at_first_commit(archive, lake)
    next(process for process in command.family() if "EncodeTiles" in title(process)).kill()
    assert command.finish().code == 0, command.stdout
    check(command, rerun=False)


@FULL
@pytest.mark.parametrize("seed", range(6))
def test_a_worker_killed_at_any_moment(archive, lake, check, undisturbed, seed):
    def busy():
        return [p for p in command.family() if title(p).startswith("ray::") and not any(w in title(p) for w in idle)]

    idle = ("IDLE", "Agent", "Actor")
    moment = time.monotonic() + (seed + random.Random(seed).random()) / 8 * undisturbed[1]
    command = Running(*slowly(archive, lake))
    with suppress(psutil.NoSuchProcess):
        random.Random(seed).choice(command.wait_for(lambda: time.monotonic() > moment and busy())).kill()
    assert command.finish().code == 0, command.stdout
    check(command, rerun=False)


@FULL
def test_a_run_whose_ray_dies_stops_with_a_message(archive, lake, check):
    command = at_first_commit(archive, lake)
    next(process for process in command.family() if "raylet/raylet" in title(process)).kill()
    assert (command.finish().code, command.survivors()) == (1, [])
    assert "Run the same command" in command.finish().stderr
    check(command)


def test_two_commands_on_one_set_at_once(archive, lake, check):
    commands = [Running(*slowly(archive, lake)) for _ in range(2)]
    assert [command.finish().code for command in commands] == [0, 0]
    check(*commands, rerun=False)


@FULL
def test_a_full_disk_stops_the_run_with_a_message(archive, lake, check):
    lake.mkdir()
    need(subprocess.run(["mount", "-t", "tmpfs", "-o", "size=400k", "tmpfs", lake]).returncode == 0, "root, to mount")
    try:
        command = run(*slowly(archive, lake), code=1)
        assert "No space left" in command.value["error"]
        subprocess.run(["mount", "-o", "remount,size=50m", lake], check=True)
        check(command)
    finally:
        subprocess.run(["umount", "--lazy", lake])


# Python runs this in every process. Opening the poisoned slide from the named function is a segmentation fault.
CRASH = """
import ctypes, os, sys, traceback

def crash(event, arguments):
    if event == "open" and str(arguments[0]).endswith("poisoned.svs"):
        if any(frame.name == os.environ["CRASH_IN"] for frame in traceback.extract_stack()):
            ctypes.string_at(0)

sys.addaudithook(crash)
"""


@pytest.mark.parametrize("stage", [pytest.param("plan_slide", marks=FULL), "read_parcel"])
def test_a_reader_that_crashes_its_process_fails_only_its_slide(tmp_path, lake, stage):
    for name in ("a", "poisoned", "z"):
        small_slide(tmp_path / f"slides/{name}.svs")
    (tmp_path / "sitecustomize.py").write_text(CRASH)
    command = run(*extracting(tmp_path / "slides", lake), code=1, PYTHONPATH=tmp_path, CRASH_IN=stage)
    assert "kept dying" in command.value["failures"]["poisoned"]
    assert listed_counts(lake) == {"a": 4, "poisoned": 0, "z": 4}
    assert command.survivors() == []

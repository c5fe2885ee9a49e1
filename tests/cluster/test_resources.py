import os
from math import floor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slidelake.cluster.parcels import Piece, pack, share
from slidelake.cluster.resources import Node, plan_resources, usable_cores
from slidelake.errors import RefusedError

NODES = st.lists(st.builds(Node, st.integers(0, 128), st.sampled_from([0, 0, 1, 2, 8])), min_size=1, max_size=5)


@settings(max_examples=500)
@given(NODES.filter(lambda nodes: any(n.cores for n in nodes)), st.sampled_from(["auto", "cpu"]), st.randoms())
def test_every_encoder_fits_and_leaves_room_for_a_reader_however_ray_places_them(nodes, device, random):
    plan = plan_resources(nodes, device)
    gpus = plan.encoder_resources["num_gpus"]
    free = [[node.cores, node.gpus] for node in nodes]
    for _ in range(plan.encoders):
        node = random.choice([node for node in free if node[0] >= plan.encoder_cpus and node[1] >= gpus])
        node[:] = node[0] - plan.encoder_cpus, node[1] - gpus
    assert min(plan.encoders, plan.readers, plan.planners) >= 1
    assert sum(floor(cores / plan.reader_cpus) for cores, _ in free) >= 1
    assert plan.device == "cpu" or plan.encoders == sum(node.gpus for node in nodes)


@given(st.integers(1, 256))
def test_one_machines_cores_are_nearly_all_used_and_never_oversubscribed(cores):
    plan = plan_resources([Node(cores)])
    assert 0.95 * cores <= plan.encoders * plan.encoder_threads <= cores


def test_an_impossible_plan_is_refused():
    with pytest.raises(RefusedError, match="no CPUs"):
        plan_resources([Node(0, 1)])
    with pytest.raises(RefusedError, match="no GPU"):
        plan_resources([Node(8)], "cuda")


@pytest.mark.parametrize(("quota", "mask", "expected"), [(3.0, 64, 3), (0.5, 64, 1), (None, 2, 2)])
def test_a_containers_quota_and_a_schedulers_mask_are_respected(monkeypatch, quota, mask, expected):
    monkeypatch.setattr("multiprocessing.cpu_count", lambda: 64)
    monkeypatch.setattr("ray._private.utils._get_docker_cpus", lambda: quota)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(mask), raising=False)
    assert usable_cores() == expected


@given(st.lists(st.integers(1, 40), min_size=1, max_size=8), st.integers(1, 30))
def test_parcels_fill_across_slides_and_hold_each_tile_once(counts, size):
    parcels = list(pack((Piece(n, None, None, np.arange(count)) for n, count in enumerate(counts)), size))
    tiles = [[(piece.source, tile) for piece in parcel for tile in piece.corners] for parcel in parcels]
    assert all(len(parcel) == size for parcel in tiles[:-1])
    assert [tile for parcel in tiles for tile in parcel] == [(n, t) for n, c in enumerate(counts) for t in range(c)]


def test_only_the_same_tiles_by_the_same_route_are_shared():
    asked = [("a", "full", 3, "x"), ("b", "full", 3, "x"), ("c", "full", 3, "x")]
    asked += [("a", "full", 3, "y"), ("b", "exact", 3, "y"), ("c", "full", 2, "y")]
    pieces = share(Piece(slide, route, None, np.arange(count), (name,)) for slide, route, count, name in asked)
    assert [p.source + "".join(p.sets) for p in pieces] == ["bx", "cx", "axy", "by", "cy"]

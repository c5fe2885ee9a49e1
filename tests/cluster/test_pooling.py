import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from slidelake.cluster import pooling, spreading
from slidelake.cluster.pooling import pool_bags, sample_tiles, try_pooling
from slidelake.errors import RefusedError, SlideError, StoppedError
from slidelake.lake.feature_set import FeatureSet
from slidelake.lake.lake import Lake
from slidelake.models.pooling.mean import Mean
from slidelake.models.pooling.panther import Panther
from tests.bags import add, bag_of
from tests.foreign import ingest, npy

SLIDES = {"a": 1, "b": 90, "c": 9000, "d": 909}
POOLERS = [Mean(), Panther(np.eye(4, dtype=np.float32))]


@pytest.fixture
def on_ray(cluster, monkeypatch):
    monkeypatch.setattr(spreading, "RAY_FROM_BYTES", 1)
    monkeypatch.setattr(pooling, "on_threads", None)
    monkeypatch.setattr(pooling, "_BATCH_BAGS", 1)


def test_a_sample_is_uniform_over_tiles_seeded_and_shuffled(lake):
    features = add(lake, SLIDES)
    tiles, owners = sample_tiles(features, list(SLIDES), 2000, seed=1)
    places = [{row.tobytes(): at for at, row in enumerate(bag_of(count).embeddings)} for count in SLIDES.values()]
    rows = np.array([places[owner][tile.tobytes()] for tile, owner in zip(tiles, owners, strict=True)])
    assert len({*zip(owners, rows, strict=True)}) == 2000
    assert np.bincount(owners) == pytest.approx([0.2, 18, 1800, 182], abs=40)
    assert rows[owners == 2][:500].mean() == pytest.approx(4500, abs=400)
    assert {1, 2, 3} <= {*owners[:500]}
    assert_array_equal(sample_tiles(features, list(SLIDES), 2000, seed=1)[0], tiles)
    assert not np.array_equal(sample_tiles(features, list(SLIDES), 2000, seed=2)[0], tiles)


def test_a_sample_has_only_the_slides_asked_for_and_no_more_than_they_have(lake):
    features = add(lake, SLIDES)
    assert np.bincount(sample_tiles(features, ["b", "a"], 1000, 0)[1]).tolist() == [90, 1]
    assert not len(sample_tiles(features, ["a"], 0, 0)[0])
    assert not len(sample_tiles(features, [], 10, 0)[0])
    with pytest.raises(RefusedError, match="no features for the slide 'z'"):
        sample_tiles(features, ["z"], 10, 0)


def check_groups(features):
    groups = [["b", "a"], ["c"], ["a"]]
    results = list(pool_bags(features, groups, POOLERS))
    assert sorted(index for index, _ in results) == [0, 1, 2]
    for index, vectors in results:
        bag = np.concatenate([bag_of(SLIDES[slide]).embeddings for slide in groups[index]])
        for vector, pooler in zip(vectors, POOLERS, strict=True):
            np.testing.assert_allclose(vector, pooler(bag), rtol=1e-6)


def test_a_group_is_one_bag_for_every_pooler(lake):
    check_groups(add(lake, SLIDES))


def test_ray_gives_the_same(lake, request):
    features = add(lake, SLIDES)
    here = sample_tiles(features, list(SLIDES), 500, 0)
    request.getfixturevalue("on_ray")
    check_groups(features)
    assert_array_equal(sample_tiles(features, list(SLIDES), 500, 0)[0], here[0])


def test_on_ray_an_error_of_the_work_itself_stops_the_run_and_is_named(lake, on_ray):
    with pytest.raises(StoppedError, match="ZeroDivisionError"):
        list(pool_bags(add(lake, SLIDES), [["a"]], [lambda *_: 1 / 0]))


@pytest.mark.full
def test_on_ray_a_bag_that_kills_its_worker_fails_and_the_run_ends(lake, on_ray):
    pooler = lambda bag, _: os._exit(1) if len(bag) == 909 else bag[0]  # noqa: E731
    results = dict(try_pooling(add(lake, SLIDES), [[slide] for slide in SLIDES], [pooler]))
    assert "kept dying" in str(results[3])
    assert len(results) == 4
    assert not isinstance(results[0], SlideError)


def test_slide_level_vectors_pool_by_their_mean(tmp_path, lake):
    ingest([npy(tmp_path / f"{name}.npy", np.full(4, n, np.float32)) for n, name in enumerate("ab", 1)], lake)
    results = dict(pool_bags(FeatureSet.open(Lake(lake), "s"), [["a", "b"], ["b"]], [Mean()]))
    assert [results[0][0].tolist(), results[1][0].tolist()] == [[1.5] * 4, [2] * 4]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "is missing"),
        (lambda path: path.write_bytes(path.read_bytes()[:500]), "is damaged"),
        (lambda path: path.write_bytes(b"\0" * 3000 + path.read_bytes()[3000:]), "is damaged"),
        (lambda path: path.write_bytes(path.read_bytes().replace(bag_of(90).embeddings[3].data, b"\xff" * 16)), "dam"),
    ],
)
def test_a_lost_file_is_named(lake, damage, message):
    features = add(lake, SLIDES)
    damage(lake / "tiles/s" / features.files_of()["b"].path)
    with pytest.raises(RefusedError, match=f"'b'.*{message}"):
        list(pool_bags(features, [["a"], ["b"]], POOLERS))
    results = dict(try_pooling(features, [["a"], ["b"], ["d"]], POOLERS))
    assert [isinstance(results[index], SlideError) for index in range(3)] == [False, True, False]

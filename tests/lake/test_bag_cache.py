import numpy as np
import pytest

from slidelake.lake import bag_cache
from slidelake.lake.bag_cache import LIMIT_VARIABLE, cached_bags
from tests.bags import add, bag_of


@pytest.fixture
def opened(lake, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    features = add(lake, {"a": 10, "b": 20, "c": 30})
    a, b, c = features.files_of().values()
    return lambda key="k": cached_bags(features.tiles.location, [[a, b], [c]], 4, key)


@pytest.mark.parametrize(("gigabytes", "reads"), [("1", 3), ("5e-7", 5), ("0", 9)])
def test_a_bag_is_decoded_once_if_it_fits_and_is_the_same_either_way(opened, tmp_path, monkeypatch, gigabytes, reads):
    monkeypatch.setenv(LIMIT_VARIABLE, gigabytes)
    read, calls = bag_cache.read_embeddings, []
    monkeypatch.setattr(bag_cache, "read_embeddings", lambda *given: calls.append(given) or read(*given))
    with opened() as first, opened() as second:
        for bags in (first, second, first):
            assert (bags[0].numpy() == np.concatenate([bag_of(10).embeddings, bag_of(20).embeddings])).all()
            assert (bags[1].numpy() == bag_of(30).embeddings).all()
        assert sum(path.stat().st_size for path in tmp_path.glob("slidelake/bags/*/[0-9]")) <= float(gigabytes) * 1e9
    assert len(calls) == reads


def test_the_last_user_clears_up_and_so_does_the_next_run_after_a_kill(opened, tmp_path):
    (stale := tmp_path / "slidelake/bags/killed").mkdir(parents=True)
    (stale / "in-use").touch()
    with opened() as bags:
        assert not stale.exists()
        with opened(), opened("other"):
            bags[0]
        assert len(list(tmp_path.glob("slidelake/bags/*/0"))) == 1
    assert not list(tmp_path.glob("slidelake/bags/*/*"))

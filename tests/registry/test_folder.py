"""A lake's own store: moved, copied, read-only, oddly named, and shared by two commands."""

import os
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from slidelake.errors import RefusedError
from slidelake.registry.registry import Registry
from tests.data import need
from tests.registered import TILES, client, contents, pooler, python, register, result

ODD = "a b?c#d%41 é'"


def plain_prediction(lake, uri, **options):
    import mlflow

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", Registry(str(lake)).store.tracking)
        return mlflow.pyfunc.load_model(uri, **options).predict(TILES)["embedding"][0]


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
@pytest.mark.parametrize(("old_name", "new_name"), [("old", ODD), (ODD, "new"), ("lake", "lake 2")])
def test_a_lake_works_in_its_new_place_alone(tmp_path, move, old_name, new_name):
    old, new = tmp_path / old_name, tmp_path / new_name
    register(old)
    register(old, "gone")
    move(old, new)
    before = contents(old)
    registry = Registry(str(new))
    registry.delete("gone")
    assert register(new, model=pooler(5)) == 2
    assert [registry.load(f"models:/m/{number}").model.dimension for number in (1, 2)] == [4, 5]
    assert (len(list(new.rglob("MLmodel"))), contents(old)) == (2, before)
    assert {path.name for path in tmp_path.iterdir()} <= {old_name, new_name}

    shutil.rmtree(old, ignore_errors=True)
    # MLflow unescapes a path twice when it loads in place.
    options = {"dst_path": str(tmp_path)} if "%" in new_name else {}
    assert plain_prediction(new, "models:/m/1", **options) == TILES.mean(axis=0).tolist()
    first = client(new).get_model_version("m", "1").run_id
    assert "report.html" in [file.path for file in client(new).list_artifacts(first)]


def test_listing_is_enough_for_plain_mlflow_to_follow(tmp_path, lake):
    register(lake)
    new = lake.rename(tmp_path / "new")
    assert len(Registry(str(new)).versions()) == 1
    assert plain_prediction(new, "models:/m/latest") == TILES.mean(axis=0).tolist()


def test_a_new_lake_in_a_moved_ones_place_is_its_own(tmp_path, lake):
    register(lake)
    before = contents(moved := lake.rename(tmp_path / "moved"))
    assert (register(lake), contents(moved)) == (1, before)


def test_the_variable_may_name_the_lakes_own_database(tmp_path, lake, monkeypatch):
    register(lake)
    new = lake.rename(tmp_path / "new")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{new}/mlflow/mlflow.db")
    assert (register(new), len(list(new.rglob("MLmodel"))), lake.exists()) == (2, 2, False)


def test_a_moved_lake_that_is_read_only_still_loads(tmp_path, lake):
    register(lake)
    new = lake.rename(tmp_path / "new")
    paths, before = [new, *new.rglob("*")], contents(new)
    for path in paths:
        path.chmod(0o555)
    # Root ignores permissions, until it gives that up.
    ordinary = [] if os.getuid() else [need(shutil.which("setpriv"), "setpriv"), "--bounding-set=-dac_override"]
    code = """
import json, sys
from slidelake import RefusedError
from slidelake.registry.registry import Registry
registry = Registry(sys.argv[1])
seen = [registry.load("m").model.dimension, len(registry.versions())]
for write in (registry.check_can_register, registry.delete, lambda name: registry.set_alias(name, "a")):
    try:
        write("m")
    except RefusedError as refusal:
        seen.append("readonly" in str(refusal).replace("-", ""))
print(json.dumps(seen))
"""
    try:
        assert result(python(code, new, program=[*ordinary, sys.executable])) == [4, 1, True, True, True]
        assert contents(new) == before
    finally:
        for path in paths:
            path.chmod(0o755)


def test_the_first_commands_ever_all_get_their_versions(tmp_path, lake):
    (gate := tmp_path / "gate").mkdir()
    code = """
import os, pathlib, sys, time
import mlflow.store.tracking.sqlalchemy_store
from tests.registered import register
lake, gate = map(pathlib.Path, sys.argv[1:])
(gate / str(os.getpid())).touch()
while len(list(gate.iterdir())) < 3:
    time.sleep(0.01)
print([register(lake) for _ in range(4)])
"""
    processes = [python(code, lake, gate, XDG_CACHE_HOME=str(tmp_path / "cache")) for _ in range(3)]
    assert sorted(version for process in processes for version in result(process)) == list(range(1, 13))
    assert len({version.run_id for version in Registry(str(lake)).versions("m")}) == 12


def test_a_database_of_another_mlflow_is_refused_with_the_fix(tmp_path, lake):
    register(lake)
    other = Path(shutil.copytree(lake, tmp_path / "other"))
    with closing(sqlite3.connect(other / "mlflow/mlflow.db")) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = 'older'")
    with pytest.raises(RefusedError, match=f"mlflow db upgrade sqlite:///{other}"):
        Registry(str(other)).load("m")

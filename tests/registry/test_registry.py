"""Registering, finding and deleting models, in the lake's own SQLite store."""

import json
import socket
from pathlib import Path

import numpy as np
import pytest

from slidelake.errors import RefusedError
from slidelake.registry.registry import Registry
from tests.registered import RECIPE, TILES, classifier, client, contents, pooler, register, start


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    """Three versions of `lung`, of dimensions 1, 2 and 3. The second is the champion."""
    lake = tmp_path_factory.mktemp("lake")
    assert [register(lake, "lung", pooler(dimension)) for dimension in (1, 2, 3)] == [1, 2, 3]
    registry = Registry(str(lake))
    registry.set_alias("lung", "champion", 2)
    return registry


@pytest.mark.parametrize(
    ("reference", "version"),
    [
        ("lung", 3),
        ("lung@champion", 2),
        ("models:/lung/1", 1),
        ("models:/lung@champion", 2),
        ("models:/lung/latest", 3),
    ],
)
def test_a_reference_finds_its_version(registry, reference, version):
    found = registry.load(reference)
    assert (found.uri, found.model.dimension, found.model.recipe) == (f"models:/lung/{version}", version, RECIPE)


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("lungs", "Did you mean 'lung'"),
        ("LUNG", "Did you mean 'lung'"),
        ("kidney", "There are: lung"),
        ("..", "There are: lung"),
        ("lung@champ", "Did you mean 'champion'"),
        ("lung@2", "give models:/lung/2"),
        ("lung@staging", "slidelake models lung --alias staging"),
        ("models:/lung/4", "It has: 1, 2, 3"),
        ("models:/lung/0", "It has: 1, 2, 3"),
        ("models:/lung/Production", "NAME@ALIAS"),
        ("runs:/1/model", "NAME@ALIAS"),
        ("", "NAME@ALIAS"),
    ],
)
def test_a_wrong_reference_is_refused_with_a_suggestion(registry, reference, message):
    with pytest.raises(RefusedError, match=message):
        registry.load(reference)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("mean", "means the method"),
        ("PANTHER", "means the method"),
        ("Lung", "only in case from the model 'lung'"),
        *((name, "Use up to 100") for name in ("", "a/b", "a b", "a@b", "a.b", "_a", "é", "a\n", "a" * 101)),
    ],
)
def test_a_name_that_cannot_be_registered_is_refused(registry, name, message):
    with pytest.raises(RefusedError, match=message):
        registry.check_can_register(name)


def test_a_namesake_that_appears_during_the_run_is_refused(lake):
    with start(lake, "A_b") as run:
        assert (register(lake, "a_b"), register(lake, "a-b")) == (1, 1)
        with pytest.raises(RefusedError, match="only in case from the model 'a_b'"):
            run.register(pooler(), headline="")


def test_reading_and_checking_create_nothing(lake):
    registry = Registry(str(lake))
    registry.check_can_register("m")
    assert registry.versions() == []
    for read in (registry.load, registry.versions, registry.delete, lambda name: registry.set_alias(name, "a")):
        with pytest.raises(RefusedError, match="There is no model 'm'"):
            read("m")
    assert not lake.exists()


@pytest.mark.parametrize(
    ("lake_location", "variables", "message"),
    [
        ("s3://bucket/lake", {}, "Set MLFLOW_TRACKING_URI"),
        (None, {"MLFLOW_REGISTRY_URI": "sqlite:///other.db"}, "Set both"),
        (None, {"MLFLOW_TRACKING_URI": "./mlruns"}, "not a server or a database"),
        (None, {"MLFLOW_TRACKING_URI": "sqlite:///:memory:"}, "not a server or a database"),
        (None, {"MLFLOW_TRACKING_URI": "file:///mlruns"}, "not a server or a database"),
    ],
)
def test_a_store_that_cannot_work_is_refused(lake, monkeypatch, lake_location, variables, message):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(RefusedError, match=message):
        Registry(lake_location or str(lake)).check_can_register("m")


def test_a_server_that_is_down_is_refused_without_its_password(lake, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:hunter2@{address}")
        with pytest.raises(RefusedError, match=f"Cannot use MLflow at http://{address}: .*refused") as refusal:
            Registry(str(lake)).check_can_register("m")
    assert "hunter2" not in str(refusal.value)
    assert not lake.exists()


def test_a_database_that_cannot_be_opened_is_refused(tmp_path, lake, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}")
    with pytest.raises(RefusedError, match="unable to open database file"):
        Registry(str(lake)).check_can_register("m")


def test_another_database_keeps_the_files_beside_it(tmp_path, lake, monkeypatch):
    (here := tmp_path / "here").mkdir()
    monkeypatch.chdir(here)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/team/mlflow.db")
    assert (Registry(str(lake)).versions(), (tmp_path / "team").exists()) == ([], False)
    register(lake)
    assert Registry(str(lake)).load("m").version == 1
    assert len(list(tmp_path.glob("team/mlruns/**/MLmodel"))) == 1
    assert (lake.exists(), contents(here)) == (False, {})


def test_loading_never_runs_the_stored_code(lake):
    register(lake, model=(model := classifier()))
    for path in lake.rglob("*.py"):
        path.write_text("raise SystemExit")
    covariates = {"age": "55", "T stage": "I"}
    assert Registry(str(lake)).load("m").model.answer(TILES, covariates) == model.answer(TILES, covariates)


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("arrays.safetensors", "is damaged"), ("model.json", "is damaged"), ("mlflow.db", "restore it from a copy")],
)
def test_a_damaged_file_is_refused(lake, pattern, message):
    register(lake)
    next(lake.rglob(pattern)).write_bytes(b"damaged" * 100)
    with pytest.raises(RefusedError, match=message):
        Registry(str(lake)).load("m")


def test_another_tools_model_is_listed_and_left_alone(lake):
    register(lake)
    client(lake).create_registered_model("theirs")
    client(lake).create_model_version("theirs", str(lake / "elsewhere"))
    registry = Registry(str(lake))
    assert [(version.name, version.kind) for version in registry.versions()] == [("m", "linear"), ("theirs", None)]
    for use in (registry.load, registry.delete):
        with pytest.raises(RefusedError, match=r"not made by slidelake|slidelake did not make"):
            use("theirs")


def test_deleting_takes_every_version_and_every_runs_files(lake):
    register(lake, "kept")
    kept = {path for path in lake.rglob("*") if path.is_file()}
    register(lake)
    register(lake)
    with pytest.raises(ZeroDivisionError), start(lake) as run:
        run.log_file("report.html", b"patients")
        raise ZeroDivisionError
    registry = Registry(str(lake))
    registry.set_alias("m", "champion")
    registry.delete("m")
    assert {path for path in lake.rglob("*") if path.is_file()} == kept
    assert [version.name for version in registry.versions()] == ["kept"]
    assert [run.info.run_name for run in client(lake).search_runs(["1"])] == ["kept"]
    with pytest.raises(RefusedError, match="There is no model 'm'"):
        registry.delete("m")
    assert (register(lake), registry.versions("m")[0].aliases) == (1, [])


def test_an_experiment_deleted_in_the_ui_comes_back(lake):
    register(lake)
    client(lake).delete_experiment(client(lake).get_experiment_by_name("slidelake").experiment_id)
    assert register(lake) == 2


def test_a_run_records_its_lineage(lake):
    with start(lake, label=["type"], splits=Path("/a/b"), set={"k": 5}, where=None, shots=()) as run:
        run.log_file("figures/roc.svg", b"<svg/>")
        run.register(pooler(), headline="auc 0.931")
    logged, version = client(lake).get_run(run.id), client(lake).get_model_version("m", "1")
    assert (logged.info.status, version.run_id) == ("FINISHED", run.id)
    assert logged.data.params == {
        "label": '["type"]',
        "splits": "/a/b",
        "set.k": "5",
        "recipe.encoder": "uni",
        "recipe.mpp": "0.5",
        "recipe.tile": "256",
        "recipe.tissue.least": "0.25",
    }
    facts = {"delta.tiles.s": "3", "delta.cohorts.c": "0", "recipe.encoder": "uni", "slidelake.kind": "linear"}
    assert facts.items() <= logged.data.tags.items()
    assert (facts | {"slidelake.headline": "auc 0.931"}).items() <= version.tags.items()
    sources = {given.dataset.name: json.loads(given.dataset.source) for given in logged.inputs.dataset_inputs}
    assert sources["tiles.s"] == {"path": f"{lake}/tiles/s", "delta_table_version": 3}
    assert [file.path for file in client(lake).list_artifacts(run.id, "figures")] == ["figures/roc.svg"]


def test_no_option_fails_a_run_or_shows_a_password(lake, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRUNCATE_LONG_VALUES", "false")
    many = {f"k{number}": number for number in range(250)}
    with start(
        lake, where="x" * 20_000, set=many, file="\udcff.csv", url="https://me:hunter2@host/a?sig=hunter2"
    ) as run:
        run.register(pooler(), headline="h" * 200_000)
    params = client(lake).get_run(run.id).data.params
    assert (params["where"][-4:], params["set.k249"], params["url"]) == ("x...", "249", "https://host/a?")
    assert json.loads(next(lake.rglob("lineage.json")).read_text())["options"]["where"] == "x" * 20_000
    assert not any(b"hunter2" in data for data in contents(lake).values() if data)


def test_any_key_holds_its_own_metric(lake):
    keys = [
        "auc",
        "auc/ER+",
        "auc/ER*",
        "auc/ER_",
        "a//b",
        "/a",
        "a/",
        "../a",
        "..a",
        ".",
        "",
        "é (%)",
        "a\n",
        "\udcff",
    ]
    keys += ["k" * 300 + end for end in "ab"] + [f"many/{number}" for number in range(1100)]
    with start(lake) as run:
        run.log_metrics({key: np.float32(number) for number, key in enumerate(keys)} | {"none": np.nan}, step=7)
    metrics = client(lake).get_run(run.id).data.metrics
    assert sorted(metrics.values()) == list(range(len(keys)))
    assert [(point.value, point.step) for point in client(lake).get_metric_history(run.id, "auc")] == [(0, 7)]


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_a_run_that_raises_ends_failed(lake, error):
    with pytest.raises(error), start(lake) as run:
        raise error
    assert client(lake).get_run(run.id).info.status == "FAILED"
    assert Registry(str(lake)).versions() == []

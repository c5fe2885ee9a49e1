"""The `models` verb."""

import pytest

import slidelake
from slidelake.lake.lake import Lake
from tests.commands import imported_by, run
from tests.registered import register


@pytest.fixture
def models(lake):
    for headline in ("auc 0.7", "auc 0.8", "auc 0.9"):
        register(lake, "lung", headline=headline)
    register(lake, "kidney", headline="c-index 0.7\x1b[2J")
    return lambda *name, **options: slidelake.list_models(*name, lake=lake, **options)


def rows(listing):
    return [(model.name, model.version, model.aliases) for model in listing.models]


def test_each_models_latest_and_aliased_versions_are_listed(models, lake):
    assert models("lung", alias="champion").aliased == "models:/lung/3"
    assert rows(models("lung", alias="champion", version=1)) == [
        ("lung", 3, []),
        ("lung", 2, []),
        ("lung", 1, ["champion"]),
    ]
    assert rows(models()) == [("kidney", 1, []), ("lung", 3, []), ("lung", 1, ["champion"])]
    lines = str(models()).splitlines()
    assert lines[4].split()[:6] == ["lung", "1", "linear", "auc", "0.7", "champion"]
    assert "\x1b" not in lines[2]
    assert lines[-1].startswith("MLFLOW_DISABLE_TELEMETRY=true ")
    assert f"--host 127.0.0.1 --workers 1 --backend-store-uri sqlite:///{lake}/mlflow/mlflow.db" in lines[-1]


def test_the_command_prints_only_its_answer(models, lake):
    done = run("models", "lung", "--alias", "best", "--version", "2", "--lake", lake)
    assert (done.value["models"][1]["aliases"], done.stderr) == (["best"], "")


def test_a_mistake_is_refused_and_sets_nothing(models):
    for name, options, message in [
        ("lungs", {}, "Did you mean 'lung'"),
        ("lungs", {"alias": "a"}, "Did you mean 'lung'"),
        ("lung", {"alias": "a", "version": 9}, "It has: 1, 2, 3"),
        ("lung", {"alias": "Latest"}, "MLflow reserves"),
        ("lung", {"alias": "v2"}, "MLflow reserves"),
        ("lung", {"alias": "a b"}, "Use up to 255"),
        ("lung", {"alias": ""}, "Use up to 255"),
        ("lung", {"version": 1}, "give the model and the alias"),
        (None, {"alias": "a"}, "give the model and the alias"),
    ]:
        with pytest.raises(slidelake.RefusedError, match=message):
            models(name, **options)
    assert not any(model.aliases for model in models("lung").models)


def test_a_lake_without_models_needs_no_mlflow(lake):
    with pytest.raises(slidelake.RefusedError, match="There is no lake"):
        slidelake.list_models(lake=lake)
    Lake(lake).create()
    assert "no models yet" in str(slidelake.list_models(lake=lake))
    assert "mlflow" not in imported_by("models", "--lake", lake)
    assert [path.name for path in lake.iterdir()] == ["slidelake.json"]

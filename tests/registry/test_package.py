"""A registered version under plain MLflow."""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import slidelake
from slidelake.models.heads.mlp import Mlp
from slidelake.registry.registry import Registry
from tests.registered import TILES, classifier, environment_without_slidelake, python, register, result


def required(lake):
    return dict(line.split("==") for line in next(lake.rglob("requirements.txt")).read_text().split())


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    import mlflow

    register(lake := tmp_path_factory.mktemp("lake"), model=classifier())
    return mlflow.pyfunc.load_model(str(next(lake.rglob("MLmodel")).parent))


def test_it_answers_with_no_slidelake_no_pickle_and_only_its_requirements(tmp_path, lake):
    register(lake, model=(model := classifier()))
    Registry(str(lake)).set_alias("m", "champion")
    assert list(required(lake)) == ["mlflow", "numpy", "pandas", "safetensors"]
    assert {path.suffix for path in next(lake.rglob("MLmodel")).parent.rglob("*")} == {
        *("", ".py", ".json", ".safetensors", ".txt", ".yaml")
    }
    code = f"""
import importlib.util, json, sys
import mlflow, numpy
assert not importlib.util.find_spec("slidelake")
model = mlflow.pyfunc.load_model("models:/m@champion")
answer = model.predict(numpy.array({TILES.tolist()}, "float32"), params={{"age": "55", "T stage": "II"}})
assert not {{"torch", "sklearn", "sksurv", "faiss"}} & set(sys.modules)
print(json.dumps(answer.to_dict("list")))
"""
    process = python(
        code,
        program=[environment_without_slidelake(tmp_path / "plain") / "python"],
        cwd=tmp_path,
        PYTHONPATH=None,
        MLFLOW_TRACKING_URI=Registry(str(lake)).store.tracking,
        MLFLOW_ALLOW_PICKLE_DESERIALIZATION="false",
    )
    assert result(process) == model.answer(TILES, {"age": "55", "T stage": "II"})


def test_torch_is_required_only_by_a_part_that_needs_it(lake):
    model = classifier()
    register(lake, model=replace(model, predictor=replace(model.predictor, heads=[Mlp({})])))
    assert list(required(lake)) == ["mlflow", "numpy", "pandas", "safetensors", "torch"]
    assert "+" not in required(lake)["torch"]


@pytest.mark.parametrize(
    ("params", "meant"),
    [
        ({"age": "55", "T stage": "II"}, {"age": "55", "T stage": "II"}),
        ({"age": "", "T stage": ""}, {"age": None, "T stage": None}),
        ({"covariates": {"age": 61.5, "T stage": None}}, {"age": "61.5", "T stage": None}),
        ({"covariates": {"age": 0}, "T stage": "I"}, {"age": "0", "T stage": "I"}),
    ],
)
def test_covariates_are_params(served, params, meant):
    assert served.predict(TILES, params=params).to_dict("list") == classifier().answer(TILES, meant)


@pytest.mark.parametrize(
    ("tiles", "params", "message"),
    [
        (TILES, None, "also needs: age, T stage"),
        (TILES, {"age": "55"}, "also needs: T stage"),
        (TILES, {"age": "old", "T stage": "I"}, "age must be a number"),
        (TILES * np.nan, {"age": "55", "T stage": "I"}, "4 finite values"),
        (TILES[:, :3], {"age": "55", "T stage": "I"}, "does not match expected shape"),
    ],
)
def test_a_refusal_is_a_bad_request(served, tiles, params, message):
    from mlflow.exceptions import MlflowException

    with pytest.raises(MlflowException, match=message) as refusal:
        served.predict(tiles, params=params)
    assert refusal.value.get_http_status_code() == 400


def test_models_of_two_slidelakes_and_the_installed_one_share_a_process(tmp_path, lake, monkeypatch):
    import mlflow

    other = shutil.copytree(Path(slidelake.__file__).parent, tmp_path / "other/slidelake")
    mean = other / "models/pooling/mean.py"
    mean.write_text(mean.read_text().replace("bag.mean(axis=0, dtype=np.float64)", "bag.max(axis=0)"))
    code = "import sys; sys.path.insert(0, sys.argv[2]); from tests.registered import *; print(register(sys.argv[1]))"
    assert (result(python(code, lake, other.parent)), register(lake)) == (1, 2)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", Registry(str(lake)).store.tracking)
    models = [mlflow.pyfunc.load_model(f"models:/m/{number}") for number in (1, 2)]
    means, maxima = TILES.mean(axis=0).tolist(), TILES.max(axis=0).tolist()
    assert [model.predict(TILES)["embedding"][0] for model in models] == [maxima, means]
    assert sys.modules["slidelake"] is slidelake
    assert Registry(str(lake)).load("models:/m/1").model.answer(TILES, {}) == {"embedding": [means]}

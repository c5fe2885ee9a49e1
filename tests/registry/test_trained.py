"""What `train` registers answers the same under plain MLflow, with no slidelake."""

import json

import pytest

import slidelake
from slidelake.registry.registry import Registry
from tests.bags import add
from tests.registered import TILES, environment_without_slidelake, python, result

LABEL, SURVIVAL = {"label": "type"}, {"time": "months", "event": "dead"}
STUDIES = {
    "linear": ("panther", LABEL),
    "knn": ("h2t", LABEL),
    "simpleshot": ("protocount", LABEL),
    "cox": ("ot", SURVIVAL),
    "mlp": ("mean", SURVIVAL),  # from here on they bring in torch
    "abmil": (None, SURVIVAL),
    "scl-wc": (None, LABEL),
}
GIVEN = {"age": "61", "stage": "II"}


def test_every_head_and_pooler_answers_with_covariates(tmp_path, lake):
    add(lake, {f"s{n}": 20 + n for n in range(30)})
    rows = [
        f"s{n},p{n},{'ab'[n % 2]},{5 + 7 * n % 40},{int(n % 5 > 0)},{40 + n},{'I' * (1 + n % 3)}" for n in range(30)
    ]
    (sheet := tmp_path / "c.csv").write_text("\n".join(["slide_id,case_id,type,months,dead,age,stage", *rows]))
    slidelake.cohort(sheet, name="c", lake=lake)
    common = {"features": "s", "cohort": "c", "covariates": list(GIVEN), "folds": 2, "lake": lake}
    for kind, (pool, target) in STUDIES.items():
        slidelake.train(model=kind, name=kind, pool=pool, set=() if pool else "epochs=1", **target, **common)
    code = """
import json, sys
import mlflow, numpy
tiles, given, names = json.loads(sys.argv[1])
answers = {}
for name in names:
    model = mlflow.pyfunc.load_model(f"models:/{name}/1")
    answers[name] = model.predict(numpy.array(tiles, "float32"), given).to_dict("records")[0]
    assert {"torch", "sklearn", "sksurv", "faiss"} & set(sys.modules) == ({"torch"} if name in names[4:] else set())
print(json.dumps(answers))
"""
    registry = Registry(str(lake))
    answers = result(
        python(
            code,
            json.dumps([TILES.tolist(), GIVEN, list(STUDIES)]),
            program=[environment_without_slidelake(tmp_path / "plain") / "python"],
            cwd=tmp_path,
            PYTHONPATH=None,
            MLFLOW_TRACKING_URI=registry.store.tracking,
        )
    )
    for kind in STUDIES:
        expected = {name: value for name, [value] in registry.load(kind).model.answer(TILES, GIVEN).items()}
        assert answers[kind] == pytest.approx(expected)

import shutil

import numpy as np
import pytest

import slidelake
from slidelake.errors import RefusedError
from slidelake.lake.feature_set import FeatureSet
from slidelake.lake.lake import Lake
from slidelake.registry.registry import Registry
from tests.bags import RECIPE, written
from tests.foreign import npy
from tests.studies import SURVIVAL, add_bags, add_cohort, planted, predictions, train


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    made = planted(lake := tmp_path_factory.mktemp("study") / "lake")
    train(lake, where="arm = 'a'", pool="panther", set="prototypes=2")
    train(lake, name="risk", model="cox", **SURVIVAL, covariates=["age", "sex"])
    return lake, *made


@pytest.fixture
def lake(study, tmp_path):
    return shutil.copytree(study[0], tmp_path / "lake")


def predict(lake, model="m", **options):
    return slidelake.predict(model, lake=lake, **{"features": "s", "name": "p", **options})


def test_an_alias_predicts_every_slide_as_the_model_itself_answers(lake, study):
    slidelake.list_models("m", alias="champion", lake=lake)
    train(lake, label="coin")
    summary, model = predict(lake, "m@champion"), Registry(str(lake)).load("models:/m/1").model
    assert (summary.version, summary.slides, summary.seen, summary.exit_code) == (1, 100, 75, 0)
    for row in predictions(lake, "p"):
        answer = model.answer(study[1][row["slide_id"]].astype(np.float32), {})
        assert (row["fold"], row["label"], [row["prediction"]]) == (None, None, answer["prediction"])
        assert [dict(row["probabilities"])["tumour"]] == pytest.approx(answer["probability_tumour"], abs=1e-5)


def test_a_patients_slides_are_one_bag_for_survival(lake, study):
    predict(lake, "risk", cohort="c")
    found, first = predictions(lake, "p"), study[2][0]
    bag = np.concatenate([study[1]["s000a"], study[1]["s000b"]]).astype(np.float32)
    answer = Registry(str(lake)).load("risk").model.answer(bag, {"age": str(first["age"]), "sex": first["sex"]})
    assert (len(found), found[0]["time"], found[0]["event"]) == (80, first["months"], first["died"])
    assert [found[0]["risk"], found[0]["survival"]] == pytest.approx(answer["risk"] + answer["survival"], abs=1e-5)


def test_ingested_slide_vectors_train_and_predict(lake, study, tmp_path):
    (folder := tmp_path / "vectors").mkdir()
    for slide, bag in study[1].items():
        npy(folder / f"{slide}.npy", bag.mean(0).astype(np.float32))
    slidelake.ingest(folder, name="v", lake=lake)
    assert train(lake, embeddings="v", name="n").metrics["auc"] == train(lake, name="mean_of_tiles").metrics["auc"]
    assert predict(lake, "n", features="v").slides == 100
    with pytest.raises(RefusedError, match="other features"):
        predict(lake, "n")


def test_a_damaged_slide_fails_alone(lake):
    features = FeatureSet.open(Lake(lake), "s")
    (lake / "tiles/s" / features.files_of()["s001a"].path).write_bytes(b"lost")
    summary = predict(lake)
    assert (summary.exit_code, list(summary.failures), len(predictions(lake, "p"))) == (1, ["s001a"], 99)


def test_wrong_features_and_wrong_covariates_are_refused(lake, study):
    coarse = FeatureSet.open_or_create(Lake(lake), "coarse", RECIPE | {"mpp": 1.0})
    coarse.commit([written(coarse, "a")])
    add_bags(lake, {"a": np.ones((3, 5))}, "short")
    add_cohort(lake, [row | {"sex": "female"} for row in study[2]], "respelt")
    slidelake.pretrain("panther", features="s", name="proto", set="prototypes=2", lake=lake)
    for model, options, message in (
        ("m", {"features": "coarse"}, "mpp: the model has 0.5, the set 1.0"),
        ("m", {"features": "short"}, "takes 8 values a tile, and 'short' has 5"),
        ("m", {"name": "risk"}, "out-of-fold predictions of 'risk'"),
        ("risk", {}, "also needs age, sex"),
        ("risk", {"cohort": "respelt"}, "the model knows f, m"),
        ("proto", {}, "only pools"),
    ):
        with pytest.raises(RefusedError, match=message):
            predict(lake, model, **options)
    assert not (lake / "predictions/p").exists()


def test_a_model_and_its_predictions_can_be_removed(lake):
    for name in ("models.m", "predictions.m"):
        slidelake.remove(name, all=True, lake=lake)
    assert [path.name for kind in ("reports", "predictions") for path in (lake / kind).iterdir()] == ["risk", "risk"]
    with pytest.raises(RefusedError, match="no model 'm'"):
        predict(lake)

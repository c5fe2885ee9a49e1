import shutil
from pathlib import Path

import numpy as np
import pytest
from mlflow import MlflowClient
from sklearn.metrics import roc_auc_score
from sksurv.metrics import concordance_index_censored

import slidelake
from slidelake.errors import RefusedError
from slidelake.models.pooling import fitting
from slidelake.registry.registry import Registry
from tests.commands import run
from tests.studies import SURVIVAL, add_bags, add_cohort, by_fold, planted, predictions, train


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return (lake := tmp_path_factory.mktemp("study") / "lake"), *planted(lake)


@pytest.fixture
def lake(study, tmp_path):
    return shutil.copytree(study[0], tmp_path / "lake")


def headline(summary, name="cross_validation", inputs=None):
    [found] = [e for e in summary.evaluations if e.name == name and inputs in (None, e.inputs)]
    return found.headline.value


def test_the_command_scores_each_slide_once_by_patient_and_logs_what_it_read(lake, study):
    words = ("--features", "s", "--cohort", "c", "--label", "Coin", "--model", "linear", "--name", "m")
    result = run("train", *words, "--lake", lake).value
    folds = by_fold(lake)
    assert sorted(row["slide_id"] for fold in folds for row in fold) == sorted(study[1])
    assert sum(len({row["case_id"] for row in fold}) for fold in folds) == 80
    positive = [[dict(row["probabilities"])["1"] for row in fold] for fold in folds]
    aucs = [roc_auc_score([row["label"] for row in fold], own) for fold, own in zip(folds, positive, strict=True)]
    auc = result["metrics"]["auc"]
    assert (auc["value"], auc["folds"]) == (pytest.approx(np.mean(aucs)), pytest.approx(aucs))
    assert auc["low"] < 0.5 < auc["high"]
    for fold, own in zip(folds, positive, strict=True):
        assert [row["prediction"] for row in fold] == [str(int(p >= fold[0]["threshold"])) for p in own]
        others = [int(row["label"]) for other in folds if other is not fold for row in other]
        assert fold[0]["threshold"] == pytest.approx(np.mean(others), abs=0.005)

    client = MlflowClient(Registry(str(lake)).store.tracking)
    logged = client.get_run(result["run_id"])
    assert (logged.info.status, logged.data.metrics["auc"]) == ("FINISHED", pytest.approx(auc["value"]))
    assert (logged.data.params["model"], logged.data.params["pool"]) == ("linear", "mean")
    assert {given.dataset.name for given in logged.inputs.dataset_inputs} == {"tiles.s", "cohorts.c"}
    assert "report.html" in [file.path for file in client.list_artifacts(result["run_id"])]


@pytest.mark.parametrize(
    ("model", "pool"), [("linear", "panther"), ("knn", "mean"), ("simpleshot", "h2t"), ("mlp", "panther")]
)
def test_each_head_finds_a_planted_signal(lake, model, pool):
    settings = {} if pool == "mean" else {"prototypes": 2}
    summary = train(lake, model=model, pool=pool, label="grade" if model == "knn" else "kind", set=settings)
    assert headline(summary) > 0.7
    assert ("Prototype shares" in Path(summary.report).read_text()) == (pool == "panther")


def test_a_rerun_is_the_same_and_a_new_version_and_another_seed_is_not(lake):
    first, found = train(lake), predictions(lake)
    second = train(lake)
    assert (second.version, second.metrics) == (2, first.metrics)
    assert [row | {"model_version": 2} for row in found] == predictions(lake)
    train(lake, seed=1)
    assert [row["fold"] for row in found] != [row["fold"] for row in predictions(lake)]


def test_nothing_of_a_tested_patient_reaches_its_model(lake, study, monkeypatch):
    """Whatever happens to one tested patient's features, their fold's other predictions stay exactly as they were."""
    samples, fit = [], fitting.fit_pooler
    monkeypatch.setattr(
        fitting, "fit_pooler", lambda kind, tiles, *rest: samples.append(tiles) or fit(kind, tiles, *rest)
    )
    options = {"pool": "panther", "set": {"prototypes": 3}, "covariates": "age", "site_col": "arm"}
    train(lake, **options)
    before = by_fold(lake)[0]
    changed = before[0]["slide_id"]
    add_bags(lake, {changed: study[1][changed] * 50 + 1000})
    samples.clear()
    train(lake, **options)
    assert [tiles.max() > 500 for tiles in samples[:5]] == [False, True, True, True, True]
    for old, new in zip(before[1:], by_fold(lake)[0][1:], strict=True):
        assert dict(new["probabilities"]) == pytest.approx(dict(old["probabilities"]), abs=1e-6)


def test_a_score_that_comes_from_the_site_is_shown_up(lake, study):
    random = np.random.default_rng(1)
    looks = {f"h{number}": random.normal(size=8) * 3 for number in range(10)}
    add_bags(lake, {row["slide_id"]: random.normal(size=(9, 8)) + looks[row["hospital"]] for row in study[2]})
    summary = train(lake, label="by_hospital", model="knn", set="k=3")
    assert headline(summary) > 0.99 and headline(summary, "site_preserving") < 0.8
    assert "On sites that it has not seen" in str(summary)
    grouped = train(lake, label="by_hospital", model="knn", set="k=3", group_by="hospital")
    assert (headline(grouped), headline(grouped, "by_patient")) == (
        headline(summary, "site_preserving"),
        headline(summary),
    )
    hospitals = {row["case_id"]: row["hospital"] for row in study[2]}
    assert sum(len({hospitals[row["case_id"]] for row in fold}) for fold in by_fold(lake)) == 10


@pytest.mark.parametrize("model", ["cox", "mlp"])
def test_survival_is_by_patient_and_compares_image_clinical_and_both(lake, model):
    summary = train(lake, model=model, **SURVIVAL, covariates=["age", "se*"], horizon=6)
    both, image, clinical = (headline(summary, inputs=inputs) for inputs in ("both", "image", "clinical"))
    assert both > max(image, clinical) >= min(image, clinical) > 0.6
    assert summary.evaluations[1].gain_of_both.value == pytest.approx(both - image)
    folds = [[[row[key] for row in fold] for key in ("event", "time", "risk")] for fold in by_fold(lake)]
    assert both == pytest.approx(np.mean([concordance_index_censored(*fold)[0] for fold in folds]))
    assert (len(predictions(lake)), {row["horizon"] for row in predictions(lake)}) == (80, {6})
    assert all(text in Path(summary.report).read_text() for text in ("Log-rank p", "Hazard ratio", "Calibration"))


def test_censored_is_the_opposite_of_event_however_it_is_spelt(lake, study):
    add_cohort(lake, [row | {"vital": ("0:LIVING", "1:DECEASED")[row["died"]]} for row in study[2]])
    spellings = ({"event": "died"}, {"censored": "alive"}, {"event": "vital"})
    assert len({headline(train(lake, model="cox", time="months", folds=2, **each)) for each in spellings}) == 1


def test_several_labels_with_gaps_and_ordered_classes(lake, study):
    add_cohort(lake, [row | {"grade": "" if at % 7 == 0 else row["grade"]} for at, row in enumerate(study[2])])
    summary = train(lake, label=["kind", "grade", "coin"])
    each = {name: own["auc"].value for name, own in summary.evaluations[0].by_label.items()}
    assert each["kind"] > 0.95 and each["grade"] > 0.9 and each["coin"] < 0.7
    assert headline(summary) == pytest.approx(np.mean(list(each.values())))
    assert len(predictions(lake)) == 300
    ordered, shuffled = (train(lake, label="grade", classes=order) for order in ("Low,mid,high", "mid,low,high"))
    assert (ordered.classes, ordered.cohorts[0].slides) == ({"grade": ["low", "mid", "high"]}, 85)
    assert ordered.metrics["quadratic_kappa"] != shuffled.metrics["quadratic_kappa"]


def test_few_shots_improve_with_more(lake):
    summary = train(lake, shots="1,10,500")
    assert [(point.shots, point.draws) for point in summary.few_shot] == [(1, 50), (10, 50)]
    assert summary.few_shot[0].auc < summary.few_shot[1].auc < headline(summary)
    assert "too few training patients for 500 shots" in str(summary)


def test_an_external_cohort_is_scored_by_the_registered_model_without_its_patients(lake):
    summary = train(lake, where="case_id < 'p064'", test_cohort="c", test_where="arm = 'b'")
    assert (summary.leaked_patients, summary.evaluations[0].patients, summary.evaluations[-1].patients) == (4, 60, 20)
    slidelake.predict("m", features="s", cohort="c", where="arm = 'b'", name="p", lake=lake)
    for tested, predicted in zip(predictions(lake, "m_test"), predictions(lake, "p"), strict=True):
        assert dict(tested.pop("probabilities")) == pytest.approx(dict(predicted.pop("probabilities")), abs=1e-6)
        assert tested == predicted and not tested["seen"]


def test_patients_that_a_pooler_saw_are_not_scored(lake, study):
    pretrain = {"features": "s", "name": "proto", "set": "prototypes=2", "lake": lake}
    slidelake.pretrain("panther", cohort="c", where="slide_id < 's040' AND slide_id LIKE '%a'", **pretrain)
    direct, found = train(lake, pool="proto"), predictions(lake)
    assert (direct.unscored_patients, min(row["case_id"] for row in found)) == (40, "p040")
    slidelake.embed(features="s", pool="proto", name="e", lake=lake)
    assert train(lake, embeddings="e").metrics == direct.metrics
    assert slidelake.predict("m", features="s", name="p", lake=lake).slides == 100
    train(lake, pool="proto", keep_leaks=True)
    assert [row["seen"] for row in predictions(lake)] == [True] * 50 + [False] * 50

    # Under the same name and version, other prototypes. They know these patients by their slides alone.
    slidelake.remove("models.proto", all=True, lake=lake)
    add_cohort(lake, [{"slide_id": slide, "x": 1} for slide in study[1] if slide.endswith("a")], "first")
    slidelake.pretrain("panther", cohort="first", **pretrain)
    with pytest.raises(RefusedError, match="fitted on every patient"):
        train(lake, pool="proto", label="coin", where="slide_id LIKE '%b'")
    with pytest.raises(RefusedError, match="has since been deleted"):
        train(lake, embeddings="e")


def test_a_slide_in_both_cohorts_is_a_leak_whatever_its_patient_is_called(lake, study):
    add_cohort(lake, [row | {"case_id": row["slide_id"]} for row in study[2] if row["arm"] == "b"], "renamed")
    summary = train(lake, label="coin", model="knn", set="k=1", test_cohort="renamed")
    assert summary.leaked_patients == 20 and headline(summary, "test") < 0.8
    assert "The test cohort has only" in str(summary)


def test_gaps_in_covariates_and_total_confounding_are_told(lake, study):
    gapped = [
        row | {"site": row["kind"], "smokes": ("", "no", "yes")[at % 3], "mutated": "yes" * row["coin"]}
        for at, row in enumerate(study[2])
    ]
    add_cohort(lake, gapped)
    told = str(train(lake, covariates="smokes", shots=1))
    assert "34 of smokes" in told and "The score may come from recognising sites" in told
    with pytest.raises(RefusedError, match="mutated is blank or else 'yes'"):
        train(lake, covariates="mutated")


def test_few_patients_and_few_events_are_said_plainly(lake, study):
    assert "has only 6 patients with kind 'benign'. That is too few" in str(train(lake, where="case_id < 'p012'"))
    add_cohort(lake, [row | {"died": int(row["case_id"] in ("p005", "p006", "p007"))} for row in study[2]])
    summary = train(lake, model="cox", **SURVIVAL)
    assert "events. That is too few" in str(summary) and "of the 5 folds by patient have an event" in str(summary)


def test_hostile_text_stays_text_in_the_report(lake, study):
    hostile = {"benign": "<script>alert(1)</script>", "tumour": "_$\\frac{$ 腫瘍"}
    add_cohort(lake, [row | {"<img>": hostile[row["kind"]]} for row in study[2]])
    page = Path(train(lake, label="<img>", where="'<b>' <> ''").report).read_text()
    assert not any(text in page for text in ("<script", "<img>", "<b>'", "://"))
    assert page.count('<img src="data:image/svg') == 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "knid"}, "no column 'knid'. Did you mean 'kind'"),
        ({"label": "age", "where": "age > 0"}, "has only 1 patient"),
        ({"where": "kind = 'tumour'"}, "only the class 'tumour'"),
        ({"where": "nothing = 1"}, "not a condition"),
        ({"where": "case_id < 'p008'"}, "8 patients are too few for 5 folds"),
        ({"group_by": "kind"}, "None of the 2 folds by kind has two classes"),
        ({"classes": "benign,tumor"}, "'tumour', which --classes lacks. Did you mean 'tumor'"),
        ({"covariates": "kind"}, "kind cannot be a covariate"),
        ({"model": "cox"}, "does not predict a label"),
        (SURVIVAL, "does not predict survival"),
        ({"model": "cox", "time": "months", "event": "by_hospital", "censored": "alive"}, "one of --event"),
        ({"model": "cox", "time": "months", "event": "age"}, "must hold 1 and 0"),
        ({"model": "cox", "time": "sex", "event": "died"}, "must hold numbers"),
        ({"set": "k=5"}, "no setting 'k'"),
        ({"set": "penalty=-1"}, "penalty goes from"),
        ({"pool": "pantehr"}, "one of: mean, panther"),
        ({"name": "mean"}, "cannot name a model"),
        ({"shots": "0"}, "whole numbers"),
        ({"adversary": "sex"}, "for bag models"),
        ({"cohort": "d"}, "no cohort 'd'"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(lake, options, message):
    with pytest.raises(RefusedError, match=message):
        train(lake, **options)
    assert {path.name for path in lake.iterdir()} == {"slidelake.json", "tiles", "slides", "cohorts"}


def test_unknown_patients_and_patients_with_two_outcomes_are_refused(lake, study):
    add_cohort(lake, [{"slide_id": row["slide_id"], "kind": row["kind"]} for row in study[2]])
    with pytest.raises(RefusedError, match=r"no patient for 100 of its slides.*--case-col slide_id"):
        train(lake)
    add_cohort(lake, [row | {"months": at} for at, row in enumerate(study[2])])
    with pytest.raises(RefusedError, match="'p000' disagree on months"):
        train(lake, model="cox", **SURVIVAL)

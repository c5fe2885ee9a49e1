import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

import slidelake
from slidelake.cluster import training
from slidelake.cluster.resources import Node
from slidelake.errors import RefusedError
from slidelake.models.mil.loop import Loop
from slidelake.registry.registry import Registry
from tests.commands import Running, run, title
from tests.studies import SURVIVAL, add_bags, add_cohort, planted, predictions, train

QUICK = {"model": "abmil", "folds": 2, "set": {"epochs": 8, "hidden": 32, "attention": 8, "learning_rate": 0.01}}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    return (lake := tmp_path_factory.mktemp("study") / "lake"), *planted(lake)


@pytest.fixture
def lake(study, tmp_path):
    return shutil.copytree(study[0], tmp_path / "lake")


def positive(lake, name="m"):
    return [dict(row["probabilities"])["tumour"] for row in predictions(lake, name)]


def test_a_bag_model_is_scored_registered_and_predicts_what_it_was_tested_with(lake):
    summary = train(lake, **QUICK, where="arm = 'a'", test_cohort="c", test_where="arm = 'b'", shots=5)
    assert min(evaluation.headline.value for evaluation in summary.evaluations) > 0.9
    assert (summary.few_shot[0].draws, "--site-folds" in str(summary)) == (10, True)
    assert "Training" in Path(summary.report).read_text()
    slidelake.predict("m", features="s", cohort="c", where="arm = 'b'", name="p", lake=lake)
    assert positive(lake, "p") == pytest.approx(positive(lake, "m_test"), abs=1e-5)
    assert not list((lake / "_checkpoints").rglob("*.*"))
    assert train(lake, **QUICK | {"set": "epochs=1"}, init="m", name="n").unscored_patients == 60


@pytest.mark.parametrize("loss", ["cox", "hazards"])
def test_survival_with_covariates_takes_a_patients_slides_as_one_bag(lake, study, loss):
    settings = QUICK["set"] | {"survival_loss": loss, "epochs": 15}
    summary = train(lake, **QUICK | {"set": settings}, **SURVIVAL, covariates="age", balance_by="sex")
    both, image, clinical = (evaluation.headline.value for evaluation in summary.evaluations)
    assert both > image > 0.6 and clinical > 0.6
    slidelake.predict("m", features="s", cohort="c", name="p", lake=lake)
    bag = np.concatenate([study[1]["s000a"], study[1]["s000b"]]).astype(np.float32)
    answer = Registry(str(lake)).load("m").model.answer(bag, {"age": str(study[2][0]["age"])})
    assert [predictions(lake, "p")[0]["risk"]] == pytest.approx(answer["risk"], abs=1e-5)


def test_several_labels_share_a_network(lake):
    summary = train(lake, **QUICK | {"model": "clam-mb"}, label=["kind", "grade"], adversary="hospital")
    assert all(own["auc"].value > 0.75 for own in summary.evaluations[0].by_label.values())


def test_a_covariate_that_tells_all_is_not_lost_beside_the_image(lake, study):
    add_cohort(lake, [row | {"marker": row["coin"] + at / 1000} for at, row in enumerate(study[2])])
    summary = train(lake, model="abmil", folds=2, label="coin", covariates="marker", set={"epochs": 3})
    assert summary.metrics["auc"].value > 0.97


def test_an_initial_models_last_layer_is_kept_only_for_the_same_question(lake):
    train(lake, **QUICK, where="arm = 'a'", name="first")
    still = QUICK | {"where": "arm = 'b'", "init": "first", "set": {"epochs": 1, "learning_rate": 1e-9}}
    first = Registry(str(lake)).load("first").model.pooler.state
    for classes, kept in (("benign,tumour", True), ("tumour,benign", False)):
        train(lake, **still, classes=classes)
        state = Registry(str(lake)).load("m").model.pooler.state
        same = {
            name: np.allclose(state[name], first[name], atol=1e-5) for name in ("tiles.0.weight", "classifier.weight")
        }
        assert same == {"tiles.0.weight": True, "classifier.weight": kept}


def test_too_few_events_are_not_held_out(lake, study):
    add_cohort(lake, [row | {"died": int(row["case_id"] < "p006")} for row in study[2]])
    assert "held out for stopping, so all 8 epochs ran" in str(train(lake, **QUICK, **SURVIVAL))


def test_a_cap_on_tiles_is_recorded(lake):
    add_bags(lake, {"s001a": np.ones((200, 8))})
    summary = train(lake, model="hipt", folds=2, set={"epochs": 1, "hidden": 24, "most_tiles": 100})
    assert "1 of the bags has over 100 tiles" in str(summary)


def test_an_interrupted_run_goes_on_where_it_was_and_ends_the_same(lake, monkeypatch):
    train(lake, **QUICK, name="whole")
    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    epochs, run_epoch = [], Loop.run_epoch

    def counted(loop):
        if len(epochs) == 11:
            epochs.append("interrupted")
            raise KeyboardInterrupt
        epochs.append(loop.epochs)
        run_epoch(loop)

    monkeypatch.setattr(Loop, "run_epoch", counted)
    with pytest.raises(KeyboardInterrupt):
        train(lake, **QUICK)
    train(lake, **QUICK)
    assert epochs == [*range(8), 0, 1, 2, "interrupted", *range(3, 8), *range(8)]
    assert positive(lake) == positive(lake, "whole")

    epochs[:] = [0] * 10
    with pytest.raises(KeyboardInterrupt):
        train(lake, **QUICK, name="abandoned")
    assert list(lake.glob("_checkpoints/abandoned/*/0.state"))
    slidelake.remove("models.abandoned", all=True, lake=lake)
    assert not (lake / "_checkpoints/abandoned").exists()


def test_two_workers_give_what_one_does_side_by_side_and_together(lake, cluster):
    # Each worker draws its own dropout masks. A team sums in another order, and a high rate magnifies the rounding.
    options = QUICK | SURVIVAL | {"set": QUICK["set"] | {"dropout": 0, "epochs": 3, "learning_rate": 0.001}}
    found = []
    for team in ({}, {"workers": 2}, {"workers": 2, "together": True}):
        train(lake, **options, **team)
        found.append([row["risk"] for row in predictions(lake)])
    assert np.ptp(found[0]) > 0.1
    assert found[1] == pytest.approx(found[0], abs=1e-4)
    assert found[2] == pytest.approx(found[0], abs=1e-3)


@pytest.mark.full
def test_a_killed_worker_and_then_a_killed_driver_change_nothing(lake):
    words = ["train", "--lake", lake, "--features", "s", "--cohort", "c", "--label", "kind", "--model", "abmil"]
    words += ["--folds", 2, "--workers", 2, "--together", "--set", "epochs=150", "--set", "held_out=0", "--name"]
    run(*words, "whole")

    def epochs():
        return {path.read_text() for path in lake.glob("_checkpoints/m/*/*.epochs")}

    running = Running(*words, "m")
    before = running.wait_for(epochs)
    [worker, _] = [process for process in running.family() if "RayTrainWorker" in title(process)]
    worker.kill()
    running.wait_for(lambda: epochs() - before or list(lake.glob("_checkpoints/m/*/*.done")))
    os.kill(running.process.pid, signal.SIGKILL)
    assert running.finish().survivors() == []
    run(*words, "m")
    assert positive(lake) == positive(lake, "whole")


@pytest.mark.full
def test_ctrl_c_and_a_damaged_file_are_told_as_such_on_ray(lake):
    words = ["train", "--lake", lake, "--features", "s", "--cohort", "c", "--label", "kind", "--model", "abmil"]
    words += ["--workers", 2, "--set", "epochs=1000", "--set", "held_out=0", "--name", "m"]
    running = Running(*words)
    running.wait_for(lambda: list(lake.glob("_checkpoints/m/*/*.epochs")))
    running.process.send_signal(signal.SIGINT)
    assert (running.finish().code, running.survivors()) == (130, [])
    assert "Run the same command" in running.stderr
    next(lake.glob("tiles/s/*.parquet")).write_bytes(b"lost")
    assert "are lost" in run(*words, "--seed", 1, code=1, XDG_CACHE_HOME=lake.parent).stderr


@pytest.mark.parametrize(
    ("nodes", "wishes", "planned"),
    [
        ([Node(2)], {}, (2, {"CPU": 1})),
        ([Node(64)], {}, (6, {"CPU": 10})),
        ([Node(8), Node(8)], {"together": True}, (2, {"CPU": 8})),
        ([Node(4), Node(16, 4)], {}, (4, {"GPU": 1, "CPU": 4})),
    ],
)
def test_workers_share_the_cluster(nodes, wishes, planned):
    assert training.plan_workers(nodes, training.Job(6, None, None, 0, **wishes)) == planned


def test_mistakes_are_refused(lake):
    train(lake)
    slidelake.embed(features="s", pool="mean", name="e", lake=lake)
    for options, message in (
        ({"embeddings": "e"}, "needs tiles"),
        ({"pool": "mean"}, "pools the tiles itself"),
        ({"init": "m"}, "takes a model of the kind abmil"),
        ({"adversary": "sex", "where": "sex = 'F'"}, "2 to 1,000 groups"),
        ({"set": "epoch=3"}, "Did you mean 'epochs'"),
    ):
        with pytest.raises(RefusedError, match=message):
            train(lake, **QUICK | options)

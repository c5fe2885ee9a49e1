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
from tests.studies import SURVIVAL, add_bags, planted, predictions, train

QUICK = {"model": "abmil", "folds": 2, "set": {"epochs": 8, "hidden": 32, "attention": 8}}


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


def test_two_workers_give_what_one_does_side_by_side_and_together(lake, cluster):
    options = QUICK | SURVIVAL | {"set": QUICK["set"] | {"dropout": 0, "epochs": 3}}  # each worker draws its own masks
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

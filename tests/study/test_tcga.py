"""Published figures, and general defaults, on real features."""

import numpy as np
import pytest

import slidelake
from tests.data import real
from tests.studies import add_cohort

KIRC = {"cohort": "kidney", "where": "oncotree_code = 'CCRCC'", "time": "survival_months", "censored": "censorship"}
LUNG = {"cohort": "lung", "label": "oncotree_code"}


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    lake = tmp_path_factory.mktemp("tcga") / "lake"
    slidelake.ingest(real("tcga/bags"), name="hipt", lake=lake)
    for name in ("lung", "kidney"):
        slidelake.cohort(real(f"tcga/labels/tcga_{name}_subset.csv.zip"), name=name, lake=lake)
    return lake


def scores(lake, **options):
    summary = slidelake.train(features="hipt", name="m", lake=lake, **options)
    return [evaluation.headline.value for evaluation in summary.evaluations]


@pytest.mark.parametrize(
    ("cohort", "keep_leaks", "auc"), [("lung", True, 0.889), ("kidney", True, 0.974), ("lung", False, 0.855)]
)
def test_the_published_neighbours_reproduce(lake, cohort, keep_leaks, auc):
    options = {"model": "knn", "set": ["k=5", "normalize=false"], "splits": real(f"tcga/splits/{cohort}")}
    found = scores(lake, cohort=cohort, label="oncotree_code", keep_leaks=keep_leaks, **options)
    assert round(found[0], 3) == auc


def test_lung_subtypes_are_told_apart_less_on_unseen_sites_and_not_when_shuffled(lake):
    by_patient, by_site = scores(lake, **LUNG, model="linear")
    assert by_patient > 0.92 and by_site < 0.85
    table = slidelake.sql("SELECT slide_id, oncotree_code FROM cohorts.lung", lake=lake).to_pylist()
    labels = np.random.default_rng(0).permutation([row["oncotree_code"] for row in table])
    add_cohort(lake, [row | {"oncotree_code": label} for row, label in zip(table, labels, strict=True)], "shuffled")
    assert scores(lake, **LUNG | {"cohort": "shuffled"}, model="linear")[0] == pytest.approx(0.5, abs=0.05)


def test_panthers_own_fold_is_read(lake):
    assert scores(lake, **KIRC, model="cox", splits=real("tcga/splits/kirc-survival_k=0"))[0] > 0.55


@pytest.mark.full
@pytest.mark.parametrize(
    ("options", "least"),
    [
        (LUNG | {"model": "linear", "pool": "panther"}, 0.89),
        (KIRC | {"model": "cox", "pool": "panther"}, 0.66),
        (LUNG | {"model": "abmil"}, 0.93),
        (KIRC | {"model": "abmil"}, 0.642),
    ],
)
def test_the_defaults_work_on_real_bags(lake, options, least):
    assert scores(lake, **options)[0] > least

"""Every statistic against an independent one. A weight of n must equal n copies of the case."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn import metrics
from sksurv import metrics as survival_metrics
from sksurv.compare import compare_survival
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.util import Surv

from slidelake.evaluation import hazards
from slidelake.evaluation.bootstrap import Score, resample
from slidelake.evaluation.classification import Classified
from slidelake.evaluation.survival import Censoring, Ranked
from slidelake.evaluation.truth import Labels, Times

seeds = st.integers(0, 10**6)


def classified(codes, probabilities):
    truth = Labels("y", list("abcde"[: probabilities.shape[1]]), codes)
    return Classified(np.arange(len(codes)), truth, probabilities, probabilities.argmax(1), None)


def followed(random, count=60):
    """With many tied times and risks."""
    risks = random.integers(-3, 4, count) / 2
    return Times("t", np.ceil(5 * random.exponential(np.exp(-risks / 2))), random.random(count) < 0.6), risks


@given(seeds, st.integers(2, 5))
def test_scores_of_classes_are_scikit_learns(seed, classes):
    random = np.random.default_rng(seed)
    codes, votes = random.permutation(np.arange(40) % classes), random.integers(1, 4, (40, classes))
    probabilities, weights = votes / votes.sum(1, keepdims=True), random.integers(0, 4, (40, 1))
    copies = np.repeat(np.arange(40), weights[:, 0])
    assume(len(set(codes[copies])) == classes)
    true, stated = codes[copies], probabilities[copies]
    ours = classified(codes, probabilities).metrics(weights.astype(np.float32))
    one = stated[:, 1] if classes == 2 else stated
    assert {name: value[0] for name, value in ours.items()} == pytest.approx(
        {
            "auc": metrics.roc_auc_score(true, one, multi_class="ovr"),
            "balanced_accuracy": metrics.balanced_accuracy_score(true, stated.argmax(1)),
            "quadratic_kappa": metrics.cohen_kappa_score(true, stated.argmax(1), weights="quadratic"),
            "brier": metrics.brier_score_loss(true, one),
        }
    )


@given(seeds)
def test_scores_of_risks_are_scikit_survivals(seed):
    random = np.random.default_rng(seed)
    (truth, risks), weights = followed(random), random.integers(0, 4, (60, 1))
    copies, censoring, chances = np.repeat(np.arange(60), weights[:, 0]), Censoring.of(truth), random.random(60)
    everyone = Surv.from_arrays(truth.events, truth.times)
    assume(censoring.chances[-1] > 0)  # which scikit-survival requires
    ours = Ranked(np.arange(60), truth, risks, chances, 3.0, censoring).metrics(weights.astype(np.float32))
    events, times = truth.events[copies], truth.times[copies]
    assert {name: value[0] for name, value in ours.items()} == pytest.approx(
        {
            "c_index": survival_metrics.concordance_index_censored(events, times, risks[copies])[0],
            "uno_c_index": survival_metrics.concordance_index_ipcw(
                everyone, everyone[copies], risks[copies], censoring.limit
            )[0],
            "brier": survival_metrics.brier_score(everyone, everyone[copies], chances[copies], 3.0)[1][0],
        }
    )


@given(seeds)
def test_hazard_ratios_baselines_and_the_log_rank_test_are_scikit_survivals(seed):
    truth, risks = followed(np.random.default_rng(seed))
    outcomes = Surv.from_arrays(truth.events, truth.times)
    model = CoxPHSurvivalAnalysis(ties="breslow").fit(risks[:, None], outcomes)
    ratio, beta = hazards.hazard_ratio(truth, risks), model.coef_[0]
    assert np.log(ratio.value) == pytest.approx(beta, abs=1e-4)
    around = [-hazards.PartialLikelihood(truth)(risks[:, None] * (beta + step))[0] for step in (-1e-3, 0, 1e-3)]
    assert np.log(ratio.high / ratio.value) == pytest.approx(1.96 / np.sqrt(-np.diff(around, 2)[0] * 1e6), rel=1e-3)
    assert hazards.cumulative_hazard(truth, risks * beta, 3) == pytest.approx(model.cum_baseline_hazard_(3))
    assert hazards.log_rank(truth, risks > 0) == pytest.approx(compare_survival(outcomes, risks > 0)[1])


def test_what_cannot_be_estimated_is_undefined():
    truth = Times("t", np.arange(1.0, 7), np.array([True, True, True, False, False, False]))
    assert hazards.hazard_ratio(truth, truth.events.astype(float)) is None
    assert hazards.log_rank(truth, np.ones(6, bool)) is None
    one_class = resample([classified(np.zeros(5, int), np.full((5, 2), 0.5))], np.arange(5), 0)
    assert str(Score.of(one_class["auc"])) == "undefined"


def test_intervals_cover_the_truth_and_copies_of_a_slide_do_not_narrow_them():
    random, codes, covered = np.random.default_rng(0), np.arange(100) % 2, 0
    for _ in range(100):
        positive = 1 / (1 + np.exp(-random.normal(codes)))
        probabilities = np.stack([1 - positive, positive], 1)
        once = Score.of(resample([classified(codes, probabilities)], np.arange(100), 0)["auc"])
        covered += once.low < 0.7602 < once.high  # the normal distribution at 1 / sqrt(2)
    assert 88 <= covered <= 99
    copies = np.repeat(np.arange(100), 5)
    repeated = Score.of(resample([classified(codes[copies], probabilities[copies])], copies, 0)["auc"])
    assert (repeated.low, repeated.high) == pytest.approx((once.low, once.high))

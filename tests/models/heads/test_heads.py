from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier, NearestCentroid
from sklearn.preprocessing import normalize
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.util import Surv

from slidelake.errors import RefusedError
from slidelake.evaluation.hazards import PartialLikelihood
from slidelake.evaluation.splits import inner_checks
from slidelake.evaluation.truth import Labels, Times
from slidelake.models.heads import cox, knn, linear, mlp, ridge, simpleshot
from slidelake.models.heads.head import Training
from slidelake.models.inputs import Inputs, Scaler
from slidelake.models.losses import cox_loss, hazard_loss
from slidelake.models.pooling.panther import Panther

seeds = st.integers(0, 10**6)
widths = st.sampled_from([5, 150])  # fewer inputs than cases, and more


def data(seed, width, classes=2, cases=60, signal=1.0):
    random = np.random.default_rng(seed)
    codes = np.arange(2 * cases) % classes
    values = random.normal(size=(2 * cases, width)) + signal * random.normal(size=(classes, width))[codes]
    values = (values / np.sqrt(width)).astype(np.float32)
    return values[:cases], values[cases:], Labels("y", list("abcd"[:classes]), codes[:cases])


def training(inputs, truth, tuned=False):
    everyone = np.ones(len(inputs), bool)
    checks = inner_checks(np.arange(len(inputs)), truth.strata, 0) if tuned else []
    return Training(ridge.Rotation(inputs, 0), everyone, truth, everyone, checks, 0)


def survival(seed, inputs):
    random = np.random.default_rng(seed)
    times = np.ceil(5 * random.exponential(np.exp(-inputs[:, 0] / inputs[:, 0].std())))
    return Times("t", times, random.random(len(inputs)) < 0.7)


@settings(max_examples=20)
@given(seeds, widths, st.integers(2, 4), st.sampled_from([0.01, 1, 100]))
def test_linear_is_scikit_learns_logistic_regression(seed, width, classes, penalty):
    inputs, others, truth = data(seed, width, classes)
    head = linear.fit(training(inputs, truth), linear.Settings(penalty))
    # With two classes it has one vector of weights, where ours has two of half its length.
    theirs = LogisticRegression(C=(1 + (classes == 2)) / penalty, tol=1e-9, max_iter=10_000)
    assert_allclose(head(others), theirs.fit(inputs.astype(float), truth.codes).predict_proba(others), atol=0.01)


@settings(max_examples=10)
@given(seeds, widths, st.sampled_from([0.3, 30]))
def test_cox_is_scikit_survivals_ridge_model(seed, width, penalty):
    inputs, others, _ = data(seed, width)
    truth = survival(seed, inputs)
    head = cox.fit(training(inputs, truth), cox.Settings(penalty))
    theirs = CoxPHSurvivalAnalysis(alpha=penalty, ties="breslow")
    theirs.fit(inputs, Surv.from_arrays(truth.events, truth.times))
    assert_allclose(head(others)[:, 0], theirs.predict(others), atol=0.01)


def test_tuning_shrinks_noise_and_spares_signal():
    chosen = []
    for signal in (0, 1):
        inputs, _, truth = data(0, 150, cases=200, signal=signal)
        chosen.append(linear.fit(training(inputs, truth, tuned=True), linear.Settings()).penalty)
    assert chosen[0] >= 1 > 0.01 >= chosen[1]
    inputs = data(0, 5, cases=200)[0]
    real, noise = (
        cox.fit(training(x, survival(0, inputs), tuned=True), cox.Settings()) for x in (inputs, inputs[::-1])
    )
    assert noise.penalty > 10 * real.penalty


def test_tuning_looks_past_directions_that_only_have_variance():
    for seed in range(12):
        inputs, others, truth = data(seed, 192, cases=80, signal=0.3)
        random = np.random.default_rng(seed)
        stains = (random.normal(size=(160, 2)) @ random.normal(size=(2, 192)) * 0.15).astype(np.float32)
        scaler = Scaler.fit(inputs + stains[:80], each_feature=True)
        head = linear.fit(training(scaler(inputs + stains[:80]), truth, tuned=True), linear.Settings())
        assert roc_auc_score(truth.codes, head(scaler(others + stains[80:]))[:, 1]) > 0.95


def test_the_mixtures_mean_is_the_mean_of_the_tiles():
    bags = [np.random.default_rng(size).normal(size=(size, 4)).astype(np.float32) for size in range(5, 25)]
    vectors = np.stack(list(map(Panther(bags[0][:3]), bags)))
    inputs = Inputs.fit(vectors, {}, each_feature=True, dimension=4)
    assert_allclose(inputs(vectors, {})[:, -4:], inputs.mixture(np.stack([bag.mean(0) for bag in bags])), atol=2e-3)
    assert inputs(vectors, {}).var(0).sum() == pytest.approx(1, rel=1e-4)


def test_many_cases_and_many_inputs_keep_their_leading_components(monkeypatch):
    monkeypatch.setattr(ridge, "_EXACT_UP_TO", 50)
    monkeypatch.setattr(ridge, "_KEPT_BEYOND", 20)
    inputs, others, truth = data(0, 150)
    assert training(inputs, truth).components.values.shape == (60, 20)
    assert (linear.fit(training(inputs, truth), linear.Settings())(others).argmax(1) == truth.codes).all()


@pytest.mark.parametrize("head", [linear, knn, simpleshot, mlp])
def test_cases_that_only_check_are_not_fitted_on(head):
    inputs, others, truth = data(0, 5, signal=0.5)
    fitted, fixed = np.arange(60) < 40, {linear: {"penalty": 1}, mlp: {"epochs": 1}}.get(head, {})
    answers = [
        head.fit(replace(training(inputs, own), fitted=fitted, checks=[~fitted]), head.Settings(**fixed))(others)
        for own in (truth, replace(truth, codes=np.where(fitted, truth.codes, 1 - truth.codes)))
    ]
    assert_allclose(*answers)


@given(seeds, st.booleans(), st.integers(1, 9))
def test_knn_and_simpleshot_are_scikit_learns_neighbours_and_centroids(seed, normalized, k):
    inputs, others, truth = data(seed, 5, 3, signal=0.5)
    prepare = normalize if normalized else np.asarray
    theirs = KNeighborsClassifier(k).fit(prepare(inputs), truth.codes).predict_proba(prepare(others))
    assert_allclose(knn.fit(training(inputs, truth), knn.Settings(k, normalized))(others), theirs)
    nearest = NearestCentroid().fit(normalize(inputs), truth.codes).predict(normalize(others))
    assert (simpleshot.fit(training(inputs, truth), simpleshot.Settings())(others).argmax(1) == nearest).all()


def test_the_mlp_learns_what_no_line_can_and_repeats_itself():
    inputs, others, truth = data(0, 2, cases=600, signal=0)
    truth = replace(truth, codes=(inputs.prod(1) > 0).astype(int))
    first, second = (mlp.fit(training(inputs, truth, tuned=True), mlp.Settings())(others) for _ in range(2))
    assert roc_auc_score(others.prod(1) > 0, first[:, 1]) > 0.95
    assert (first == second).all()


def test_each_prototypes_layer_sees_that_prototypes_token():
    inputs, _, truth = data(0, 3 * 9 + 2)
    head = mlp.fit(replace(training(inputs, truth), mixture=(3, 4)), mlp.Settings(epochs=1, hidden=5))
    weights, tokens = head.weights, Panther(np.zeros((3, 4))).tokens(inputs[:, :-2])
    hidden = np.hstack([*(tokens[:, c] @ weights["tokens"][c] for c in range(3)), inputs[:, -2:] @ weights["flat"]])
    logits = np.maximum(hidden + weights["hidden_bias"], 0) @ weights["out"] / np.sqrt(20) + weights["out_bias"]
    assert_allclose(head(inputs)[:, 1], 1 / (1 + np.exp(logits[:, 0] - logits[:, 1])), atol=1e-6)


@given(seeds)
def test_the_survival_losses_follow_their_formulas(seed):
    inputs = data(seed, 4)[0]
    truth, logits = survival(seed, inputs), torch.tensor(inputs)
    times, events, risks = torch.tensor(truth.times), torch.tensor(truth.events), inputs[:, 0]
    terms = [risks[i] - np.log(np.exp(risks[truth.times >= truth.times[i]]).sum()) for i in np.flatnonzero(events)]
    assert cox_loss(logits[:, 0], times, events).item() == pytest.approx(-np.mean(terms), rel=1e-5)
    assert PartialLikelihood(truth)(risks[:, None])[0] == pytest.approx(-np.sum(terms), rel=1e-5)
    bins, chances = np.arange(60) % 4, logits.sigmoid().numpy()
    likelihoods = [
        (1 - h[:y]).prod() * (h[y] if event else 1 - h[y]) for h, y, event in zip(chances, bins, events, strict=True)
    ]
    assert hazard_loss(logits, torch.tensor(bins), events).item() == pytest.approx(
        -np.log(likelihoods).mean(), rel=1e-5
    )


def test_image_and_clinical_columns_weigh_the_same_and_missing_values_are_the_mean():
    vectors = data(0, 150)[0] * 1000 + 5
    inputs = Inputs.fit(
        vectors, columns := {"age": [*range(59), None], "sex": ["F", "M", None] * 20}, each_feature=True
    )
    variances = inputs(vectors, columns).var(0)
    assert (variances[:150].sum(), variances[150:].sum()) == pytest.approx((1, 1), rel=1e-4)
    odd = inputs(vectors[:4], {"age": [None, "29", 1e9, 58], "sex": [None, "other", " f", "F"]})[:, 150:]
    assert_allclose(odd[:2], 0, atol=1e-6)
    assert_allclose(odd[2], odd[3])
    with pytest.raises(RefusedError, match="sex has 'female', and the model knows f, m"):
        inputs.covariates[1].check(["female", "male", "F"])

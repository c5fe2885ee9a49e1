"""Scores of predicted classes. Each takes weights [S, B] and gives [B], with NaN where it is undefined."""

from dataclasses import dataclass

import numpy as np

from slidelake.arrays import Floats, Ints
from slidelake.evaluation.concordance import concordance, known_mean, ratio
from slidelake.evaluation.truth import Labels


@dataclass(frozen=True)
class Classified:
    """One fold's test cases."""

    rows: Ints
    truth: Labels
    probabilities: Floats
    """[S, K]"""
    predictions: Ints
    threshold: float | None

    def metrics(self, weights: Floats) -> dict[str, Floats]:
        counts = self.confusion(weights)
        return {
            "auc": self.auc(weights),
            "balanced_accuracy": known_mean(ratio(np.einsum("kkb->kb", counts), counts.sum(axis=1))),
            "quadratic_kappa": _quadratic_kappa(counts),
            "brier": self.brier(weights),
        }

    def auc(self, weights: Floats) -> Floats:
        """With more than two classes, the mean of each against the rest, over the classes that are present."""
        classes = len(self.truth.classes)
        ones = np.ones(len(weights))
        each = [
            concordance((self.truth.codes != code).astype(int), self.probabilities[:, code], ones, weights)
            for code in range(classes == 2, classes)
        ]
        return known_mean(np.stack(each))

    def confusion(self, weights: Floats) -> Floats:
        """[true class, predicted class, B]"""
        from scipy.sparse import csr_array

        classes, cases = len(self.truth.classes), np.arange(len(weights))
        cells = (self.truth.codes * classes + self.predictions, cases)
        counts: Floats = csr_array((np.ones(len(cases)), cells), (classes**2, len(cases))) @ weights
        return counts.reshape(classes, classes, -1)

    def brier(self, weights: Floats) -> Floats:
        """The squared errors summed over the classes; with two, that of the positive class alone."""
        classes = len(self.truth.classes)
        errors = np.square(self.probabilities - np.eye(classes)[self.truth.codes])[:, int(classes == 2) :].sum(axis=1)
        return ratio(errors @ weights, weights.sum(axis=0))


def _quadratic_kappa(counts: Floats) -> Floats:
    places = np.arange(len(counts))
    costs = np.square(places[:, None] - places)
    by_chance = np.einsum("tp,tb,pb->b", costs, counts.sum(axis=1), counts.sum(axis=0))
    return 1 - ratio(np.einsum("tp,tpb->b", costs, counts) * counts.sum(axis=(0, 1)), by_chance)

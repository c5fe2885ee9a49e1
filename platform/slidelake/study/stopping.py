"""The training patients that are held out to stop a bag model."""

from collections.abc import Sequence

import numpy as np

from slidelake.arrays import Ints
from slidelake.evaluation.splits import Fold, deal_patients, joint_strata
from slidelake.evaluation.truth import Labels, Truth

# The loss of fewer is noise.
_FEWEST_PATIENTS, _FEWEST_OF_A_CLASS, _FEWEST_EVENTS = 8, 3, 4


def with_held_out(fold: Fold, truths: Sequence[Truth], patients: Ints, share: float, seed: int) -> Fold:
    """Its `val` is the fold's own, or else `share` of its training patients, or empty if those would be too few."""
    train, val = fold.train, fold.val
    if not len(val) and share:
        strata = joint_strata([truth.strata[train] for truth in truths])
        held = deal_patients(patients[train], strata, round(1 / share), seed) == 0
        for own in (truth.strata[train] for truth in truths):  # training must not lose a class
            held &= ~np.isin(patients[train], patients[train[~np.isin(own, own[~held])]])
        train, val = train[~held], train[held]
    enough = len(np.unique(patients[val])) >= _FEWEST_PATIENTS and any(_can_judge(truth[val]) for truth in truths)
    return Fold(train, fold.test, val) if enough and share else Fold(fold.train, fold.test)


def _can_judge(truth: Truth) -> bool:
    if isinstance(truth, Labels):
        return bool((np.bincount(truth.codes[truth.known]) >= _FEWEST_OF_A_CLASS).sum() > 1)
    return bool(truth.events.sum() >= _FEWEST_EVENTS)

"""Folds that keep each patient, or each site, on one side."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from slidelake.arrays import Flags, Ints


@dataclass(frozen=True)
class Fold:
    """Numbers of cases. A model is fitted on `train`, and `val` only tunes or stops it."""

    train: Ints
    test: Ints
    val: Ints = field(default_factory=lambda: np.zeros(0, int))


def joint_strata(columns: Sequence[Ints]) -> Ints:
    """One stratum for each combination. Those that agree in the most lopsided columns are numbered together."""
    ordered = sorted(columns, key=lambda column: np.unique(column, return_counts=True)[1].min())
    return np.unique(np.stack(ordered, axis=1), axis=0, return_inverse=True)[1].ravel()


def deal_patients(patients: Ints, strata: Ints, count: int, seed: int) -> Ints:
    """Each case's fold. Patients are dealt out like cards, stratum by stratum, so even a rare one is spread."""
    _, patient = np.unique(patients, return_inverse=True)
    rarity = np.bincount(strata)[strata]
    rarest_first = np.lexsort((strata, rarity, patient))
    stratum = strata[rarest_first[np.unique(patient[rarest_first], return_index=True)[1]]]
    order = np.lexsort((np.random.default_rng(seed).random(len(stratum)), stratum))
    fold: Ints = (np.argsort(order) % count)[patient]
    return fold


def deal_groups(groups: Ints, strata: Ints, count: int, seed: int) -> Ints:
    """Each case's fold. Whole groups are placed, largest first, where they best even out the strata."""
    from sklearn.model_selection import StratifiedGroupKFold

    fold = np.zeros(len(groups), int)
    strata = strata if np.bincount(strata).max() >= count else np.zeros_like(strata)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of strata with fewer cases than folds
        splits = StratifiedGroupKFold(count, shuffle=True, random_state=seed).split(groups, strata, groups)
        for number, (_, test) in enumerate(splits):
            fold[test] = number
    return fold


def linked_groups(groups: Ints, patients: Ints) -> Ints:
    """Groups that share a patient become one."""
    from scipy.sparse import coo_array, csgraph

    size = groups.max() + patients.max() + 2
    links = coo_array((np.ones(len(groups)), (groups, patients + groups.max() + 1)), (size, size))
    linked: Ints = csgraph.connected_components(links, directed=False)[1][groups]
    return linked


def folds_of(rows: Ints, dealt: Ints) -> list[Fold]:
    return [Fold(rows[dealt != number], rows[dealt == number]) for number in np.unique(dealt)]


def without_leaks(fold: Fold, patients: Ints) -> Fold:
    """A tested patient leaves `train` and `val`, and one in `val` leaves `train`."""
    val = fold.val[~np.isin(patients[fold.val], patients[fold.test])]
    held_out = patients[np.concatenate([val, fold.test])]
    return Fold(fold.train[~np.isin(patients[fold.train], held_out)], fold.test, val)


def inner_checks(patients: Ints, strata: Ints, seed: int) -> list[Flags]:
    """Parts of a training set to hold out in turn, for tuning. None if it is too small to spare any."""
    if min(len(np.unique(patients[strata == stratum])) for stratum in _commonest_two(strata)) < 5:
        return []
    dealt = deal_patients(patients, strata, 5, seed)
    # What tuning gains from more parts falls with their size.
    return [dealt == number for number in range(5 if len(dealt) < 2_000 else 2 if len(dealt) < 20_000 else 1)]


def _commonest_two(strata: Ints) -> Ints:
    values, counts = np.unique(strata, return_counts=True)
    return values[np.argsort(-counts)[:2]]


def draw_shots(patients: Ints, codes: Ints, shots: int, random: np.random.Generator) -> Ints | None:
    """Places of `shots` cases of each class, each of another patient. None if a class has too few."""
    drawn = []
    for code in np.unique(codes[codes >= 0]):
        places = random.permutation(np.flatnonzero(codes == code))
        one_each = places[np.unique(patients[places], return_index=True)[1]]
        if len(one_each) < shots:
            return None
        drawn.append(random.choice(one_each, shots, replace=False))
    return np.concatenate(drawn)

"""Whether a study has enough to learn from and to score. Too little is refused, and little is said plainly."""

from collections.abc import Iterator, Sequence

import numpy as np

from slidelake.arrays import Ints
from slidelake.errors import RefusedError
from slidelake.evaluation.splits import Fold
from slidelake.evaluation.truth import Labels, Truth
from slidelake.reports.terminal import count
from slidelake.study.cases import Cases

_FEW = 20  # patients of a class, or events
_NAMED = 5
_ROUGH = "That is too few for a reliable score, and even its interval is rough."


def of_training(cases: Cases, rows: Ints) -> Iterator[str]:
    for truth in cases.truths:
        fewest, what = _scarcest(truth[rows], cases.patients[rows])
        if isinstance(truth, Labels) and not _has_pairs(truth[rows]):
            raise RefusedError(f"The training patients have fewer than two classes of {truth.name}.")
        if fewest < 2:
            advice = " Leave it out with --where." * isinstance(truth, Labels)
            raise RefusedError(f"The cohort has {what}, which is too few to both learn from and test on.{advice}")
        if fewest < _FEW:
            yield f"The cohort has {what}. {_ROUGH}"


def of_test_cohort(cases: Cases, rows: Ints) -> Iterator[str]:
    for truth in cases.truths:
        fewest, what = _scarcest(truth[rows], cases.patients[rows])
        if not _has_pairs(truth[rows]):
            yield f"The test cohort lacks {_needed(truth)}, so its score is undefined."
        elif fewest < _FEW:
            yield f"The test cohort has {what}. {_ROUGH}"


def of_folds(cases: Cases, folds: Sequence[Fold], description: str) -> Iterator[str]:
    for truth in cases.truths:
        if not all(truth[fold.train].known.any() for fold in folds):
            raise RefusedError(f"One of the {description} has no training slide with a value of {truth.name}.")
        if not (scorable := sum(_has_pairs(truth[fold.test]) for fold in folds)):
            raise RefusedError(f"None of the {description} has {_needed(truth)} to test on, so none can be scored.")
        if scorable < len(folds):
            yield f"Only {scorable} of the {description} have {_needed(truth)} to test on."


def of_columns(cases: Cases, rows: Ints) -> Iterator[str]:
    """The covariates, and the columns that group cases."""
    gaps: dict[str, int] = {}
    constant = []
    for name, values in cases.columns(rows).items():
        found = {*values} - {None}
        if len(found) < 2 and None in values:
            raise RefusedError(
                f"The covariate {name} is blank or else {found.pop()!r}, and a blank is unknown, so it says nothing. "
                "If a blank means no, write that in and load the cohort again."
                if found
                else f"The covariate {name} has no value among these slides."
            )
        constant += [name] * (len(found) < 2)
        gaps |= {name: values.count(None)} if None in values else {}
    if constant:
        yield f"These covariates do not vary, and add nothing: {_some(constant)}."
    if gaps:
        yield f"Missing covariates count as the mean: {_some([f'{n:,} of {name}' for name, n in gaps.items()])}."
    for name, groups in cases.groups.items():
        if blank := sum(groups[row] is None for row in rows):
            yield f"The column {name} is missing in {blank:,} of {len(rows):,} cases, which are taken as one group."


def _scarcest(truth: Truth, patients: Ints) -> tuple[int, str]:
    if not isinstance(truth, Labels):
        return (events := int(truth.events.sum())), f"only {count(events, 'event')}" if events else "no events"
    sizes = [(len(np.unique(patients[truth.codes == code])), name) for code, name in enumerate(truth.classes)]
    fewest, name = min((each for each in sizes if each[0]), default=(0, ""))
    return fewest, f"only {count(fewest, 'patient')} with {truth.name} {name!r}"


def _has_pairs(truth: Truth) -> bool:
    if isinstance(truth, Labels):
        return len(np.unique(truth.codes[truth.known])) > 1
    return bool(truth.events.any() and truth.times[truth.events].min() < truth.times.max())


def _needed(truth: Truth) -> str:
    return f"two classes of {truth.name}" if isinstance(truth, Labels) else "an event and a later patient"


def _some(texts: Sequence[str]) -> str:
    return ", ".join(texts[:_NAMED]) + f" and {len(texts) - _NAMED:,} more" * (len(texts) > _NAMED)

"""Every fit that a study needs, with no patient on both sides of any."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

import numpy as np

from slidelake.arrays import Flags, Ints
from slidelake.errors import RefusedError
from slidelake.evaluation import splits
from slidelake.evaluation.splits import Fold
from slidelake.evaluation.truth import Labels, Times, Truth
from slidelake.models.inputs import Inputs
from slidelake.reports.terminal import count
from slidelake.study import sufficiency
from slidelake.study.cases import Cases, numbered
from slidelake.study.split_files import read_splits

Role = Literal["main", "by_patient", "by_site", "shots", "final"]

_DRAWS_PER_FOLD, _SLOW_DRAWS = 10, 10


@dataclass(frozen=True)
class Task:
    """One fit. The final one is on all the cohort, and tests the external one if there is any."""

    role: Role
    fold: Fold
    shots: int = 0
    truth: int | None = None
    """The one outcome that it is for, if not all."""
    within: int | None = None
    """For a few shots: the task whose training cases they are drawn from."""
    horizon: float | None = None
    """For survival: the time at which it is predicted."""

    def truths(self, cases: Cases) -> list[Truth]:
        return cases.truths if self.truth is None else [cases.truths[self.truth]]


@dataclass(frozen=True)
class Wishes:
    folds: int
    group_by: str | None
    splits: str | Path | None
    keep_leaks: bool
    shots: list[int]
    compare_folds: bool
    """Whether to score other kinds of fold beside the main one."""
    slow: bool
    horizon: float | None
    seed: int


@dataclass
class Design:
    tasks: list[Task] = field(default_factory=list)
    descriptions: dict[Role, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    leaked_patients: int = 0
    unscored_patients: int = 0
    unmatched_in_splits: list[str] = field(default_factory=list)


class Designer:
    def __init__(self, cases: Cases, wishes: Wishes, seen: Flags) -> None:
        """`seen` marks the cases whose patients a pretrained part of the model was fitted on."""
        self._cases, self._wishes, self._seen = cases, wishes, seen
        self._unscored = seen & (not wishes.keep_leaks)
        self._design = Design()
        self._rows: Ints = np.flatnonzero(~cases.external)
        self._strata = splits.joint_strata([self._unscored.astype(int), *(truth.strata for truth in cases.truths)])

    def design(self) -> Design:
        cases, wishes, design = self._cases, self._wishes, self._design
        self._note_seen()
        external = np.flatnonzero(cases.external)
        if len(external):
            [final] = self._without_leaks([Fold(self._rows, external)], "The test cohort shares")
            self._rows = final.train
            tested = cases.columns(external)
            for covariate in Inputs.fit(None, cases.columns(self._rows), each_feature=False).covariates:
                covariate.check(tested[covariate.name])
            design.notes += sufficiency.of_test_cohort(cases, external[~self._unscored[external]])
        design.notes += [*sufficiency.of_training(cases, self._rows), *sufficiency.of_columns(cases, self._rows)]

        if wishes.splits:
            self._add("main", *self._supplied(wishes.splits))
        elif wishes.group_by:
            self._add("main", *self._by_group(wishes.group_by, cases.groups[wishes.group_by]))
        else:
            self._add("main", *self._by_patient())
        for number, truth in enumerate(cases.truths):
            if isinstance(truth, Labels):
                self._add_shots(number, truth)
        self._add_comparisons()
        design.tasks.append(Task("final", Fold(self._rows, external[~self._unscored[external]])))
        if isinstance(truth := cases.truths[0], Times):
            horizon = wishes.horizon or float(np.median(truth.times[self._rows]))
            design.tasks = [replace(task, horizon=horizon) for task in design.tasks]
        return design

    def _add(self, role: Role, description: str, folds: list[Fold]) -> None:
        scored = [replace(fold, test=fold.test[~self._unscored[fold.test]]) for fold in folds]
        self._design.notes += list(sufficiency.of_folds(self._cases, scored, description))
        self._design.tasks += [Task(role, fold) for fold in scored]
        self._design.descriptions[role] = description

    def _by_patient(self) -> tuple[str, list[Fold]]:
        rows, wanted = self._rows, self._wishes.folds
        if (patients := self._cases.count_patients(rows)) < 2 * wanted:
            raise RefusedError(f"{count(patients, 'patient')} are too few for {wanted} folds. Lower --folds.")
        dealt = splits.deal_patients(self._cases.patients[rows], self._strata[rows], wanted, self._wishes.seed)
        return f"{wanted} folds by patient", splits.folds_of(rows, dealt)

    def _by_group(self, name: str, values: list[str | None]) -> tuple[str, list[Fold]]:
        rows = self._rows
        groups = splits.linked_groups(numbered(values)[rows], self._cases.patients[rows])
        if (wanted := min(self._wishes.folds, len(np.unique(groups)))) < 2:
            raise RefusedError(f"There are no folds by {name}: it has one value, or patients link all its values.")
        folds = splits.folds_of(rows, splits.deal_groups(groups, self._strata[rows], wanted, self._wishes.seed))
        return f"{len(folds)} folds by {name}", folds

    def _supplied(self, location: str | Path) -> tuple[str, list[Fold]]:
        supplied = read_splits(location, self._cases, per_patient=isinstance(self._cases.truths[0], Times))
        self._design.unmatched_in_splits = supplied.unmatched
        if supplied.unmatched:
            self._design.notes.append(
                f"The splits list {count(len(supplied.unmatched), 'id')} with no outcome or no features here, such as "
                f"{supplied.unmatched[0]}. They were skipped."
            )
        listed = np.concatenate([part for fold in supplied.folds for part in (fold.train, fold.val, fold.test)])
        if unlisted := sum(len(self._cases.slides[row]) for row in np.setdiff1d(self._rows, listed)):
            self._design.notes.append(f"No split lists {count(unlisted, 'slide')}, which only the final model uses.")
        folds = [
            replace(f, train=np.intersect1d(f.train, self._rows), val=np.intersect1d(f.val, self._rows))
            for f in supplied.folds
        ]
        return count(len(folds), "supplied split"), self._without_leaks(folds, "The supplied splits share")

    def _without_leaks(self, folds: list[Fold], subject: str) -> list[Fold]:
        patients = self._cases.patients
        clean = [splits.without_leaks(fold, patients) for fold in folds]
        dropped = [
            np.union1d(np.setdiff1d(old.train, new.train), np.setdiff1d(old.val, new.val))
            for old, new in zip(folds, clean, strict=True)
        ]
        if leaked := self._cases.count_patients(np.concatenate(dropped)):
            self._design.leaked_patients += leaked
            most = max(map(self._cases.count_patients, dropped))
            shared = f"{subject} {count(leaked, 'patient')} with training" + f", up to {most} in one" * (len(folds) > 1)
            if self._wishes.keep_leaks:
                self._design.notes.append(f"{shared}. --keep-leaks kept them, so the score is too high.")
                return folds
            if not all(len(fold.train) for fold in clean):
                raise RefusedError(
                    f"{shared}, which leaves nobody to train on. If they are other people, give them other ids."
                )
            self._design.notes.append(f"{shared}. They were dropped from training.")
        return clean

    def _note_seen(self) -> None:
        if not (seen := self._cases.count_patients(self._seen)):
            return
        if self._unscored[self._rows].all():
            raise RefusedError(
                "The pretrained model was fitted on every patient here, so none can be scored fairly. Pretrain on "
                "others, use a --pool method such as panther, which is fitted inside each fold, or pass --keep-leaks."
            )
        fate = (
            "--keep-leaks scored them, so the score may be too high"
            if self._wishes.keep_leaks
            else "They are not scored"
        )
        self._design.notes.append(f"The pretrained model was fitted on {count(seen, 'patient')} of these. {fate}.")
        self._design.unscored_patients = self._cases.count_patients(self._unscored)

    def _add_comparisons(self) -> None:
        cases, wishes, notes = self._cases, self._wishes, self._design.notes
        sites = [cases.sites[row] for row in self._rows]
        by_site_already = wishes.group_by and cases.groups[wishes.group_by] == cases.sites
        has_sites = cases.sites_from and len({*sites} - {None}) > 1 and not by_site_already
        try:
            if by_site_already and wishes.compare_folds:
                self._add("by_patient", *self._by_patient())
            elif has_sites and wishes.compare_folds:
                description, folds = self._by_group("site", cases.sites)
                self._add("by_site", description + f", from {cases.sites_from}" * (cases.sites_from != "site"), folds)
                notes += [f"{sites.count(None):,} cases have no site, and are taken as one."] * (None in sites)
            elif has_sites:
                notes.append("The score may be far lower on unseen sites. --site-folds measures that too.")
        except RefusedError as refusal:
            notes.append(f"{refusal}" + " The score may come from recognising sites." * bool(has_sites))

    def _add_shots(self, number: int, truth: Labels) -> None:
        random = np.random.default_rng([self._wishes.seed, number])
        main = [task.fold for task in self._design.tasks if task.role == "main"]
        draws = math.ceil(_SLOW_DRAWS / len(main)) if self._wishes.slow else _DRAWS_PER_FOLD
        for shots in self._wishes.shots:
            tasks = []
            for within, fold in [*enumerate(main)] * draws:
                drawn = splits.draw_shots(self._cases.patients[fold.train], truth.codes[fold.train], shots, random)
                if drawn is None:
                    self._design.notes.append(
                        f"A class of {truth.name} has too few training patients for {shots} shots."
                    )
                    break
                tasks.append(Task("shots", Fold(fold.train[drawn], fold.test), shots, number, within))
            else:
                self._design.tasks += tasks

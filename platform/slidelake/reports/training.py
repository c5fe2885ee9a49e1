"""What `train` and `predict` return."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from slidelake.reports.terminal import count, duration, failure_lines, printable, table

if TYPE_CHECKING:
    from slidelake.evaluation.bootstrap import Score

TEST_SUFFIX = "_test"
METRIC_NAMES = {
    "auc": "AUC",
    "balanced_accuracy": "Balanced accuracy",
    "quadratic_kappa": "Quadratic kappa",
    "c_index": "Harrell's c-index",
    "uno_c_index": "Uno's c-index",
    "brier": "Brier score",
}


@dataclass(frozen=True)
class Flow:
    cohort: str
    slides: int
    patients: int
    left_out: dict[str, int]
    """The cohort's other rows, by the reason."""

    def __str__(self) -> str:
        reasons = "; ".join(f"{count(rows, 'row')} {reason}" for reason, rows in self.left_out.items())
        used = f"{self.cohort}: {count(self.slides, 'slide')} of {count(self.patients, 'patient')}."
        return f"{used} Left out: {reasons}." if reasons else used


@dataclass(frozen=True)
class Evaluation:
    name: str
    """`cross_validation`, `site_preserving`, `by_patient` or `test`."""
    description: str
    inputs: str
    """`image`, `clinical` or `both`."""
    slides: int
    patients: int
    metrics: dict[str, "Score"]
    """Means over folds and, with several labels, over those."""
    by_label: dict[str, dict[str, "Score"]]
    gain_of_both: "Score | None"
    """The AUC or c-index with both inputs less that with this one, on the same resamples."""

    @property
    def headline(self) -> "Score":
        return next(iter(self.metrics.values()))


@dataclass(frozen=True)
class FewShot:
    label: str
    shots: int
    draws: int
    auc: float
    auc_deviation: float
    balanced_accuracy: float


@dataclass(frozen=True)
class TrainingSummary:
    name: str
    version: int
    kind: str
    pool: str | None
    targets: list[str]
    classes: dict[str, list[str]]
    covariates: list[str]
    metrics: dict[str, "Score"]
    """Those of the first evaluation."""
    evaluations: list[Evaluation]
    few_shot: list[FewShot]
    cohorts: list[Flow]
    leaked_patients: int
    """On both sides of a supplied split, or in both cohorts."""
    unscored_patients: int
    """Seen by a pretrained part of the model."""
    unmatched_in_splits: list[str]
    notes: list[str]
    chosen: dict[str, float]
    lake: str
    run_id: str
    predictions: list[str]
    report: str
    seconds: float = 0.0

    def title(self) -> str:
        pooling = f" on {self.pool} pooling" if self.pool else ""
        return f"{self.name}, version {self.version}: {self.kind}{pooling}, for {', '.join(self.targets)}"

    def tables(self) -> dict[str, tuple[list[str], list[list[Any]]]]:
        """Each one's header and rows, by its title."""
        names = [METRIC_NAMES[name] for name in self.metrics]
        inputs = slice(bool(self.covariates))
        rows = [[e.description, *[e.inputs][inputs], e.patients, *e.metrics.values()] for e in self.evaluations]
        tables = {"Scores": (["Scored on", *["Inputs"][inputs], "Patients", *names], rows)}
        if gains := [[e.description, f"{e.inputs} alone", e.gain_of_both] for e in self.evaluations if e.gain_of_both]:
            tables["What each input adds"] = (["Scored on", "Both, against", f"Gain in {names[0]}"], gains)
        whole = [e for e in self.evaluations if e.inputs == self.evaluations[0].inputs]
        if labels := [[label, e.description, *own.values()] for e in whole for label, own in e.by_label.items()]:
            tables["Each label"] = (["Label", "Scored on", *names], labels)
        if shots := [
            [p.label, p.shots, p.draws, f"{p.auc:.3f} ± {p.auc_deviation:.3f}", f"{p.balanced_accuracy:.3f}"]
            for p in self.few_shot
        ]:
            tables["Few shots"] = (["Label", "Patients of each class", "Draws", "AUC", "Balanced accuracy"], shots)
        return tables

    def remarks(self) -> list[str]:
        """The notes, after a warning if the score does not hold on sites that the model has not seen."""
        main = self.evaluations[0].headline
        return [
            f"On sites that it has not seen, the model scores {other.value:.3f} and not {main.value:.3f}. "
            "It may be recognising sites; expect the lower figure at a new one."
            for other in (e.headline for e in self.evaluations if e.name == "site_preserving")
            if other.value is not None and main.value is not None and main.low is not None and other.value < main.low
        ] + self.notes

    def flat_metrics(self) -> dict[str, float]:
        """The headline's under their own names, and the others under their evaluation's, input's and label's."""
        flat = {f"shots_{p.shots}/{p.label}/auc": p.auc for p in self.few_shot}
        for e in self.evaluations:
            prefix = f"{e.name}/" * (e.name != "cross_validation") + f"{e.inputs}/" * bool(e.gain_of_both)
            for label, metrics in [("", e.metrics), *((f"{name}/", own) for name, own in e.by_label.items())]:
                for name, score in metrics.items():
                    values = {"": score.value, "_low": score.low, "_high": score.high}
                    flat |= {prefix + label + name + end: value for end, value in values.items() if value is not None}
        return flat

    def __str__(self) -> str:
        parts = [printable("\n".join([f"{self.title()}, in {duration(self.seconds)}", *map(str, self.cohorts)]))]
        parts += [table(header, rows) for header, rows in self.tables().values()]
        ending = [*self.remarks(), f"Report: {self.report}", f"Predictions: {', '.join(self.predictions)}"]
        return "\n\n".join([*parts, printable("\n".join(ending))])


@dataclass(frozen=True)
class PredictionSummary:
    name: str
    table: str
    model: str
    version: int
    lake: str
    features: str
    slides: int
    rows: int
    counts: dict[str, dict[str, int]]
    """For each outcome, how many were given each class or risk group."""
    seen: int
    """Slides whose patients the model was fitted on."""
    not_in_cohort: int
    failures: dict[str, str]

    @property
    def exit_code(self) -> int:
        return 1 if self.failures else 0

    def __str__(self) -> str:
        lines = [f"{self.model}, version {self.version}, on {count(self.slides, 'slide')}: {self.table} in {self.lake}"]
        lines += [
            f"  {target}: {', '.join(f'{number:,} {name}' for name, number in counts.items())}"
            for target, counts in self.counts.items()
        ]
        if self.seen:
            lines.append(f"The model was fitted on the patients of {count(self.seen, 'slide')}; their `seen` is true.")
        if self.not_in_cohort:
            lines.append(f"Left out: {count(self.not_in_cohort, 'slide')} not selected by the cohort.")
        if self.failures:
            lines += [f"{count(len(self.failures), 'slide')} got no prediction:", *failure_lines(self.failures)]
        return printable("\n".join(lines))

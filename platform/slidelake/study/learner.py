"""What a study asks of a kind of model, whether it takes pooled slides or bags."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from slidelake.arrays import Floats
from slidelake.evaluation.hazards import cumulative_hazard
from slidelake.evaluation.truth import Labels, Truth
from slidelake.models.outcomes import Classes, Outcome, Survival
from slidelake.models.predictor import Predictor
from slidelake.models.seen import Seen
from slidelake.models.slide_model import SlideModel
from slidelake.study.cases import Cases
from slidelake.study.design import Task

MAIN = "main"


@dataclass(frozen=True)
class Guess:
    """One outcome's scores for a task's test cases: probabilities [S, K], or scores of risk [S, 1]."""

    outcome: Outcome
    scores: Floats


@dataclass(frozen=True)
class Fitted:
    task: Task
    guesses: dict[str, list[Guess]]
    """By the inputs used: MAIN is all that the model takes, beside `image` and `clinical` alone."""
    model: SlideModel | None = None
    """Only the final task's is kept, as are the following."""
    shares: Floats | None = None
    """[all cases, C]: PANTHER's."""
    notes: list[str] = field(default_factory=list)
    chosen: dict[str, float] = field(default_factory=dict)
    """What tuning chose."""
    losses: Floats | None = None
    """[epochs, 2]: a bag model's, on the training and the held-out cases."""


class Learner(Protocol):
    @property
    def pool(self) -> str | None: ...

    @property
    def settings(self) -> dict[str, Any]:
        """Every one, defaults included."""

    @property
    def seen(self) -> Seen:
        """By its pretrained parts."""

    @property
    def slow(self) -> bool: ...

    def fit(self, cases: Cases, tasks: Sequence[Task]) -> list[Fitted]:
        """In the order of `tasks`."""

    def forget(self) -> None:
        """The results are published, so what was kept to resume from can go."""


def arms_of(cases: Cases, task: Task) -> list[str]:
    """The inputs that are tried. Each alone is tried where it is scored beside both."""
    compared = cases.covariates and task.role in ("main", "final") and len(task.fold.test)
    return [MAIN, "image", "clinical"] if compared else [MAIN]


def guess(predictor: Predictor, vectors: Floats, cases: Cases, task: Task) -> list[Guess]:
    """`vectors` are those of the task's test cases."""
    return list(map(Guess, predictor.outcomes, predictor.scores(vectors, cases.columns(task.fold.test))))


def fit_outcome(truth: Truth, scores: Floats, horizon: float | None, *, knows_prevalence: bool) -> Outcome:
    """From the training cases, and a survival model's scores for them.

    Where probabilities reflect how common the classes are, the threshold of the best balanced accuracy is the
    positive class's share.
    """
    if isinstance(truth, Labels):
        share = float((truth.codes.sum() + 0.5) / (len(truth.codes) + 1)) if knows_prevalence else 0.5
        return Classes(truth.name, truth.classes, share if len(truth.classes) == 2 else None)
    assert horizon is not None
    median = float(np.median(scores))
    hazard = cumulative_hazard(truth, scores[:, 0] - median, horizon)
    return Survival(truth.name, truth.event_column, truth.event_means_censored, median, horizon, hazard)

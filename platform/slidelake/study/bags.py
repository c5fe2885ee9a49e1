"""Models of bags."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from importlib.metadata import version
from typing import Any

import joblib
import numpy as np

from slidelake.arrays import Ints
from slidelake.cluster.training import Fit, Job, run_fits
from slidelake.errors import RefusedError, StoppedError
from slidelake.evaluation.splits import Fold
from slidelake.evaluation.truth import Times, Truth
from slidelake.lake.bag_cache import cached_bags
from slidelake.lake.checkpoints import Checkpoints
from slidelake.lake.cleanup import remove_table
from slidelake.lake.delta_log import DataFile
from slidelake.models.heads.cox import Cox
from slidelake.models.heads.kinds import HEADS
from slidelake.models.heads.linear import Linear
from slidelake.models.inputs import Inputs, Scaler
from slidelake.models.mil.kinds import module_of
from slidelake.models.mil.loop import Loop
from slidelake.models.mil.plan import LoopSettings, Plan, Trained
from slidelake.models.mil.trained import TrainedNetwork
from slidelake.models.predictor import Predictor
from slidelake.models.seen import Seen
from slidelake.models.slide_model import SlideModel
from slidelake.models.team import Team
from slidelake.study.cases import Cases, numbered
from slidelake.study.design import Task
from slidelake.study.heads import HeadFitter
from slidelake.study.learner import MAIN, Fitted, Guess, arms_of, fit_outcome, guess
from slidelake.study.source import Tiles
from slidelake.study.stopping import with_held_out

# For the estimate of the work.
_USUAL_EPOCHS, _OPERATIONS_A_SECOND, _SECONDS_A_BAG = 10, 6e10, 2e-4


@dataclass(frozen=True)
class BagLearner:
    source: Tiles
    kind: str
    network_settings: Any
    loop: LoopSettings
    seed: int
    checkpoints: str
    """The folder for this model's runs."""
    balance_by: str | None = None
    adversary: str | None = None
    initial: SlideModel | None = None
    workers: int | None = None
    together: bool = False
    _used: list[str] = field(default_factory=list)

    pool = None
    slow = True

    @property
    def settings(self) -> dict[str, Any]:
        rate = self.loop.learning_rate or module_of(self.kind).Model.learning_rate
        return asdict(self.network_settings) | asdict(self.loop) | {"learning_rate": rate}

    @property
    def seen(self) -> Seen:
        return self.initial.seen if self.initial else Seen.of()

    def fit(self, cases: Cases, tasks: Sequence[Task]) -> list[Fitted]:
        fits = [(number, arm) for number, task in enumerate(tasks) for arm in arms_of(cases, task) if arm != "clinical"]
        plans, scalings = zip(*(self._plan(cases, tasks[number], arm) for number, arm in fits), strict=True)
        checkpoints = self._train(cases, plans)

        guesses: list[dict[str, list[Guess]]] = [{} for _ in tasks]
        results = {}
        for place, ((number, arm), plan, scaling) in enumerate(zip(fits, plans, scalings, strict=True)):
            if not (stored := checkpoints.result(place)):
                raise StoppedError(f"{checkpoints.location} was removed while this command was using it.")
            task, trained = tasks[number], Trained.of(plan, stored)
            predictor = _predictor(cases, task, plan, trained, scaling)
            if tested := len(task.fold.test):
                guesses[number][arm] = guess(predictor, trained.vectors[:tested], cases, task)
            if arm == MAIN:
                results[number] = self._fitted(cases, task, guesses[number], plan, trained, predictor)
        for task, own in zip(tasks, guesses, strict=True):
            if "clinical" in arms_of(cases, task):
                own["clinical"] = guess(self._clinical(cases, task), np.zeros(0), cases, task)
        return list(results.values())

    def forget(self) -> None:
        for location in self._used:
            remove_table(location)

    def _plan(self, cases: Cases, task: Task, arm: str) -> tuple[Plan, Inputs]:
        """With the scaling of its clinical columns."""
        truths, everyone = task.truths(cases), np.arange(len(cases.slides))
        fold = with_held_out(task.fold, truths, cases.patients, 0 if task.shots else self.loop.held_out, self.seed)
        plan = Plan(
            kind=self.kind,
            settings=self.network_settings,
            loop=self.loop,
            seed=self.seed,
            train=fold.train,
            val=fold.val,
            wanted=np.concatenate([fold.test, task.fold.train if isinstance(truths[0], Times) else fold.train[:1]]),
            truths=truths,
            clinical=np.zeros((len(everyone), 0)),
            balanced=numbered(cases.groups[self.balance_by]) if self.balance_by else None,
            hidden=_groups(self.adversary, cases.groups[self.adversary]) if self.adversary else None,
            start=self._start(truths),
        )
        if arm != MAIN or not cases.covariates:
            return plan, Inputs(None, [], None)
        # From 0, these few weights would still be small when the network has already begun to overfit.
        alone = self._clinical(cases, replace(task, fold=Fold(fold.train, fold.test)))
        weights = np.hstack([head.weights for head in alone.heads if isinstance(head, Linear | Cox)])
        clinical = alone.inputs(np.zeros(0), cases.columns(everyone))
        return replace(plan, clinical=clinical, clinical_weights=weights), alone.inputs

    def _clinical(self, cases: Cases, task: Task) -> Predictor:
        head = HEADS["cox" if isinstance(cases.truths[0], Times) else "linear"]
        nothing = np.zeros((len(cases.slides), 0))
        return HeadFitter(head, head.module.Settings(), self.seed).fit(cases, task, "clinical", nothing)

    def _start(self, truths: Sequence[Truth]) -> TrainedNetwork | None:
        """The initial network, without its last layers unless they answer the same question in the same order."""
        if not self.initial:
            return None
        network, predictor = self.initial.pooler, self.initial.predictor
        assert isinstance(network, TrainedNetwork) and predictor
        before, now = (
            [(each.name, getattr(each, "classes", None)) for each in own] for own in (predictor.outcomes, truths)
        )
        return network if before == now else network.without_outputs()

    def _train(self, cases: Cases, plans: Sequence[Plan]) -> Checkpoints:
        features, dimension = self.source.features, self.source.dimension
        by_slide = features.files_of([slide for slides in cases.slides for slide in slides])
        files = [[by_slide[slide] for slide in slides] for slides in cases.slides]
        key = joblib.hash((version("slidelake"), files, plans, self.together and (self.workers or "all")))
        checkpoints = Checkpoints(f"{self.checkpoints}/{key}")
        self._used.append(checkpoints.location)

        sizes = np.array([sum(file.rows for file in own) for own in files])
        a_tile = 6 * plans[0].weights(dimension) / _OPERATIONS_A_SECOND
        seconds = sum(
            min(plan.most_epochs, _USUAL_EPOCHS if len(plan.val) else math.inf)
            * (a_tile * sizes[plan.train] + _SECONDS_A_BAG).sum()
            for plan in plans
        )
        prepare = partial(_prepare, features.tiles.location, files, dimension, plans)
        run_fits(Job(len(plans), prepare, checkpoints, seconds, self.workers, self.together))
        return checkpoints

    def _fitted(
        self,
        cases: Cases,
        task: Task,
        guesses: dict[str, list[Guess]],
        plan: Plan,
        trained: Trained,
        predictor: Predictor,
    ) -> Fitted:
        if task.role != "final":
            return Fitted(task, guesses, losses=trained.losses)
        seen = self.seen | cases.seen(task.fold.train)
        model = SlideModel(self.source.recipe, self.source.dimension, trained.network, seen, predictor)
        files = self.source.features.files_of()
        most = trained.network.most_tiles or math.inf
        capped = sum(sum(files[slide].rows for slide in slides) > most for slides in cases.slides)
        notes = [
            f"{capped:,} of the bags {'has' if capped == 1 else 'have'} over {most:,} tiles, "
            "and the model sees a seeded sample."
        ] * bool(capped)
        if not len(plan.val) and self.loop.held_out:
            notes.append(
                f"Too few patients or events could be held out for stopping, so all {trained.epoch} epochs ran."
            )
        return Fitted(task, guesses, model, notes=notes, chosen={"epoch": trained.epoch}, losses=trained.losses)


@contextmanager
def _prepare(
    location: str, files: list[list[DataFile]], dimension: int, plans: Sequence[Plan]
) -> Iterator[Callable[[int, Team, str], Fit]]:
    with cached_bags(location, files, dimension, joblib.hash(files)) as bags:
        yield lambda number, team, device: Loop(plans[number], bags, team, device)


def _predictor(cases: Cases, task: Task, plan: Plan, trained: Trained, scaling: Inputs) -> Predictor:
    width = trained.vectors.shape[1]
    inputs = Inputs(
        Scaler(np.zeros(width, np.float32), np.ones(width, np.float32)), scaling.covariates, scaling.clinical
    )
    known = plan.wanted[len(task.fold.test) :]
    values = inputs(trained.vectors[len(task.fold.test) :], cases.columns(known))
    outcomes = [
        fit_outcome(own[own.known], head(values), task.horizon, knows_prevalence=True)
        for own, head in zip((truth[task.fold.train] for truth in plan.truths), trained.heads, strict=True)
    ]
    return Predictor(inputs, list(trained.heads), outcomes)


def _groups(name: str, values: Sequence[str | None]) -> Ints:
    places = {value: place for place, value in enumerate(sorted({value for value in values if value is not None}))}
    if not 2 <= len(places) <= 1000:
        raise RefusedError(f"--adversary needs a column of 2 to 1,000 groups, and {name} has {len(places):,}.")
    return np.array([-1 if value is None else places[value] for value in values])

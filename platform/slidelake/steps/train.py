"""`train`: a slide model, an honest estimate of it, and its report."""

import time
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from annotated_types import Ge, Gt, Le

from slidelake.errors import RefusedError
from slidelake.models.mil.kinds import BAG_KINDS, BagKind
from slidelake.reports.training import TEST_SUFFIX, TrainingSummary
from slidelake.steps.settings import Settings
from slidelake.steps.verb import Help, LakeOptions, as_list, verb

if TYPE_CHECKING:
    from slidelake.study.cases import Question

Kind = Literal["linear", "knn", "simpleshot", "mlp", "cox", BagKind]

_FOLDS = 5


@dataclass(frozen=True)
class TrainOptions(LakeOptions):
    _: KW_ONLY
    features: Annotated[str | None, Help("the feature set to learn from", "SET")] = None
    embeddings: Annotated[str | None, Help("or a table of slide vectors, from `embed` or `ingest`", "EMB")] = None
    cohort: Annotated[str, Help("the cohort with the labels or outcomes", "C")]
    model: Annotated[Kind, Help("the kind of model")]
    name: Annotated[str, Help("the registered model, and its table of predictions", "MODEL")]
    pool: Annotated[
        str | None, Help("mean (the default), panther, h2t, ot, protocount, or a registered model", "POOL")
    ] = None
    label: Annotated[
        Sequence[str] | str, Help("the column of classes; repeat it for a multi-label model", "COL", repeated=True)
    ] = ()
    classes: Annotated[
        Sequence[str | int] | str, Help("the classes in order; of two, the last is positive (default: sorted)", "A,B")
    ] = ()
    time: Annotated[str | None, Help("for survival, the column of times", "COL")] = None
    event: Annotated[str | None, Help("the column that is 1 where the event happened", "COL")] = None
    censored: Annotated[str | None, Help("or the column that is 1 where it did not", "COL")] = None
    horizon: Annotated[
        float | None, Gt(0), Le(1e12), Help("the time at which survival is predicted (default: the median)", "T")
    ] = None
    covariates: Annotated[
        Sequence[str] | str, Help("clinical or molecular columns to use too, or patterns such as '*_mut'", "COL")
    ] = ()
    where: Annotated[str | None, Help("a condition on the cohort's columns", "SQL")] = None
    folds: Annotated[int | None, Ge(2), Le(100), Help(f"the number of folds (default: {_FOLDS})", "N")] = None
    group_by: Annotated[str | None, Help("keep each value of this column, such as site, in one fold", "COL")] = None
    splits: Annotated[str | Path | None, Help("CLAM's or PANTHER's splits, in place of folds", "FOLDER")] = None
    site_col: Annotated[
        str | None, Help("the column of sites (default: site or the like, else the TCGA barcode)", "COL")
    ] = None
    site_folds: Annotated[bool, Help("add the site-preserving score for a slow model too")] = False
    test_cohort: Annotated[str | None, Help("an external cohort, on which the final model is scored", "C")] = None
    test_where: Annotated[str | None, Help("a condition on that cohort's columns", "SQL")] = None
    keep_leaks: Annotated[bool, Help("keep patients who are on both sides, to reproduce a published figure")] = False
    shots: Annotated[
        Sequence[int | str] | int | str, Help("also score with only so many patients of each class", "1,10,25")
    ] = ()
    init: Annotated[str | None, Help("a registered bag model of the same kind, to start from", "MODEL")] = None
    balance_by: Annotated[str | None, Help("draw the groups of this column equally often (bag models)", "COL")] = None
    adversary: Annotated[str | None, Help("train the embedding to hide this column's groups (bag models)", "COL")] = (
        None
    )
    workers: Annotated[
        int | None, Ge(1), Le(10_000), Help("Ray Train's workers, for bag models (default: what fits)", "N")
    ] = None
    together: Annotated[bool, Help("train each bag model on all the workers, and not the folds side by side")] = False
    seed: Annotated[int, Ge(0), Le(2**31 - 1), Help("for the folds, the fitting and the intervals", "N")] = 0
    set: Settings = ()


@verb(TrainOptions)
def train(options: TrainOptions) -> TrainingSummary:
    """Train a slide model for a label or for survival, and estimate how good it is.

    The estimate comes from folds that keep each patient on one side, and its predictions go to
    predictions/MODEL. The model is then fitted on all the data and registered, with a report.
    """
    started = time.perf_counter()
    _check(options)
    from slidelake.lake.cohorts.selection import select
    from slidelake.lake.lake import Lake
    from slidelake.lake.predictions import check_replaceable
    from slidelake.registry.registry import Registry
    from slidelake.steps.learner_choice import choose_learner
    from slidelake.study.cases import read_cases
    from slidelake.study.design import Designer, Wishes
    from slidelake.study.publishing import Study, run_study
    from slidelake.study.source import open_source

    lake = Lake(options.lake)
    source = open_source(lake, options.features, options.embeddings)
    registry = Registry(lake.location)
    learner = choose_learner(options, source, registry, lake)

    cohort = select(lake, options.cohort, options.where, source.slide_ids)
    test = select(lake, options.test_cohort, options.test_where, source.slide_ids) if options.test_cohort else None
    cases, seen = read_cases(_question(options), cohort, test, learner.seen)
    wishes = Wishes(
        folds=options.folds or _FOLDS,
        group_by=options.group_by,
        splits=options.splits,
        keep_leaks=options.keep_leaks,
        shots=_shots(options.shots),
        compare_folds=options.site_folds or not learner.slow,
        slow=learner.slow,
        horizon=options.horizon,
        seed=options.seed,
    )
    design = Designer(cases, wishes, seen).design()
    registry.check_can_register(options.name)
    check_replaceable(lake, options.name, out_of_fold=True)
    if test:
        check_replaceable(lake, options.name + TEST_SUFFIX, out_of_fold=False)

    chosen = {name: value for name, value in vars(options).items() if name not in ("set", "lake")}
    study = Study(
        name=options.name,
        kind=options.model,
        learner=learner,
        cases=cases,
        seen=seen,
        design=design,
        seed=options.seed,
        options=chosen | {"pool": learner.pool} | {f"set.{key}": value for key, value in learner.settings.items()},
        inputs=source.versions | {f"cohorts.{each.name}": each.version for each in (cohort, test) if each},
        recipe=source.recipe,
        notes=_doubts(options),
    )
    return run_study(study, lake, registry, started)


def _check(options: TrainOptions) -> None:
    """Options that do not go together."""
    survival = options.time or options.event or options.censored
    for_bags = options.init or options.balance_by or options.adversary or options.workers or options.together
    mistakes = {
        f"--model {options.model} pools the tiles itself. Leave --pool out.": options.model in BAG_KINDS
        and options.pool,
        "--init, --balance-by, --adversary, --workers and --together are for bag models, such as abmil.": (
            for_bags and options.model not in BAG_KINDS
        ),
        "Give either --features SET or --embeddings EMB.": bool(options.features) == bool(options.embeddings),
        "Give either --label COL, or --time COL with --event COL or --censored COL.": (
            bool(options.label) == bool(survival)
        ),
        "Survival needs --time COL, and one of --event COL and --censored COL.": (
            survival and not (options.time and bool(options.event) != bool(options.censored))
        ),
        "--classes and --shots are for --label.": survival and (options.classes or options.shots),
        "--horizon is for survival.": options.horizon and not survival,
        "--splits takes the place of --folds and --group-by.": options.splits and (options.folds or options.group_by),
        "--test-where needs --test-cohort.": options.test_where and not options.test_cohort,
    }
    for message, made in mistakes.items():
        if made:
            raise RefusedError(message)


def _doubts(options: TrainOptions) -> list[str]:
    if "censor" not in (options.event or "").lower():
        return []
    return [
        f"1 in {options.event} was read as an event. If it means censored there, use --censored in place of --event."
    ]


def _question(options: TrainOptions) -> "Question":
    from slidelake.study.cases import Question

    return Question(
        labels=as_list(options.label),
        classes=_separated(options.classes),
        time=options.time,
        event=options.event or options.censored,
        event_means_censored=bool(options.censored),
        covariates=as_list(options.covariates),
        site=options.site_col,
        groupings=list(filter(None, [options.group_by, options.balance_by, options.adversary])),
    )


def _separated(given: Sequence[str | int] | str | int) -> list[str]:
    """One text is split at its commas. Several are taken as they are, so a class may hold a comma."""
    words = [str(given)] if isinstance(given, str | int) else list(map(str, given))
    return [word.strip() for word in (words[0].split(",") if len(words) == 1 else words)]


def _shots(given: Sequence[str | int] | str | int) -> list[int]:
    words = _separated(given)
    if not all(word.isdecimal() and len(word) < 7 and int(word) for word in words):
        raise RefusedError(f"--shots cannot be {','.join(words)!r}. Give whole numbers from 1, such as 1,10,25.")
    return sorted({*map(int, words)})

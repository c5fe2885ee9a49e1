"""From the options of `train` to what fits its kind of model."""

from typing import TYPE_CHECKING

from slidelake.errors import RefusedError
from slidelake.lake.lake import Lake
from slidelake.models.mil.kinds import BAG_KINDS
from slidelake.registry.registry import Registry
from slidelake.steps.settings import given_settings, read_settings
from slidelake.study.learner import Learner
from slidelake.study.source import Source, Tiles, check_fits

if TYPE_CHECKING:
    from slidelake.steps.train import TrainOptions


def choose_learner(options: "TrainOptions", source: Source, registry: Registry, lake: Lake) -> Learner:
    if options.model in BAG_KINDS:
        return _bag_learner(options, source, registry, lake)
    return _pooled_learner(options, source, registry)


def _pooled_learner(options: "TrainOptions", source: Source, registry: Registry) -> Learner:
    from slidelake.models.heads.kinds import HEADS
    from slidelake.study.heads import HeadFitter, MixtureSettings
    from slidelake.study.pooled import PooledLearner
    from slidelake.study.pooling import choose_pooling

    suited = [name for name, kind in HEADS.items() if (kind.ranks if options.time else kind.classifies)]
    if options.model not in suited:
        outcome = "survival" if options.time else "a label"
        raise RefusedError(f"--model {options.model} does not predict {outcome}. These do: {', '.join(suited)}.")
    head, pooling = HEADS[options.model], choose_pooling(source, options.pool, registry)
    kinds = [head.module.Settings, pooling.settings_type, *[MixtureSettings] * pooling.is_panther]
    head_settings, pooling_settings, *mixture = read_settings(options.set, *kinds)
    heads = HeadFitter(head, head_settings, options.seed, any(each.mixture_mean for each in mixture))
    return PooledLearner(source, pooling, pooling_settings, heads)


def _bag_learner(options: "TrainOptions", source: Source, registry: Registry, lake: Lake) -> Learner:
    from slidelake.models.mil.kinds import module_of
    from slidelake.models.mil.plan import LoopSettings
    from slidelake.models.mil.trained import TrainedNetwork
    from slidelake.study.bags import BagLearner

    if not isinstance(source, Tiles):
        raise RefusedError(f"--model {options.model} needs tiles, and {source.name!r} has one vector for each slide.")
    network, loop = read_settings(options.set, module_of(options.model).Settings, LoopSettings)
    initial = None
    if options.init:
        registered = registry.load(options.init)
        check_fits(registered.name, initial := registered.model, source)
        if not isinstance(start := initial.pooler, TrainedNetwork) or start.kind != options.model:
            raise RefusedError(f"--init takes a model of the kind {options.model}, and {registered.name!r} is another.")
        for key in given_settings(options.set).keys() & start.settings.keys():
            if getattr(network, key) != start.settings[key]:
                raise RefusedError(f"--init brings its own network. Leave --set {key} out.")
        network = type(network)(**start.settings)
    return BagLearner(
        source=source,
        kind=options.model,
        network_settings=network,
        loop=loop,
        seed=options.seed,
        checkpoints=lake.checkpoints(options.name),
        balance_by=options.balance_by,
        adversary=options.adversary,
        initial=initial,
        workers=options.workers,
        together=options.together,
    )

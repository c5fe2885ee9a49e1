"""`remove`: taking slides, a whole set or a cohort out of the lake."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Annotated

from slidelake.errors import RefusedError, suggest
from slidelake.reports.terminal import count
from slidelake.steps.verb import Help, LakeOptions, as_list, verb

if TYPE_CHECKING:
    from slidelake.lake.lake import Lake

# What cannot lose single slides, and what to do then.
_WHOLE = {
    "cohorts": "Then load it again without those rows.",
    "embeddings": "To drop a slide, `remove` it from its feature set, and run any `embed` of that set again.",
    "predictions": "Then `predict` or `train` again without those slides.",
    "models": "Then train it again without those slides.",
}
_NOUNS = {"cohorts": "cohort"}


@dataclass(frozen=True)
class RemoveOptions(LakeOptions):
    name: Annotated[str, Help("the feature set, or cohorts.C, embeddings.EMB, predictions.P or models.NAME", "SET")]
    _: KW_ONLY
    slide: Annotated[Sequence[str] | str, Help("the slides to remove", "ID")] = ()
    all: Annotated[bool, Help("delete the whole set and its history, for good")] = False


@dataclass(frozen=True)
class Removal:
    name: str
    slides: list[str]
    whole_set: bool

    def __str__(self) -> str:
        if self.whole_set:
            return f"Deleted {self.name} and its history."
        return (
            f"Removed {count(len(self.slides), 'slide')} from {self.name}. Earlier table versions still hold "
            f"the rows, until `slidelake vacuum {self.name} --purge-history`."
        )


@verb(RemoveOptions)
def remove(options: RemoveOptions) -> Removal:
    """Remove slides from a feature set, or delete the set, another table or a model."""
    from slidelake.lake.cleanup import remove_set
    from slidelake.lake.feature_set import FeatureSet
    from slidelake.lake.lake import Lake

    lake, name = Lake(options.lake).require(), options.name
    slide_ids = list(dict.fromkeys(as_list(options.slide)))
    if bool(slide_ids) == options.all:
        raise RefusedError("Say what to remove: either --slide ID, or --all for the whole set and its history.")
    kind, dot, own = name.partition(".")
    if dot and kind in _WHOLE:
        if slide_ids:
            raise RefusedError(f"{name} is removed whole, with --all. {_WHOLE[kind]}")
        _remove_whole(lake, kind, own)
        return Removal(name, [], whole_set=True)
    if options.all:
        # A table of tiles is not opened first, so that a damaged one can go too.
        remove_set(lake, name, "tiles" if name in lake.names("tiles") else FeatureSet.open(lake, name).kind)
        return Removal(name, [], whole_set=True)
    features = FeatureSet.open(lake, name)
    records = features.records()
    for slide_id in slide_ids:
        if slide_id not in records:
            raise RefusedError(
                f"The set {name!r} has no slide {slide_id!r}, so nothing was removed.{suggest(slide_id, records)}"
            )
    features.remove(set(slide_ids))
    return Removal(name, slide_ids, whole_set=False)


def _remove_whole(lake: "Lake", kind: str, name: str) -> None:
    """A table is not opened, so that a damaged one can go too."""
    from slidelake.lake.cleanup import remove_set, remove_table

    if kind == "models":
        from slidelake import storage
        from slidelake.registry.registry import Registry

        registry, unfinished = Registry(lake.location), storage.is_folder(lake.checkpoints(name))
        if not unfinished or name in [version.name for version in registry.versions()]:
            registry.delete(name)
        remove_table(lake.reports(name))
        remove_table(lake.checkpoints(name))
    elif name not in (known := lake.names(kind)):
        raise RefusedError(f"The lake {lake.location} has no {_NOUNS.get(kind, kind)} {name!r}.{suggest(name, known)}")
    elif kind == "embeddings" and name not in lake.names("tiles"):  # an ingested set has a ledger too
        remove_set(lake, name, kind)
    else:
        remove_table(lake.table(kind, name))

"""`remove`: taking slides, a whole set or a cohort out of the lake."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Annotated

from slidelake.errors import RefusedError, suggest
from slidelake.reports.terminal import count
from slidelake.steps.verb import Help, LakeOptions, as_list, verb

if TYPE_CHECKING:
    from slidelake.lake.lake import Lake


@dataclass(frozen=True)
class RemoveOptions(LakeOptions):
    name: Annotated[str, Help("the feature set, or cohorts.C or embeddings.EMB", "SET")]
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
    """Remove slides from a feature set, or delete the set, a cohort or a table of embeddings."""
    from slidelake.lake.cleanup import remove_set, remove_table
    from slidelake.lake.feature_set import FeatureSet
    from slidelake.lake.lake import Lake

    lake, name = Lake(options.lake).require(), options.name
    slide_ids = list(dict.fromkeys(as_list(options.slide)))
    if bool(slide_ids) == options.all:
        raise RefusedError("Say what to remove: either --slide ID, or --all for the whole set and its history.")
    if name.startswith("cohorts."):
        cohort, known = name.removeprefix("cohorts."), lake.names("cohorts")
        if cohort not in known:
            raise RefusedError(f"The lake {lake.location} has no cohort {cohort!r}.{suggest(cohort, known)}")
        if slide_ids:
            raise RefusedError("A cohort is removed whole, with --all. Then load it again without those rows.")
        remove_table(lake.table("cohorts", cohort))
        return Removal(name, [], whole_set=True)
    if name.startswith("embeddings."):
        _remove_embeddings(lake, name.removeprefix("embeddings."), whole=options.all)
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


def _remove_embeddings(lake: "Lake", name: str, *, whole: bool) -> None:
    from slidelake.lake.cleanup import remove_set, remove_table
    from slidelake.lake.embedding_table import EmbeddingTable

    if name not in lake.names("embeddings"):
        raise EmbeddingTable.missing(lake, name)
    if not whole:
        raise RefusedError(
            f"embeddings.{name} is removed whole, with --all. To drop a slide, `remove` it from its feature set, "
            "and run any `embed` of that set again."
        )
    # It is not opened, so that a damaged one can go too. Only an ingested set has a ledger and no tiles.
    if name in lake.names("tiles"):
        remove_table(lake.table("embeddings", name))
    else:
        remove_set(lake, name, "embeddings")

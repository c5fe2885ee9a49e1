"""`vacuum`: freeing disk space."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from annotated_types import Ge, Le

from slidelake.reports.terminal import count, size
from slidelake.steps.verb import Help, LakeOptions, verb


@dataclass(frozen=True)
class VacuumOptions(LakeOptions):
    name: Annotated[str | None, Help("one feature set (default: all)", "SET")] = None
    _: KW_ONLY
    older_than: Annotated[
        float, Ge(0), Le(1e6), Help("spare uncommitted files younger than this, which a running job may own", "HOURS")
    ] = 1.0
    purge_history: Annotated[bool, Help("also delete the rows of removed and replaced slides; time travel ends")] = (
        False
    )
    dry_run: Annotated[bool, Help("only count")] = False


@dataclass(frozen=True)
class Vacuumed:
    files: int
    disk_bytes: int
    dry_run: bool

    def __str__(self) -> str:
        return f"{'Would delete' if self.dry_run else 'Deleted'} {count(self.files, 'file')}, {size(self.disk_bytes)}."


@verb(VacuumOptions)
def vacuum(options: VacuumOptions) -> Vacuumed:
    """Delete files that interrupted runs wrote and never committed."""
    from slidelake.lake.cleanup import delete_files, find_garbage
    from slidelake.lake.feature_set import FeatureSet
    from slidelake.lake.lake import Lake

    lake = Lake(options.lake).require()
    sets = [FeatureSet.open(lake, options.name)] if options.name else FeatureSet.find_all(lake)
    garbage = [
        file
        for features in sets
        for file in find_garbage(features, older_than_s=3600 * options.older_than, purge_history=options.purge_history)
    ]
    if not options.dry_run:
        delete_files(garbage)
    return Vacuumed(len(garbage), sum(file.size for file in garbage), options.dry_run)

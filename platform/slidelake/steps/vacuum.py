"""`vacuum`: freeing disk space."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from annotated_types import Ge, Le

from slidelake.reports.terminal import count, size
from slidelake.steps.verb import Help, LakeOptions, verb


@dataclass(frozen=True)
class VacuumOptions(LakeOptions):
    name: Annotated[str | None, Help("one feature set, or embeddings.EMB (default: all)", "SET")] = None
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
    from slidelake.lake.cleanup import delete_files, find_garbage, find_unused
    from slidelake.lake.embedding_table import EmbeddingTable
    from slidelake.lake.feature_set import FeatureSet
    from slidelake.lake.lake import Lake

    lake = Lake(options.lake).require()
    name, sets, tables = options.name, [], []
    if not name:
        sets, tables = FeatureSet.find_all(lake), EmbeddingTable.find_all(lake)
    elif name.startswith("embeddings."):
        tables = [EmbeddingTable.open(lake, name.removeprefix("embeddings."))]
    else:
        sets = [FeatureSet.open(lake, name)]
    age, purge = 3600 * options.older_than, options.purge_history
    garbage = [file for features in sets for file in find_garbage(features, older_than_s=age, purge_history=purge)]
    garbage += [file for table in tables for file in find_unused(table.log, older_than_s=age, purge_history=purge)]
    if not options.dry_run:
        delete_files(garbage)
    return Vacuumed(len(garbage), sum(file.size for file in garbage), options.dry_run)

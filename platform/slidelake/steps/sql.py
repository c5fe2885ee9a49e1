"""`sql`: queries over the lake."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from slidelake.steps.verb import Help, LakeOptions, verb

if TYPE_CHECKING:
    import pyarrow


@dataclass(frozen=True)
class SqlOptions(LakeOptions):
    query: Annotated[str, Help("a DuckDB query, in which each table is KIND.NAME, such as tiles.dinov2_small")]


@verb(SqlOptions)
def sql(options: SqlOptions) -> "pyarrow.Table":
    """Query the lake with SQL."""
    from slidelake.lake.lake import Lake
    from slidelake.lake.query import run_query

    return run_query(Lake(options.lake).require(), options.query)

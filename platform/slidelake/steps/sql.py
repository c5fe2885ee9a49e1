"""`sql`: queries over the lake."""

from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Annotated

from annotated_types import Ge

from slidelake.steps.verb import Help, LakeOptions, TextLimit, verb

if TYPE_CHECKING:
    import pyarrow

# A table of tiles may not fit in memory, let alone on a screen.
_SHOWN = TextLimit("limit", 1000, "Use --limit, --json, or COPY (...) TO 'rows.csv'.")


@dataclass(frozen=True)
class SqlOptions(LakeOptions):
    query: Annotated[str, Help("a DuckDB query, in which each table is KIND.NAME, such as tiles.dinov2_small")]
    _: KW_ONLY
    limit: Annotated[
        int | None, Ge(0), Help(f"the most rows to return (default: all, or {_SHOWN.rows:,} if printed as text)", "N")
    ] = None


@verb(SqlOptions, _SHOWN)
def sql(options: SqlOptions) -> "pyarrow.Table":
    """Query the lake with SQL."""
    from slidelake.lake.lake import Lake
    from slidelake.lake.query import run_query

    return run_query(Lake(options.lake).require(), options.query, options.limit)

"""SQL over the lake, through DuckDB."""

import re

import duckdb
import pyarrow as pa

from slidelake.errors import RefusedError
from slidelake.lake.delta_log import DeltaLog
from slidelake.lake.lake import KINDS, Lake

_WRITES = ("INSERT", "UPDATE", "DELETE", "MERGE_INTO", "CREATE", "ALTER", "DROP")


def run_query(lake: Lake, query: str, limit: int | None = None) -> pa.Table:
    """The result of `query`, in which each table of the lake is `kind.name`."""
    with _connect() as connection:
        try:
            statements = connection.extract_statements(query)
            if not statements or statements[-1].type.name in _WRITES:
                raise RefusedError("`sql` only reads the lake. Give a SELECT, or COPY (...) TO a file.")
            _add_views(connection, lake, query)
            result = connection.sql(query)
            if result is None:  # as after COPY
                return pa.table({})
            return (result if limit is None else result.limit(limit)).to_arrow_table()
        except duckdb.CatalogException as error:
            tables = [f"{kind}.{name}" for kind in KINDS for name in lake.names(kind)]
            cause = str(error).splitlines()[0]
            raise RefusedError(f"{cause}\nThe lake's tables are: {', '.join(tables) or 'none'}.") from error
        except duckdb.Error as error:
            raise RefusedError(str(error)) from error


def filter_rows(rows: pa.Table, condition: str) -> pa.Table:
    """The rows that meet one SQL condition on their columns."""
    with _connect(enable_external_access=False) as connection:
        try:
            return connection.from_arrow(rows).filter(condition).to_arrow_table()
        except duckdb.Error as error:
            raise RefusedError(f"--where {condition!r} is not a condition on the cohort's columns. {error}") from error


def _connect(**settings: bool) -> duckdb.DuckDBPyConnection:
    # DuckDB would otherwise download an extension whenever a query hints at one.
    return duckdb.connect(config={"autoinstall_known_extensions": False, **settings})


def _add_views(connection: duckdb.DuckDBPyConnection, lake: Lake, query: str) -> None:
    """Only the tables that the query can mean are opened, so a large lake costs a small query nothing."""
    text = query.lower()
    wants_all = re.search(r"\b(show|information_schema|duckdb_\w+)\b", text)
    for kind in KINDS:
        connection.execute(f"CREATE SCHEMA {kind}")
        for name in lake.names(kind) if wants_all or kind in text else []:
            if (wants_all or name.lower() in text) and (log := DeltaLog.open(lake.table(kind, name))):
                connection.execute(f"USE {kind}")
                connection.from_arrow(log.dataset()).create_view(name)
    connection.execute("USE main")

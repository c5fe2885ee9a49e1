"""What an MLflow URI points at: a SQLite file, another database, or a server."""

import re
from pathlib import Path
from urllib.parse import unquote

from slidelake.errors import RefusedError
from slidelake.registry.folder import Folder
from slidelake.registry.quiet import without_credentials

_DATABASES = ("sqlite", "postgresql", "mysql", "mssql")
_ADDRESS = re.compile(r"databricks|arn:|(?!file:|sqlite:)[\w+-]+://[^/](?!.*\[[^]]*$)")


def sqlite_file(uri: str) -> Path | None:
    if not uri.startswith("sqlite:///") or ":memory:" in uri:
        return None
    return Path(unquote(uri.removeprefix("sqlite:///").partition("?")[0])).resolve()


def files_for(tracking: str, own: Folder | None) -> str | None:
    """Where runs keep their files, or None for a server. With a bare database MLflow would use the current folder."""
    if database := sqlite_file(tracking):
        return database.with_name("mlruns").as_uri()
    if tracking and not _ADDRESS.match(tracking):
        raise RefusedError(
            f"MLFLOW_TRACKING_URI is {without_credentials(tracking).rpartition('@')[2]!r}, which is not a server or "
            "a database. Give it as http://HOST:5000, or unset it to use the lake."
        )
    if tracking and not _is_database(tracking):
        return None
    if not own:
        raise RefusedError(
            "A lake in an object store keeps its models on an MLflow tracking server. Set MLFLOW_TRACKING_URI to "
            "one, as in http://HOST:5000."
        )
    return own.files


def try_database(uri: str) -> None:
    """MLflow tries a database that it cannot open for two minutes, and has no setting for that."""
    if _is_database(uri):
        from sqlalchemy import NullPool, create_engine

        if path := sqlite_file(uri):
            path.parent.mkdir(parents=True, exist_ok=True)
        create_engine(uri, poolclass=NullPool).connect().close()


def _is_database(uri: str) -> bool:
    return uri.partition(":")[0].partition("+")[0] in _DATABASES

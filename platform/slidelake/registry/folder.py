"""MLflow inside a lake: a SQLite database, and the runs' files beside it.

MLflow records absolute paths and has no call that changes them. So when the lake has moved, `follow_lake` rewrites
them in the database. The default experiment's path tells where the files were.
"""

import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import quote

from filelock import FileLock

from slidelake import storage
from slidelake.encoders.weights import cache_folder
from slidelake.registry.quiet import quiet_mlflow

_WAIT_SECONDS = 60
_PATH_COLUMNS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)


class Folder:
    def __init__(self, lake_location: str) -> None:
        self.path = Path(lake_location).resolve() / "mlflow"
        self.database = self.path / "mlflow.db"
        self.uri = _sqlite_uri(self.database)
        self.files = (self.path / "artifacts").as_uri()

    def lock(self) -> FileLock:
        return FileLock(self.path / "lock")

    def create(self) -> None:
        """MLflow's own set-up takes many transactions, which neither a crash nor a second command may come between."""
        if not self.database.exists():
            self.path.mkdir(parents=True, exist_ok=True)
            with self.lock():
                if not self.database.exists():
                    storage.write_bytes(str(self.database), _empty_database())

    def follow_lake(self) -> None:
        with closing(self._connect()) as connection, connection:
            if _recorded_files(connection) == self.files:
                return
            connection.execute("BEGIN IMMEDIATE")
            old = _recorded_files(connection)  # again, since another command may have been first
            connection.execute(
                "UPDATE experiments SET artifact_location = ? WHERE experiment_id = 0", [f"{self.files}/0"]
            )
            if not old.endswith("/mlflow/artifacts"):  # the database is new, and no files have moved with it
                return
            for table, column in _PATH_COLUMNS:
                connection.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE substr({column}, 1, length(:old)) = :old",
                    {"old": f"{old}/", "new": f"{self.files}/"},
                )

    def current(self, uri: str) -> str:
        """Where a recorded file is now. That differs only in a moved lake that cannot be written to."""
        with closing(self._connect()) as connection:
            old = _recorded_files(connection)
        return self.files + uri.removeprefix(old) if uri.startswith(f"{old}/") else uri

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(f"{self.database.as_uri()}?mode=rw", timeout=_WAIT_SECONDS, uri=True)


def _sqlite_uri(database: Path) -> str:
    return f"sqlite:///{quote(str(database))}"


def _recorded_files(connection: sqlite3.Connection) -> str:
    query = "SELECT artifact_location FROM experiments WHERE experiment_id = 0"
    return str(connection.execute(query).fetchone()[0]).removesuffix("/0")


def _empty_database() -> bytes:
    """MLflow takes seconds to make one, by replaying every migration, so the result is kept for the next lake."""
    with quiet_mlflow():
        import mlflow

        kept = cache_folder() / f"mlflow-{mlflow.__version__}.db"
        with suppress(OSError):
            return kept.read_bytes()
        with tempfile.TemporaryDirectory(prefix="slidelake-") as scratch:
            draft = Path(scratch, "mlflow.db")
            mlflow.MlflowClient(_sqlite_uri(draft), _sqlite_uri(draft))
            data = draft.read_bytes()
        with suppress(OSError):
            storage.write_bytes(str(kept), data)
        return data

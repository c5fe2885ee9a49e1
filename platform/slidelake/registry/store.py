"""Which MLflow a lake uses, and a client for it whose failures are told in slidelake's words."""

import os
import shlex
import shutil
import socket
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from slidelake import storage
from slidelake.errors import RefusedError, SlidelakeError
from slidelake.registry.folder import Folder
from slidelake.registry.quiet import quiet_mlflow, without_credentials
from slidelake.registry.uris import files_for, sqlite_file, try_database

if TYPE_CHECKING:
    from mlflow import MlflowClient

# MLflow's defaults wait four minutes for a server that is down. That suits the end of a run, and not its start.
_IMPATIENT = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1", "MLFLOW_HTTP_REQUEST_TIMEOUT": "10"}
# The catalogue, of language models, is fetched from GitHub. The job runner is several more processes.
_UI_SETTINGS = "MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI= MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false"


class Store:
    def __init__(self, lake_location: str) -> None:
        tracking, registry = (os.environ.get(f"MLFLOW_{name}_URI", "") for name in ("TRACKING", "REGISTRY"))
        if registry and not tracking:
            raise RefusedError("MLFLOW_REGISTRY_URI is set without MLFLOW_TRACKING_URI. Set both, or neither.")
        own = None if storage.is_remote(lake_location) else Folder(lake_location)
        # The variables may name the lake's own database, for the sake of plain MLflow.
        is_own = own and all(not uri or sqlite_file(uri) == own.database.resolve() for uri in (tracking, registry))
        self.folder = own if is_own else None
        """The lake's own MLflow, unless another is set."""
        self.tracking = self.folder.uri if self.folder else tracking
        self.registry = self.folder.uri if self.folder else registry or tracking
        self.files = self.folder.files if self.folder else files_for(tracking, own)
        """Where new runs keep their files. None leaves that to the server."""

    def __str__(self) -> str:
        return str(self.folder.path) if self.folder else without_credentials(self.registry)

    @property
    def exists(self) -> bool:
        database = sqlite_file(self.registry)
        return not database or database.exists()

    def check_writable(self) -> None:
        for database in filter(None, map(sqlite_file, {self.tracking, self.registry})):
            for path in (database, next(folder for folder in database.parents if folder.exists())):
                if path.exists() and not os.access(path, os.W_OK):
                    raise RefusedError(
                        f"Cannot register a model, because {path} is read-only. Make it writable, or set "
                        "MLFLOW_TRACKING_URI to an MLflow tracking server."
                    )

    @property
    def ui(self) -> str:
        """The command that opens MLflow's UI, or a server's address."""
        if not self.files:
            return without_credentials(self.registry)
        words = ["--backend-store-uri", without_credentials(self.tracking)]
        words += ["--default-artifact-root", self.files, "--no-serve-artifacts"]
        if self.registry != self.tracking:
            words += ["--registry-store-uri", without_credentials(self.registry)]
        own = Path(sys.executable).with_name("mlflow")  # the environment need not be active
        program = str(own) if own.exists() and shutil.which("mlflow") != str(own) else "mlflow"
        return f"{_UI_SETTINGS} {shlex.join([program, 'server', '--host', '127.0.0.1', '--workers', '1', *words])}"

    @contextmanager
    def client(
        self, *, writing: bool = False, failure: type[SlidelakeError] = RefusedError
    ) -> Iterator["MlflowClient"]:
        """Check `exists` before reading, since MLflow creates a database that it does not find."""
        settings = {name: os.environ.get(name, value) for name, value in _IMPATIENT.items() if failure is RefusedError}
        # An option of our own gives us an engine of our own, whatever the calling program has opened.
        uris = [f"{uri}?timeout=60" if self.folder else uri for uri in (self.tracking, self.registry)]
        with quiet_mlflow(**settings):
            from mlflow import MlflowClient
            from mlflow.exceptions import MlflowException
            from sqlalchemy.exc import SQLAlchemyError

            try:
                if self.folder and writing:
                    self.folder.create()
                    self.folder.follow_lake()
                elif self.folder:
                    with suppress(sqlite3.OperationalError):  # a read-only lake
                        self.folder.follow_lake()
                for uri in set(uris):
                    try_database(uri)
                yield MlflowClient(*uris)
            except (MlflowException, SQLAlchemyError, sqlite3.Error, OSError, ImportError) as error:
                # The cause is left out, because a traceback would show the URI's credentials.
                raise failure(without_credentials(self._explain(error))) from None

    def lock(self) -> AbstractContextManager[object]:
        """A server orders its own writers."""
        return self.folder.lock() if self.folder else nullcontext()

    def fetch(self, uri: str, scratch: Path) -> Path:
        """A run's folder on the local disk: in place, or else downloaded. Call it within `client`."""
        from mlflow.artifacts import download_artifacts

        if path := self._local(uri):
            return path
        return Path(download_artifacts(uri, dst_path=str(scratch), tracking_uri=self.tracking))

    def erase(self, uri: str) -> None:
        """Delete a run's folder. Call it within `client`."""
        from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

        if not (path := self._local(uri)):
            get_artifact_repository(uri, tracking_uri=self.tracking).delete_artifacts()
        elif path.exists():
            shutil.rmtree(path)

    def _local(self, uri: str) -> Path | None:
        parts = urlsplit(self.folder.current(uri) if self.folder else uri)
        return Path(unquote(parts.path)) if parts.scheme == "file" else None

    def _explain(self, error: Exception) -> str:
        # A failed request is wrapped many times, and the system's own words are the useful ones.
        root: BaseException = error
        while root.__context__:
            root = root.__context__
        is_network = isinstance(root, ConnectionError | TimeoutError | socket.gaierror)
        cause = without_credentials(root if is_network else error).partition("\n")[0][:400]
        if "out-of-date database schema" in cause:
            return (
                f"The MLflow database in {self} is of another MLflow version. If that was older, back the database up "
                f"and run `mlflow db upgrade {shlex.quote(self.tracking)}`. If it was newer, upgrade MLflow."
            )
        if self.folder:
            return (
                f"Cannot use the model registry in {self}: {cause}\n"
                "Check the folder's permissions and free space. If mlflow.db is damaged, restore it from a copy."
            )
        return (
            f"Cannot use MLflow at {' and '.join(dict.fromkeys([self.tracking, self.registry]))}: {cause}\n"
            "Check that it is running, and MLFLOW_TRACKING_URI and the credentials in the environment."
        )

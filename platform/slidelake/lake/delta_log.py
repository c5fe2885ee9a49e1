"""A Delta table seen as a set of data files, changed by compare-and-swap commits."""

import json
import os
import random
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, Transaction, write_deltalake
from deltalake.exceptions import CommitFailedError, DeltaError, TableNotFoundError
from deltalake.transaction import AddAction, RemoveAction

from slidelake import storage
from slidelake.errors import RefusedError, StoppedError

# Delta fails a commit whose handle missed another commit with the same application id.
# Every commit uses this one, so each succeeds only on top of exactly the version that it saw.
_APPLICATION = "slidelake"
_MAX_ATTEMPTS = 200
# The whole log is kept: it is how clean-up tells a file that was never committed from history.
_PROPERTIES = {"delta.enableExpiredLogCleanup": "false"}


@dataclass(frozen=True)
class DataFile:
    """A Parquet file in a table's folder, and the range of its slide ids, by which queries skip it."""

    path: str
    size: int
    rows: int
    first_id: str
    last_id: str


class DeltaLog:
    def __init__(self, location: str, table: DeltaTable) -> None:
        self.location = location
        self._table = table
        self._version = table.version()

    @classmethod
    def open(cls, location: str) -> "DeltaLog | None":
        if not storage.is_folder(f"{location}/_delta_log"):
            return None
        try:
            return cls(location, DeltaTable(location, storage_options=_storage_options(location)))
        except TableNotFoundError:
            return None
        except (DeltaError, OSError) as error:
            raise RefusedError(f"Cannot open the table {location}: {error}") from error

    @classmethod
    def open_or_create(cls, location: str, schema: pa.Schema, properties: Mapping[str, str]) -> "DeltaLog":
        """If another process creates the table first, its schema and properties stand."""
        if log := cls.open(location):
            return log
        try:
            table = DeltaTable.create(
                location,
                schema,
                configuration={**_PROPERTIES, **properties},
                storage_options=_storage_options(location),
                commit_properties=CommitProperties(max_commit_retries=0),
                raise_if_key_not_exists=False,
            )
        except (DeltaError, OSError) as error:
            if log := cls.open(location):
                return log
            raise RefusedError(f"Cannot create the table {location}: {error}") from error
        return cls(location, table)

    @property
    def version(self) -> int:
        return self._version

    @property
    def properties(self) -> dict[str, str]:
        return self._table.metadata().configuration

    @property
    def schema(self) -> pa.Schema:
        return pa.schema(self._table.schema().to_arrow())

    @cached_property
    def files(self) -> dict[str, DataFile]:
        """The table's data files, by path."""
        actions = pa.table(self._table.get_add_actions(flatten=True))
        names = ("path", "size_bytes", "num_records", "min.slide_id", "max.slide_id")
        columns = [
            actions[name].to_pylist() if name in actions.schema.names else [None] * len(actions) for name in names
        ]
        return {row[0]: DataFile(*row) for row in zip(*columns, strict=True)}

    def dataset(self) -> Any:
        """The table as a pyarrow dataset."""
        from pyarrow.fs import SubTreeFileSystem

        system, path = storage.filesystem(self.location)
        return self._table.to_pyarrow_dataset(filesystem=SubTreeFileSystem(path, system))

    def ever_committed(self) -> set[str]:
        """The paths of the data files of every version."""
        commits = (
            file for file in storage.list_files(f"{self.location}/_delta_log") if file.location.endswith(".json")
        )
        actions = (json.loads(line) for file in commits for line in storage.read_bytes(file.location).splitlines())
        return {action[kind]["path"] for action in actions for kind in ("add", "remove") if kind in action}

    def attempts(self) -> Iterator[None]:
        """Loop over this to work out a change from the latest `files`, and leave once `commit` accepts it."""
        for attempt in range(_MAX_ATTEMPTS):
            time.sleep(random.uniform(0, min(1, 0.02 * attempt)))
            self.refresh()
            yield
        raise StoppedError(f"Other writers kept {self.location} too busy to commit to. Run again.")

    def refresh(self) -> None:
        # Delta would happily write the next version into the empty folder of a removed table.
        if not storage.find_file(f"{self.location}/_delta_log/{self._version:020}.json"):
            raise StoppedError(f"The table {self.location} was removed while this command was using it.")
        self._table.update_incremental()
        if self._table.version() != self._version:
            self._version = self._table.version()
            vars(self).pop("files", None)

    def commit(self, add: Sequence[DataFile], remove: Sequence[DataFile]) -> bool:
        """Swap files atomically. False, with nothing changed, if someone has committed since `refresh`."""
        if not add and not remove:
            return True
        with ThreadPoolExecutor(16) as pool:
            look = pool.map if storage.is_remote(self.location) else map
            stored = list(look(storage.find_file, [f"{self.location}/{file.path}" for file in add]))
        for file, found in zip(add, stored, strict=True):  # Delta itself checks nothing
            if not found or found.size != file.size:
                raise StoppedError(f"{self.location}/{file.path} is missing or cut short, so it was not committed.")
        files, now = self.files, time.time_ns() // 10**6
        actions: list[AddAction | RemoveAction] = [RemoveAction(f.path, True, now, f.size, {}) for f in remove]
        actions += [AddAction(f.path, f.size, {}, now, True, _statistics(f)) for f in add]
        properties = CommitProperties(app_transactions=[Transaction(_APPLICATION, self._version + 1)])
        try:
            self._table.create_write_transaction(actions, "append", self._table.schema(), commit_properties=properties)
        except CommitFailedError:
            return False
        # Keeping `files` current by hand saves listing 100,000 of them after each commit.
        self._version += 1
        for file in remove:
            del files[file.path]
        files.update({file.path: file for file in add})
        return True


def overwrite(location: str, rows: pa.Table) -> None:
    """A new version that holds just `rows`, whatever columns the last one had."""
    try:
        write_deltalake(
            location, rows, mode="overwrite", schema_mode="overwrite", storage_options=_storage_options(location)
        )
    except (DeltaError, OSError) as error:
        raise RefusedError(f"Cannot write the table {location}: {error}") from error


def _statistics(file: DataFile) -> str:
    bounds = {"minValues": {"slide_id": file.first_id}, "maxValues": {"slide_id": file.last_id}}
    return json.dumps({"numRecords": file.rows, **bounds, "nullCount": {"slide_id": 0}})


def _storage_options(location: str) -> dict[str, str] | None:
    """pyarrow takes an http:// endpoint as meant. Delta has to be told."""
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    if location.startswith("s3://") and endpoint:
        return {"AWS_ENDPOINT_URL": endpoint, "AWS_ALLOW_HTTP": str(endpoint.startswith("http://")).lower()}
    return None

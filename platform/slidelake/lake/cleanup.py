"""Deleting what a lake does not need: a whole set, files that were never committed, or history."""

import time

from pyarrow.fs import FileSelector

from slidelake import storage
from slidelake.lake.bags import PREVIEW_FOLDER
from slidelake.lake.delta_log import DeltaLog
from slidelake.lake.feature_set import FeatureSet
from slidelake.lake.lake import Lake
from slidelake.storage import File


def remove_set(lake: Lake, name: str, vectors_kind: str) -> None:
    """The ledger goes first. Cut short there, what remains is still a whole set."""
    for kind in ("slides", vectors_kind):
        remove_table(lake.table(kind, name))


def remove_table(location: str) -> None:
    for folder in (f"{location}/_delta_log", location):
        if storage.is_folder(folder):
            system, path = storage.filesystem(folder)
            system.delete_dir(path)


def find_garbage(features: FeatureSet, *, older_than_s: float, purge_history: bool) -> list[File]:
    """A set's unused data files, and the pictures that no slide shows."""
    cutoff_ns = time.time_ns() - older_than_s * 1e9
    previews = _data_files(f"{features.slides_location}/{PREVIEW_FOLDER}")
    logs = [features.tiles, *([features.ledger.log] if features.ledger else [])]
    garbage = [
        file for log in logs for file in find_unused(log, older_than_s=older_than_s, purge_history=purge_history)
    ]
    features.tiles.refresh()
    shown = {record.preview for record in features.records().values()}
    garbage += [
        f for path, f in previews.items() if f"{PREVIEW_FOLDER}/{path}" not in shown and f.modified_ns < cutoff_ns
    ]
    return garbage


def find_unused(log: DeltaLog, *, older_than_s: float, purge_history: bool) -> list[File]:
    """Files that no version uses, or with `purge_history` that the latest does not.

    A running job's files are uncommitted for seconds, so only older ones are taken for orphans.
    """
    cutoff_ns = time.time_ns() - older_than_s * 1e9
    # Listing comes before reading the log, so a file committed meanwhile is seen as committed.
    listing = _data_files(log.location)
    committed = _committed(log)
    return [
        file
        for path, file in listing.items()
        if path not in log.files and (purge_history if path in committed else file.modified_ns < cutoff_ns)
    ]


def delete_files(files: list[File]) -> None:
    for file in files:
        system, path = storage.filesystem(file.location)
        system.delete_file(path)


def _committed(log: DeltaLog) -> set[str]:
    committed = log.ever_committed()
    log.refresh()  # afterwards, so that every file found above is current or truly history
    return committed


def _data_files(folder: str) -> dict[str, File]:
    """The files in `folder` of the kinds that slidelake writes, by name."""
    system, path = storage.filesystem(folder)
    return {
        info.base_name: File(f"{folder}/{info.base_name}", info.size, info.mtime_ns)
        for info in system.get_file_info(FileSelector(path, allow_not_found=True))
        if info.is_file and info.extension in ("parquet", "webp", "part")
    }

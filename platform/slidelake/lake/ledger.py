"""`slides/SET`: one row per slide, kept in few files however many commits there are."""

from collections.abc import Mapping

import pyarrow as pa

from slidelake.lake import parquet
from slidelake.lake.delta_log import DeltaLog
from slidelake.lake.records import RECORD_SCHEMA, SlideRecord

# A commit rewrites the files that are smaller than this, and those with a row that changes.
_FULL_FILE_ROWS = 256


class Ledger:
    def __init__(self, log: DeltaLog) -> None:
        self.log = log
        self._contents: dict[str, dict[str, SlideRecord]] = {}

    def records(self) -> dict[str, SlideRecord]:
        """The rows at the log's current version, by slide id."""
        self._contents = {path: self._contents.get(path) or self._read(path) for path in self.log.files}
        records: dict[str, SlideRecord] = {}
        for rows in self._contents.values():
            records.update(rows)
        return records

    def commit(self, changes: Mapping[str, SlideRecord | None]) -> bool:
        """Set, or with None delete, rows of what `records` last gave. False if that is out of date."""
        if not changes:
            return True
        rewritten = [
            path
            for path, rows in self._contents.items()
            if len(rows) < _FULL_FILE_ROWS or not rows.keys().isdisjoint(changes)
        ]
        merged = {slide_id: row for path in rewritten for slide_id, row in self._contents[path].items()} | dict(changes)
        kept = {slide_id: row for slide_id, row in sorted(merged.items()) if row}
        added = []
        if kept:
            rows = pa.Table.from_pylist([vars(row) for row in kept.values()], RECORD_SCHEMA)
            added.append(parquet.write_file(self.log.location, parquet.new_path(), rows, compression="zstd"))
            self._contents[added[0].path] = kept
        return self.log.commit(added, [self.log.files[path] for path in rewritten])

    def _read(self, path: str) -> dict[str, SlideRecord]:
        rows = parquet.open_file(self.log.location, path).read(RECORD_SCHEMA.names, use_threads=False)
        return {row["slide_id"]: SlideRecord(**row) for row in rows.to_pylist()}

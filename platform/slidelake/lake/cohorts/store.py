"""`cohorts/C` in the lake."""

import pyarrow as pa

from slidelake.lake.cohorts.ids import slide_id
from slidelake.lake.cohorts.sheet import CASE, SLIDE
from slidelake.lake.delta_log import DeltaLog, overwrite
from slidelake.lake.embedding_table import EmbeddingTable
from slidelake.lake.feature_set import FeatureSet
from slidelake.lake.lake import Lake
from slidelake.reports.cohort import CohortStatus, Coverage


def write_cohort(lake: Lake, name: str, rows: pa.Table) -> None:
    """In place of what the name had, which stays in the table's history."""
    lake.create()
    overwrite(lake.table("cohorts", name), rows)


def describe(name: str, rows: pa.Table) -> CohortStatus:
    slides, patients = (len({*rows[k].to_pylist()} - {None}) if k in rows.column_names else 0 for k in (SLIDE, CASE))
    return CohortStatus(name, len(rows), slides, patients)


def describe_all(lake: Lake) -> list[CohortStatus]:
    found = []
    for name in lake.names("cohorts"):
        if log := DeltaLog.open(lake.table("cohorts", name)):
            found.append(describe(name, log.dataset().to_table([k for k in (SLIDE, CASE) if k in log.schema.names])))
    return found


def coverage(lake: Lake, rows: pa.Table) -> list[Coverage]:
    """How the cohort's slides meet each feature set's. A table of patients alone has none to match."""
    if SLIDE not in rows.column_names:
        return []
    listed = set(rows[SLIDE].to_pylist()) - {None}
    found = []
    for features in FeatureSet.find_all(lake):
        done = {slide_id(record.slide_id) for record in features.records().values() if record.status == "done"}
        found.append(Coverage(features.name, len(listed & done), sorted(listed - done), len(done - listed)))
    for table in EmbeddingTable.find_all(lake):
        if table.origin.images and not listed.isdisjoint(held := set(table.fingerprints())):
            found.append(Coverage(table.name, len(listed & held), sorted(listed - held), len(held - listed)))
    return found

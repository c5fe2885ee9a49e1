"""`predictions/P`: what a model said of each slide or, for survival, of each patient."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from slidelake.arrays import Floats
from slidelake.errors import RefusedError
from slidelake.lake.delta_log import DeltaLog, overwrite
from slidelake.lake.lake import Lake
from slidelake.models.outcomes import Classes, Outcome

# docs/lake.md describes each column.
_COMMON = {
    "slide_id": pa.string(),
    "case_id": pa.string(),
    "fold": pa.int64(),
    "model": pa.string(),
    "model_version": pa.int64(),
    "target": pa.string(),
    "seen": pa.bool_(),
}
_CLASSES = {
    "label": pa.string(),
    "prediction": pa.string(),
    "probabilities": pa.map_(pa.string(), pa.float64()),
    "threshold": pa.float64(),
}
_SURVIVAL = {
    "time": pa.float64(),
    "event": pa.bool_(),
    "risk": pa.float64(),
    "risk_group": pa.string(),
    "horizon": pa.float64(),
    "survival": pa.float64(),
}


def prediction_rows(outcome: Outcome, scores: Floats, facts: Mapping[str, Any]) -> pa.Table:
    """Each of `facts` is a list with an entry for each row, or one value for all. Absent columns are null."""
    columns = {**facts, "target": outcome.name, **outcome.answer(scores)}
    if isinstance(outcome, Classes):
        columns["probabilities"] = [list(zip(outcome.classes, row, strict=True)) for row in scores.tolist()]
        columns["threshold"] = outcome.threshold
    schema = pa.schema(_COMMON | (_CLASSES if isinstance(outcome, Classes) else _SURVIVAL))
    values = (columns.get(name) for name in schema.names)
    return pa.table([value if isinstance(value, list) else [value] * len(scores) for value in values], schema)


def check_replaceable(lake: Lake, name: str, *, out_of_fold: bool) -> None:
    """Out-of-fold predictions and others never replace each other."""
    lake.check_new_name("predictions", name)
    if not (log := DeltaLog.open(lake.table("predictions", name))):
        return
    first = log.dataset().head(1).to_pylist()
    if first and (first[0].get("fold") is None) == out_of_fold:
        what = (
            "predictions that are not out of fold"
            if out_of_fold
            else f"the out-of-fold predictions of {first[0].get('model')!r}"
        )
        raise RefusedError(
            f"predictions.{name} holds {what}. Choose another --name, or first run "
            f"`slidelake remove predictions.{name} --all`."
        )


def write_predictions(lake: Lake, name: str, parts: Sequence[pa.Table]) -> str:
    """A new version of the table. Gives its name in SQL."""
    overwrite(lake.table("predictions", name), pa.concat_tables(parts))
    return f"predictions.{name}"

"""Turning a file's coordinates into level-0 pixels, or into none where that would take a guess."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slidelake.errors import SlideError
from slidelake.lake.foreign.statements import Statement

_FARTHEST = 2**53
# STAMP knows its own first files by this step between tiles. Their unit is a pixel of a shrunken slide.
_EARLY_STAMP_STEP = 224

NEEDS_RESOLUTION = (
    "Coordinates in microns were left out, since level-0 pixels need the scan's resolution. To add them, run again "
    "with --slide-mpp, or with a manifest that has `path` and `mpp`"
)
UNKNOWN_UNIT = "Coordinates were left out, since the file states no unit and they are not level-0 pixels"
UNSTATED_UNIT = (
    "The file has STAMP's `feats` but states no unit. Its coordinates are kept as they are, as level-0 pixels"
)


class Placed(NamedTuple):
    coords: NDArray[np.int64] | None
    note: str | None = None


def place(coords: NDArray[Any], rows: int, statement: Statement, scan_mpp: float | None) -> Placed:
    if coords.shape not in ((rows, 2), (1, rows, 2)) or coords.dtype.kind not in "fiu":
        raise SlideError(
            f"It has {rows:,} rows of features, and {coords.dtype.name} coordinates of shape {list(coords.shape)}. "
            "Make it again, with one x and y for each row."
        )
    exact = coords.reshape(rows, 2).astype(np.float64)
    if not (np.abs(exact) < _FARTHEST).all():
        raise SlideError("Its coordinates hold NaN or impossible values. Make it again.")
    if statement.unit == "um":
        return Placed(np.rint(exact / scan_mpp).astype(np.int64)) if scan_mpp else Placed(None, NEEDS_RESOLUTION)
    if (exact != np.rint(exact)).any() or (not statement.unit and _step(exact) == _EARLY_STAMP_STEP):
        return Placed(None, UNKNOWN_UNIT)
    return Placed(exact.astype(np.int64), None if statement.unit else UNSTATED_UNIT)


def _step(coords: NDArray[np.float64]) -> float:
    """The least distance between two rows or two columns of tiles."""
    return float(min(np.diff(np.unique(axis)).min(initial=np.inf) for axis in coords.T))

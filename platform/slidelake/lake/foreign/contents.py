"""What a feature file holds, whatever its format, and the limits on what is read."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from slidelake.errors import SlideError

FEATURE_KEYS = ("features", "feats", "embeddings", "embedding", "feature", "vector")
COORD_KEYS = ("coords", "coordinates")

MAX_VALUES = 1 << 30  # 4 GiB as float32
MAX_BYTES = 8 * MAX_VALUES
MAX_DIMENSION = 200_000  # a row group's values must stay countable in 32 bits


@dataclass(frozen=True)
class Contents:
    """Arrays as the file has them. When only the header was asked for, they may be None."""

    shape: tuple[int, ...]
    dtype: str
    values: NDArray[Any] | None = None
    coords: NDArray[Any] | None = None
    attributes: Mapping[str, Any] = field(default_factory=dict)


def first_of(keys: Collection[str], names: Collection[Any]) -> str | None:
    return next((key for key in keys if key in names), None)


def choose(keys: Collection[str], names: Collection[Any]) -> str:
    """The first of `keys` among the `names` in a file."""
    if key := first_of(keys, names):
        return key
    if keys == FEATURE_KEYS and first_of(COORD_KEYS, names) and len(names) == 1:
        raise SlideError("It holds coordinates and no features. Give the folder that the encoder wrote.")
    held = ", ".join(repr(name)[:40] for name in list(names)[:6]) or "nothing"
    raise SlideError(f"It holds {held}, and none of {', '.join(keys)}. Save the array under one of those names.")


def check_size(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Call it before reading: a header of a few bytes can claim any size."""
    if math.prod(shape) > MAX_VALUES:
        raise SlideError(
            f"It claims an array of shape {list(shape)}, and the limit is {MAX_VALUES:,} values. "
            "If it is not damaged, split it."
        )
    return shape

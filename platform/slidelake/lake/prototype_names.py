"""The names that a user gave to prototypes. They belong to the values, and so serve every model that has them."""

import hashlib
import json
from collections.abc import Mapping

import numpy as np

from slidelake import storage
from slidelake.errors import RefusedError
from slidelake.lake.lake import Lake
from slidelake.models.pooling.pooler import Pooler, PrototypePooler


def identity(pooler: PrototypePooler) -> str:
    """It starts with a letter, so that no spreadsheet takes it for a number."""
    values = np.ascontiguousarray(pooler.prototypes, "<f4")
    return "p" + hashlib.sha256(repr(values.shape).encode() + values.tobytes()).hexdigest()[:16]


def read_names(lake: Lake, pooler: Pooler | None) -> dict[int, str]:
    """By the prototype's number. A damaged file names none, which must not cost a training run its report."""
    if not isinstance(pooler, PrototypePooler):
        return {}
    try:
        names = json.loads(storage.read_bytes(_location(lake, pooler)))
        return {int(number): str(name) for number, name in names.items()}
    except (FileNotFoundError, ValueError, AttributeError):
        return {}


def write_names(lake: Lake, pooler: PrototypePooler, names: Mapping[int, str]) -> None:
    named = {number: name for number, name in sorted(names.items()) if name}
    try:
        storage.write_bytes(_location(lake, pooler), json.dumps(named).encode())
    except OSError as error:
        raise RefusedError(f"Cannot keep the names in the lake {lake.location}: {storage.explain(error)}") from error


def _location(lake: Lake, pooler: PrototypePooler) -> str:
    return f"{lake.location}/prototypes/{identity(pooler)}.json"

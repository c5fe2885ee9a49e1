"""A row of `slides/SET`: what became of one slide."""

from dataclasses import dataclass
from typing import Literal, get_args, get_type_hints

import pyarrow as pa

Status = Literal["done", "empty", "failed"]


@dataclass(frozen=True)
class SlideRecord:
    """docs/lake.md describes each column."""

    slide_id: str
    status: Status
    error: str | None = None
    n_tiles: int = 0
    n_unreadable: int = 0
    tile_px: int | None = None
    mpp: float | None = None
    mpp_source: str | None = None
    source: str | None = None
    fingerprint: str | None = None
    reader: str | None = None
    precision: str | None = None
    decoding: str | None = None
    cosine: float | None = None
    width: int | None = None
    height: int | None = None
    tissue_mm2: float | None = None
    ink_mm2: float | None = None
    mask_fingerprint: str | None = None
    size: int | None = None
    modified_ns: int | None = None
    file: str | None = None
    preview: str | None = None


def _column_type(hint: object) -> pa.DataType:
    kinds = (hint, *get_args(hint))
    return pa.int64() if int in kinds else pa.float64() if float in kinds else pa.string()


RECORD_SCHEMA = pa.schema({name: _column_type(hint) for name, hint in get_type_hints(SlideRecord).items()})

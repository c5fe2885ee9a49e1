"""Reading a manifest: a table of slides, as people and spreadsheets save it."""

from dataclasses import dataclass
from posixpath import dirname, isabs
from unicodedata import normalize

from slidelake import storage
from slidelake.csv_rows import column_key, read_rows
from slidelake.errors import RefusedError
from slidelake.storage import File

_COLUMNS = ("path", "slide_id", "mpp", "mask")
# A column that is ignored for its spelling would silently change the result.
_SPELLINGS = {"slideid": "slide_id"}
_SPELLINGS |= dict.fromkeys(("masks", "maskpath", "maskfile", "tissuemask"), "mask")
_SPELLINGS |= dict.fromkeys(("slidempp", "micronsperpixel"), "mpp")
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}
_MAX_BYTES = 256 << 20


@dataclass(frozen=True)
class ManifestRow:
    place: str  # the file and line, for messages
    path: str
    slide_id: str | None
    mpp: float | None
    mask: str | None
    columns: frozenset[str]


def read_manifest(file: File) -> list[ManifestRow]:
    """The rows below the header. Paths are relative to the manifest; other columns are ignored."""
    if file.size > _MAX_BYTES:
        raise RefusedError(f"{file.location} is over {_MAX_BYTES >> 20} MB, too large for a manifest. Split it.")
    rows = read_rows(file.location, storage.read_bytes(file.location), lambda cells: "path" in map(_column_name, cells))
    if not rows:
        raise RefusedError(
            f"{file.location} has no `path` column. A manifest has `path`, and optionally `slide_id`, `mpp` and `mask`."
        )
    header = list(map(_column_name, rows.header[1]))
    if repeated := [name for name in _COLUMNS if header.count(name) > 1]:
        raise RefusedError(f"{file.location}, line {rows.header[0]}: two columns are named {repeated[0]}.")
    return [_parse_row(file.location, line, header, cells) for line, cells in rows.body]


def _column_name(cell: str) -> str:
    return _SPELLINGS.get(column_key(cell), column_key(cell))


def _parse_row(location: str, line: int, header: list[str], cells: list[str]) -> ManifestRow:
    place = f"{location}, line {line}"
    values = dict(zip(header, cells, strict=True))
    if not values["path"]:
        raise RefusedError(f"{place} has no path. Fill it in, or delete the row.")
    mask = values.get("mask", "")
    return ManifestRow(
        place=place,
        path=_beside(location, values["path"]),
        slide_id=values.get("slide_id") or None,
        mpp=_parse_mpp(place, values.get("mpp", "")),
        mask=None if mask.lower() in _MISSING else _beside(location, mask),
        columns=frozenset(header).intersection(_COLUMNS),
    )


def _parse_mpp(place: str, text: str) -> float | None:
    if text.lower() in _MISSING:
        return None
    try:
        # No resolution is in the thousands, so a comma can only be a decimal one.
        mpp = float(normalize("NFKC", text).replace(",", "."))
    except ValueError:
        mpp = 0
    if not 0.01 <= mpp <= 100:
        raise RefusedError(f"{place}: mpp is {text!r}. Give the scan's microns per pixel, such as 0.25.")
    return mpp


def _beside(manifest: str, path: str) -> str:
    anchored = storage.is_remote(path) or isabs(path) or path.startswith("~")
    return storage.locate(path if anchored else f"{dirname(manifest)}/{path.removeprefix('./')}")

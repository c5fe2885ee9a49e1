"""Ids of slides and patients. They are text, whatever they look like."""

import re
from posixpath import splitext

from slidelake.errors import RefusedError
from slidelake.lake.cohorts.values import is_missing
from slidelake.slides.file_kinds import EXTENSIONS

# The first that a file has is used. GDC's `case_id` is a UUID, beside the barcode; a `slide` may be a mere number.
SLIDE_NAMES = ("slide_id", "slide_name", "filename", "image_id", "slide")
CASE_NAMES = ("case_submitter_id", "cases.submitter_id", "bcr_patient_barcode", "case_id", "patient_id", "patient")

_FEATURES = {".h5", ".hdf5", ".pt", ".pth", ".npy", ".parquet"}
_NO_RECORD = re.compile(r"(?i)((grand |sub-?)?totals?|sum|mean|median|average)\s*(\(.*\))?:?|CDE_ID:.*")
_TCGA = re.compile(r"TCGA[-.]([0-9A-Z]{2})[-.]([0-9A-Z]{4})(?![0-9A-Z])", re.IGNORECASE)


def slide_id(text: str) -> str | None:
    """A file's name loses its folder and its extension. Any other dot belongs to the id."""
    base, extension = splitext(text)
    if extension.lower() in EXTENSIONS | _FEATURES:
        return re.sub(r"(?i)\.ome$", "", re.split(r"[/\\]", base)[-1]) or None
    return text if _is_id(text) else None


def slide_ids(place: str, cells: list[str]) -> list[str | None]:
    ids = list(map(slide_id, cells))
    paths: dict[str | None, str] = {}
    for found, cell in zip(ids, cells, strict=True):
        if _folder(cell) and _folder(paths.setdefault(found, cell)) != _folder(cell):
            raise RefusedError(
                f"{place}: {paths[found]} and {cell} are both the slide {found!r}. Add a slide_id column."
            )
    return ids


def _folder(text: str) -> str:
    return text.replace("\\", "/").rpartition("/")[0] if slide_id(text) not in (text, None) else ""


def patient_id(text: str) -> str | None:
    """A TCGA sample's barcode stands for its patient's, or two samples would pass for two people."""
    return (_barcode(text) or text) if _is_id(text) else None


def patient_of(slide: str | None, pattern: re.Pattern[str] | None) -> str | None:
    """A TCGA barcode's patient; else the pattern's first group, or all that it matches."""
    found = pattern.search(slide) if slide and pattern else None
    return _barcode(slide or "") or (found and found[min(1, found.re.groups)]) or None


def tcga_site(patient: str) -> str | None:
    """The barcode's tissue source site."""
    found = _TCGA.match(patient)
    return found[1].upper() if found else None


def is_no_record(text: str) -> bool:
    """Whether an id cell marks its row as a total, or as one of TCGA's further header rows."""
    return bool(_NO_RECORD.fullmatch(text))


def _is_id(text: str) -> bool:
    return not is_missing(text) and any(map(str.isalnum, text))


def _barcode(text: str) -> str | None:
    found = _TCGA.match(text)
    return f"TCGA-{found[1]}-{found[2]}".upper() if found else None

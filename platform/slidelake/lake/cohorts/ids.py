"""Ids of slides and patients. They are text, whatever they look like."""

import re
from posixpath import splitext

from slidelake.lake.cohorts.values import is_missing
from slidelake.slides.file_kinds import EXTENSIONS

SLIDE_NAMES = ("slide_id", "slide", "slide_name", "filename", "image_id")
CASE_NAMES = ("case_id", "bcr_patient_barcode", "patient_id", "patient", "case_submitter_id", "case")

_FEATURES = {".h5", ".hdf5", ".pt", ".pth", ".npy", ".parquet"}
_FOOTER = re.compile(r"((grand |sub-?)?totals?|sum|mean|median|average)?\W*", re.IGNORECASE)
_TCGA = re.compile(r"TCGA[-.]([0-9A-Z]{2})[-.]([0-9A-Z]{4})(?![0-9A-Z])", re.IGNORECASE)


def slide_id(text: str) -> str | None:
    """A file's name loses its folder and its extension. Any other dot belongs to the id."""
    base, extension = splitext(text)
    if extension.lower() in EXTENSIONS | _FEATURES:
        return re.sub(r"(?i)\.ome$", "", re.split(r"[/\\]", base)[-1]) or None
    return text if _is_id(text) else None


def patient_id(text: str) -> str | None:
    """A TCGA sample's barcode stands for its patient's, or two samples would pass for two people."""
    return (_barcode(text) or text) if _is_id(text) else None


def patient_of(slide: str | None, pattern: re.Pattern[str] | None) -> str | None:
    """The pattern's first group, or all that it matches; else a TCGA barcode's patient."""
    if slide and pattern:
        found = pattern.search(slide)
        return (found[1 if pattern.groups else 0] or None) if found else None
    return _barcode(slide or "")


def _is_id(text: str) -> bool:
    return not is_missing(text) and not _FOOTER.fullmatch(text)


def _barcode(text: str) -> str | None:
    found = _TCGA.match(text)
    return f"TCGA-{found[1]}-{found[2]}".upper() if found else None

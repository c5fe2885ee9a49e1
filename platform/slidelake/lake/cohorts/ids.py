"""Ids of slides and patients. They are text, whatever they look like."""

import re
from posixpath import splitext

from slidelake.csv_rows import Row
from slidelake.errors import RefusedError
from slidelake.lake.cohorts.values import is_missing
from slidelake.slides.file_kinds import EXTENSIONS

# The first that a file has is used. GDC's `case_id` is a UUID, beside the barcode; a `slide` may be a mere number.
SLIDE_NAMES = ("slide_id", "slide_name", "filename", "image_id", "slide")
CASE_NAMES = ("case_submitter_id", "cases.submitter_id", "bcr_patient_barcode", "case_id", "patient_id", "patient")

_FEATURES = {".h5", ".hdf5", ".pt", ".pth", ".npy", ".parquet"}
_NO_RECORD = re.compile(
    r"(?i)((grand |sub-?)?totals?|sum|count|(mean|median|average)( ?(±|\+/-) ?\w+)?|mode|minimum|maximum|range|variance"
    r"|(standard|std?\.?) ?(dev(iation)?|err(or)?)\.?|n ?= ?\d+|(25|50|75) ?%)\s*(\(.*\))?:?|CDE_ID:.*"
)
_SHORT_STATISTIC = re.compile(r"(?i)(n|s\.?d|s\.?e\.?m?|std|min|max|avg|iqr)\.?\s*(\(.*\))?:?")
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


def record_rows(place: str, rows: list[Row], id_columns: list[int]) -> list[Row]:
    """The rows that are a slide's or a patient's: not totals, statistics, footnotes or TCGA's further header rows."""
    ids = {line: [cells[at] for at in id_columns] for line, cells in rows}
    ids = {
        line: row for line, row in ids.items() if any(map(patient_id, row)) and not any(map(_NO_RECORD.fullmatch, row))
    }
    doubtful = {line: at for line, row in ids.items() if (at := _short_statistic(row)) is not None}
    certain = [line for line in ids if line not in doubtful]
    # Among initials or first names, SD and Max may be people.
    lettered = [2 * sum(ids[line][at].isalpha() for line in certain) > len(certain) for at in range(len(id_columns))]
    for line, at in doubtful.items():
        if not lettered[at]:
            del ids[line]
        elif line > certain[-1]:
            raise RefusedError(
                f"{place}, line {line}: {ids[line][at]!r} may be an id or a statistic below the table. "
                "Delete the row, or if it is an id move it up."
            )
    return [row for row in rows if row[0] in ids]


def _short_statistic(ids: list[str]) -> int | None:
    """Which of a row's id cells has a word such as SD, if no other cell names a slide or patient."""
    worded = [at for at, text in enumerate(ids) if _is_id(text) and any(map(str.isalpha, text))]
    return worded[0] if worded and all(_SHORT_STATISTIC.fullmatch(ids[at]) for at in worded) else None


def _is_id(text: str) -> bool:
    return not is_missing(text) and any(map(str.isalnum, text))


def _barcode(text: str) -> str | None:
    found = _TCGA.match(text)
    return f"TCGA-{found[1]}-{found[2]}".upper() if found else None

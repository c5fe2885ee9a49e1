"""Splits that come as files, in CLAM's layout or PANTHER's."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from posixpath import basename, dirname

import numpy as np

from slidelake import storage
from slidelake.csv_rows import Rows, column_key, read_rows
from slidelake.errors import RefusedError
from slidelake.evaluation.splits import Fold
from slidelake.lake.cohorts import ids
from slidelake.models.covariates import plain
from slidelake.study.cases import Cases

_PARTS = ("train", "val", "test")
_SPELLINGS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
_BESIDE_CLAMS = re.compile(r"_(bool|descriptor)\.\w+$", re.IGNORECASE)
_LARGEST_FILE = 512 << 20

_Listed = tuple[str, str | None]  # an id, and its patient's if the file has that too


@dataclass(frozen=True)
class Supplied:
    folds: list[Fold]
    unmatched: list[str]
    """The ids that are not among the cases."""


def read_splits(given: str | Path, cases: Cases, *, per_patient: bool) -> Supplied:
    """A CSV file with columns train, val and test is a fold. So is a folder with train.csv, val.csv and test.csv."""
    location = storage.locate(given)
    try:
        single = storage.find_file(location)
        files = [single] if single else storage.list_files(location) if storage.is_folder(location) else []
        listed = _read_folds(file for file in files if re.search(r"(?i)\.[ct]sv$", file.location))
    except OSError as error:
        raise RefusedError(f"Cannot read the splits in {location}: {storage.explain(error)}") from error
    if not listed:
        raise RefusedError(
            f"{location} has no splits. Give CLAM's splits_0.csv and so on, with columns train, val and test, or "
            "PANTHER's folders with train.csv and test.csv."
        )

    by_slide, by_patient = _places(cases)
    folds, unmatched = [], set()
    for place in sorted(listed, key=_in_counting_order):
        rows: dict[str, set[int]] = {part: set() for part in _PARTS}
        for part, entries in listed[place].items():
            for text, patient in entries:
                # pandas writes 1080.0 for 1080 in a column that it has padded.
                found = _find(text, by_slide, by_patient) or _find(text.removesuffix(".0"), by_slide, by_patient)
                found = found or (by_patient.get(plain(patient)) if patient and per_patient else None)
                rows[part].update(found or ())
                unmatched |= set() if found else {text}
        for part in ("train", "test"):
            if not rows[part]:
                example = f", such as {entries[0][0]!r}," if (entries := listed[place].get(part, [])) else ""
                raise RefusedError(f"{place} lists no {part} slide{example} that is among the cohort's usable slides.")
        folds.append(Fold(**{part: np.array(sorted(rows[part]), int) for part in _PARTS}))
    return Supplied(folds, sorted(unmatched))


def _read_folds(files: Iterable[storage.File]) -> dict[str, dict[str, list[_Listed]]]:
    folds: dict[str, dict[str, list[_Listed]]] = {}
    for file in files:
        place = file.location
        if _BESIDE_CLAMS.search(place):
            continue
        if file.size > _LARGEST_FILE:
            raise RefusedError(f"{place} is over {_LARGEST_FILE >> 20} MB, which is too large for a split.")
        data = storage.read_bytes(place)
        if (part := _part(basename(place).rpartition(".")[0])) in _PARTS:
            folds.setdefault(dirname(place), {})[part] = _listed_ids(place, data)
        elif rows := read_rows(place, data, lambda cells: {"train", "test"} <= set(map(_part, cells))):
            folds[place] = {
                part: [(cells[at], None) for _, cells in rows.body if cells[at]]
                for at, part in enumerate(map(_part, rows.header[1]))
                if part in _PARTS
            }
        elif basename(place).lower().startswith("split"):
            raise RefusedError(f"{place} has no header with the columns train and test.")
    return folds


def _listed_ids(place: str, data: bytes) -> list[_Listed]:
    names = [*ids.SLIDE_NAMES, *ids.CASE_NAMES]
    rows = read_rows(place, data, lambda cells: bool({*map(column_key, cells)} & {*map(column_key, names)}))
    if not rows:
        raise RefusedError(f"{place} has no column slide_id or case_id.")
    slides, patients = _first_column(rows, ids.SLIDE_NAMES), _first_column(rows, ids.CASE_NAMES)
    return [(slide or patient, patient) for slide, patient in zip(slides, patients, strict=True) if slide or patient]


def _first_column(rows: Rows, names: Sequence[str]) -> list[str]:
    keys = list(map(column_key, rows.header[1]))
    at = next((keys.index(key) for key in map(column_key, names) if key in keys), None)
    return ["" if at is None else cells[at] for _, cells in rows.body]


def _places(cases: Cases) -> tuple[Mapping[str, list[int]], Mapping[str, list[int]]]:
    by_slide: dict[str, list[int]] = {}
    by_patient: dict[str, list[int]] = {}
    for row in np.flatnonzero(~cases.external).tolist():
        by_patient.setdefault(plain(cases.patient_ids[row]), []).append(row)
        by_slide |= {ids.slide_id(slide) or slide: [row] for slide in cases.slides[row]}
    folded = Counter(map(plain, by_slide))
    return {plain(slide): rows for slide, rows in by_slide.items() if folded[plain(slide)] == 1} | by_slide, by_patient


def _find(text: str, by_slide: Mapping[str, list[int]], by_patient: Mapping[str, list[int]]) -> list[int] | None:
    """A slide's barcode is not cut to its patient's here: a slide that is absent must not stand for their others."""
    slide = ids.slide_id(text) or ""
    return by_slide.get(slide) or by_slide.get(plain(slide)) or by_patient.get(plain(text))


def _part(name: str) -> str:
    return _SPELLINGS.get(column_key(name), column_key(name))


def _in_counting_order(place: str) -> list[str | int]:
    return [int(piece) if at % 2 else piece for at, piece in enumerate(re.split(r"([0-9]+)", place))]

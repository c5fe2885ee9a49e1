"""What a cohort's columns mean to a study: labels, survival, covariates and sites."""

import math
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from typing import Any

import pyarrow as pa

from slidelake.csv_rows import column_key
from slidelake.errors import RefusedError, suggest
from slidelake.lake.cohorts.ids import tcga_site
from slidelake.lake.cohorts.selection import Selection
from slidelake.lake.cohorts.sheet import CASE, SLIDE
from slidelake.lake.cohorts.values import stray_text
from slidelake.models.covariates import plain

MOST_CLASSES = 200
MOST_LEVELS = 100
BARCODE = "the TCGA barcode"

_SITE_NAMES = ("site", "tissue_source_site", "center", "centre", "hospital", "institution")
_FLAGS = {"1": True, "true": True, "yes": True, "y": True, "0": False, "false": False, "no": False, "n": False}
_EVENTS = dict.fromkeys(("dead", "deceased", "died", "event"), True)
_EVENTS |= dict.fromkeys(("alive", "living", "censored"), False)


def texts(selection: Selection, name: str) -> list[str | None]:
    """1.0 is spelt 1, so that a label does not depend on whether its column had gaps."""
    return [
        value if value is None else str(int(value) if isinstance(value, float) and value.is_integer() else value)
        for value in selection.rows[selection.column(name)].to_pylist()
    ]


def numbers(selection: Selection, name: str) -> list[float | None]:
    column = selection.rows[selection.column(name)]
    if column.type == pa.string() and column.null_count < len(column):
        example = stray_text(column.to_pylist()) or column.drop_null()[0].as_py()
        raise RefusedError(
            f"The column {name} must hold numbers, and has {example!r}. Mend it and load the cohort again."
        )
    return [None if value is None or not math.isfinite(value) else float(value) for value in column.to_pylist()]


def classes_of(name: str, labels: Sequence[str | None], given: Sequence[str]) -> list[str]:
    """`given`, or else the labels in order: of their values, if all are numbers."""
    found = {plain(label): label for label in labels if label is not None}
    if len(found) > MOST_CLASSES:
        raise RefusedError(f"The column {name} has {len(found):,} values, and a label may have {MOST_CLASSES} classes.")
    if len(found) < 2:
        what = f"only the class {next(iter(found.values()))!r}" if found else "no value"
        raise RefusedError(f"The column {name} has {what} among these slides. A model needs two classes.")
    if not given:
        try:
            return sorted(found.values(), key=float)
        except ValueError:
            return sorted(found.values())
    keys = list(map(plain, given))
    if len(set(keys)) < len(keys):
        raise RefusedError("--classes names a class twice.")
    if unlisted := [label for key, label in found.items() if key not in keys]:
        advice = suggest(unlisted[0], given) or " List it, or leave its rows out with --where."
        raise RefusedError(f"The column {name} has {unlisted[0]!r}, which --classes lacks.{advice}")
    return [found.get(key, label) for key, label in zip(keys, given, strict=True)]


def events(selection: Selection, name: str, *, means_censored: bool) -> list[bool | None]:
    """A word such as `dead` says itself what happened. cBioPortal's `1:DECEASED` is read as 1."""

    def happened(text: str) -> bool:
        word = plain(text).partition(":")[0]
        if word in _FLAGS and not (means_censored and ":" in text):
            return _FLAGS[word] != means_censored
        if (word := plain(text).rpartition(":")[2]) in _EVENTS:
            return _EVENTS[word]
        raise RefusedError(
            f"The column {name} has {text!r}. It must hold 1 and 0, true and false, yes and no, or dead and alive."
        )

    return [None if text is None else happened(text) for text in texts(selection, name)]


def covariate_names(selection: Selection, given: Sequence[str], outcomes: Collection[str]) -> list[str]:
    """Each is a column, a pattern such as `*_mut`, or several of those with commas. A pattern passes over outcomes."""
    barred = {SLIDE, CASE, *map(selection.column, outcomes)}
    names: list[str] = []
    for text in (part.strip() for word in given for part in word.split(",")):
        if {*text} & {*"*?"} and text not in selection.rows.column_names:
            matched = [name for name in selection.rows.column_names if fnmatchcase(name, text) and name not in barred]
            if not matched:
                raise RefusedError(f"--covariates {text} matches no column of the cohort {selection.name!r}.")
            names += matched
        elif (name := selection.column(text)) in barred:
            raise RefusedError(f"{name} cannot be a covariate: it is an id, or what is being predicted.")
        else:
            names.append(name)
    return list(dict.fromkeys(names))


def covariate(selection: Selection, name: str) -> list[Any]:
    column = selection.rows[selection.column(name)]
    if column.type != pa.string():
        return numbers(selection, name)
    values: list[str | None] = column.to_pylist()
    if (cell := stray_text(values)) or len(set(values)) > MOST_LEVELS:
        cause = f"is numbers but for {cell!r}" if cell else f"is text with over {MOST_LEVELS} values"
        raise RefusedError(f"The covariate {name} {cause}. Mend it and load the cohort again, or leave it out.")
    return values


def sites(selection: Selection, name: str | None) -> tuple[str | None, list[str | None]]:
    """Where the sites come from, if anywhere, and each slide's."""
    keys = {column_key(column): column for column in selection.rows.column_names}
    usual = next((keys[key] for key in map(column_key, _SITE_NAMES) if key in keys), None)
    if column := selection.column(name) if name else usual:
        return column, texts(selection, column)
    found = [tcga_site(patient or "") for patient in selection.rows[CASE].to_pylist()]
    return BARCODE if all(found) else None, found

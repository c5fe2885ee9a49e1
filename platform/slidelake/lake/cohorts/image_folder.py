"""A folder of tile images as a table: the ids that `embed --images` gives them, and the labels in their paths."""

import re
from posixpath import basename, dirname

from slidelake.errors import RefusedError
from slidelake.lake.cohorts.ids import patient_of
from slidelake.lake.cohorts.sheet import CASE, SLIDE, Sheet
from slidelake.lake.cohorts.values import Column
from slidelake.slides.tile_images import find_images


def read_folder(folder: str, labels: re.Pattern[str] | None, patients: re.Pattern[str] | None) -> Sheet:
    ids = list(find_images(folder)[0])
    sheet = Sheet(folder, basename(folder), {SLIDE: list(ids)}, slides_from="the images' paths")
    if any(cases := [_patient(image_id, patients) for image_id in ids]):
        sheet.columns[CASE], sheet.patients_from = cases, "the images' paths"
    sheet.columns["label"] = _labels(folder, ids, labels)
    if any(folders := [dirname(image_id) or None for image_id in ids]):
        sheet.columns["folder"] = folders
    return sheet


def _labels(folder: str, ids: list[str], pattern: re.Pattern[str] | None) -> Column:
    if not pattern:
        column = [image_id.partition("/")[0] if "/" in image_id else None for image_id in ids]
        if not any(column):
            raise RefusedError(
                f"The images in {folder} are not in a subfolder for each class. Give --label-pattern, a regular "
                f"expression that finds the label in a name such as {ids[0]!r}."
            )
        return column
    if not any(column := [_find(pattern, image_id) for image_id in ids]):
        raise RefusedError(f"--label-pattern {pattern.pattern!r} finds nothing in names such as {ids[0]!r}.")
    return column


def _patient(image_id: str, pattern: re.Pattern[str] | None) -> str | None:
    barcodes = (patient_of(part, None) for part in reversed(image_id.split("/")))
    return next(filter(None, barcodes), None) or (_find(pattern, image_id) if pattern else None)


def _find(pattern: re.Pattern[str], image_id: str) -> str | None:
    """The file's own name is tried first, or a patient with tiles in two class folders could pass for two people."""
    found = pattern.search(basename(image_id)) or pattern.search(image_id)
    return (found and found[min(1, pattern.groups)]) or None

"""Turning files, folders, globs and manifests into a list of slides with distinct ids."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from fnmatch import fnmatchcase
from posixpath import basename, dirname, splitext

from slidelake import storage
from slidelake.errors import RefusedError
from slidelake.slides.dicom_series import DicomIndex
from slidelake.slides.manifest import ManifestRow, read_manifest
from slidelake.slides.source import Source
from slidelake.storage import File

_DICOM = {".dcm", ".dicom"}
_SLIDES = _DICOM | {
    *(".svs", ".tif", ".tiff", ".btf", ".tf2", ".tf8", ".qptiff", ".ndpi", ".vms", ".vmu"),
    *(".mrxs", ".scn", ".bif", ".svslide", ".czi", ".avs"),
    # No reader opens these. They are listed so that they fail in sight rather than go missing.
    *(".isyntax", ".vsi", ".kfb", ".sdpc"),
}
_IMAGES = {".png", ".jpg", ".jpeg"}
_MANIFESTS = {".csv", ".tsv"}
_SIDECARS = {".xml", ".json", ".geojson", ".ndpa", ".ini", ".txt", ".md", ".md5", ".log", ".pdf", ".db", ".opt"}
_MAX_ID_LENGTH = 255


def find_slides(inputs: Iterable[str | os.PathLike[str]]) -> list[Source]:
    """Every slide that `inputs` name, once each, in their order."""
    locations = [storage.locate(given) for given in inputs]
    dicom = DicomIndex()
    slides: dict[str, Source] = {}
    for location in locations:
        try:
            for source in _expand(location, dicom):
                _check_id(source)
                slides[source.slide_id] = _merge(slides.get(source.slide_id, source), source)
        except OSError as error:
            raise RefusedError(f"Cannot read {location}: {error}") from error
    if not slides:
        raise RefusedError(
            f"No slides in {', '.join(locations[:3]) or 'an empty list'}. Give slide files, "
            "folders that hold them, or a .csv manifest with a `path` column."
        )
    return list(slides.values())


def _expand(location: str, dicom: DicomIndex) -> Iterator[Source]:
    if file := storage.find_file(location):
        if _suffix(file) in _MANIFESTS:
            with ThreadPoolExecutor(16 if storage.is_remote(location) else 1) as pool:
                yield from pool.map(lambda row: _from_manifest(row, dicom), read_manifest(file))
        elif _suffix(file) not in _SIDECARS:  # a shell's * brings them along
            yield from _sources([file], dicom)
    elif storage.is_folder(location):
        yield from _sources(_slides_among(storage.list_files(location)), dicom)
    elif glob.has_magic(location):
        files = _slides_among(_matches(location))
        if not files:
            raise RefusedError(f"No slide matches {location}.")
        yield from _sources(files, dicom)
    else:
        raise RefusedError(f"There is no file or folder {location}.")


def _matches(pattern: str) -> list[File]:
    if not storage.is_remote(pattern):
        found = sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207 (the pattern is absolute)
        fixed = len(_fixed_folder(pattern))
        found = [match for match in found if not any(map(storage.is_hidden, match[fixed:].split("/")))]
        files = (storage.find_file(match) for match in found)
        return [*filter(None, files), *(file for match in found for file in storage.list_files(match))]
    return [
        file
        for file in storage.list_files(_fixed_folder(pattern))
        if fnmatchcase(file.location, pattern.replace("**/", "*"))
        and ("**" in pattern or file.location.count("/") == pattern.count("/"))
    ]


def _fixed_folder(pattern: str) -> str:
    return dirname(re.split(r"[*?[]", pattern)[0])


def _slides_among(files: list[File]) -> list[File]:
    """Plain images count only where there is no slide: beside slides they are thumbnails and labels."""
    data_folders = {splitext(file.location)[0] for file in files if _suffix(file) == ".mrxs"}
    files = [file for file in files if dirname(file.location) not in data_folders]
    return [f for f in files if _suffix(f) in _SLIDES] or [f for f in files if _suffix(f) in _IMAGES]


def _sources(files: list[File], dicom: DicomIndex) -> Iterator[Source]:
    for file in files:
        folder, stem = dirname(file.location), splitext(file.location)[0]
        companions: list[File] = []
        if _suffix(file) in _DICOM:
            if source := dicom.slide_of(file):
                yield source
            continue
        if _suffix(file) == ".mrxs":
            companions = storage.list_files(stem, recursive=False)
        elif _suffix(file) in (".vms", ".vmu"):
            beside = storage.list_files(folder, recursive=False)
            companions = [other for other in beside if other != file and other.location.startswith(stem)]
        yield Source(re.sub(r"(?i)\.ome$", "", basename(stem)), (file, *companions))


def _from_manifest(row: ManifestRow, dicom: DicomIndex) -> Source:
    if file := storage.find_file(row.path):
        found = set(_sources([file], dicom))
    else:  # a DICOM series may be named by its folder
        found = set(_sources(_slides_among(storage.list_files(row.path)), dicom))
    if len(found) != 1:
        problem = f"holds {len(found)} slides; give each its own row" if found else "is not a slide, or is missing"
        raise RefusedError(f"{row.place}: {row.path} {problem}.")
    mask = storage.find_file(row.mask) if row.mask else None
    if row.mask and not mask:
        raise RefusedError(f"{row.place}: there is no mask file {row.mask}.")
    source = found.pop()
    return replace(source, slide_id=row.slide_id or source.slide_id, in_manifest=True, mpp=row.mpp, mask=mask)


def _merge(first: Source, second: Source) -> Source:
    """One slide named twice is one slide, as its manifest describes it. Two slides cannot share an id."""
    if first == second:
        return first
    if os.path.realpath(first.location) != os.path.realpath(second.location):
        raise RefusedError(
            f"Two slides have the id {first.slide_id!r}: {first.location} and {second.location}. "
            "Rename one, or list them in a manifest with a `slide_id` column."
        )
    if first.in_manifest and second.in_manifest and (first.mpp, first.mask) != (second.mpp, second.mask):
        raise RefusedError(f"{first.location} is listed twice, with another `mpp` or `mask`. Keep one row.")
    return first if first.in_manifest or not second.in_manifest else second


def _check_id(source: Source) -> None:
    text = source.slide_id + source.location
    if re.search("[\x00-\x1f\x7f\ud800-\udfff]", text) or not 0 < len(source.slide_id) <= _MAX_ID_LENGTH:
        raise RefusedError(
            f"The name or id of {source.location!a} is not 1 to {_MAX_ID_LENGTH} characters of printable "
            "UTF-8 text. Rename it."
        )


def _suffix(file: File) -> str:
    return splitext(file.location)[1].lower()

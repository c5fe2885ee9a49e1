"""Turning files, folders, globs and manifests into a list of slides with distinct ids."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from posixpath import dirname, splitext
from typing import NamedTuple

from slidelake import storage
from slidelake.errors import RefusedError
from slidelake.slides.dicom_series import DicomIndex
from slidelake.slides.file_kinds import MANIFESTS, dicom_among, slides_among, stem, suffix, without_sidecars
from slidelake.slides.manifest import ManifestRow, read_manifest
from slidelake.slides.source import Source
from slidelake.storage import File

Input = str | os.PathLike[str]

_MAX_ID_LENGTH = 255


class Found(NamedTuple):
    slides: list[Source]
    passed_over: list[File]
    """Files among the inputs that are no part of any slide."""


def find_slides(inputs: Iterable[Input] | Input, *, with_images: bool = False) -> Found:
    """Every slide that `inputs` name, once each. `with_images` takes a folder's PNG and JPEG files too."""
    inputs = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    dicom = DicomIndex()
    try:
        manifests, named, listings = sort_inputs(inputs)
        listed = [file for listing in listings for file in listing]
        rows = [row for manifest in manifests for row in read_manifest(manifest)]
        with ThreadPoolExecutor(16 if any(storage.is_remote(row.path) for row in rows) else 1) as pool:
            described = list(pool.map(lambda row: _from_manifest(row, dicom), rows))
        # A shell's * brings sidecars along with the slides.
        candidates = without_sidecars(named + slides_among(listed, with_images=with_images))
        taken = {file.location for source in described for file in (*source.files, source.mask) if file}
        sources = described + [source for source in _sources(candidates, dicom) if source.location not in taken]
    except OSError as error:
        raise RefusedError(f"Cannot look for slides: {storage.explain(error)}") from error

    slides = distinct(sources)
    if not slides:
        raise RefusedError(
            f"No slides in {', '.join(map(storage.locate, inputs[:3])) or 'an empty list'}. Give slide files, "
            "folders that hold them, or a .csv manifest with a `path` column."
        )
    taken |= {file.location for source in sources for file in source.files} | {file.location for file in manifests}
    others = {file for file in named + listed if file.location not in taken and not dicom.is_in_a_slide(file)}
    return Found(slides, sorted(others))


def sort_inputs(inputs: Sequence[Input]) -> tuple[list[File], list[File], list[list[File]]]:
    """The manifests, the other files that are named, and the files of each folder or glob."""
    files = [storage.find_file(storage.locate(given)) for given in inputs]
    return (
        [file for file in files if file and suffix(file) in MANIFESTS],
        [file for file in files if file and suffix(file) not in MANIFESTS],
        [_list(given) for given, found in zip(inputs, files, strict=True) if not found],
    )


def distinct(sources: Iterable[Source]) -> list[Source]:
    """Each slide once. Ids that are unfit, or that two slides share, are refused."""
    slides: dict[str, Source] = {}
    for source in sources:
        _check_id(source)
        _check_same(slides.setdefault(source.slide_id, source), source)
    return list(slides.values())


def _list(given: Input) -> list[File]:
    """The files in a folder, or that match a glob."""
    location = storage.locate(given)
    if storage.is_folder(location):
        return storage.list_files(location)
    if not glob.has_magic(os.fspath(given)):
        raise RefusedError(f"There is no file or folder {location}.")
    if files := _remote_matches(location) if storage.is_remote(location) else _local_matches(location):
        return files
    raise RefusedError(f"No slide matches {location}.")


def _local_matches(pattern: str) -> list[File]:
    here = f"{Path.cwd()}/"  # its own name is no pattern
    root = here if pattern.startswith(here) else "/"
    rest = pattern.removeprefix(root)
    fixed = len(_fixed_folder(rest))
    matches = sorted(
        root + match
        for match in glob.glob(rest, root_dir=root, recursive=True)  # noqa: PTH207 (pathlib's differs by version)
        if not any(map(storage.is_hidden, match[fixed:].split("/")))
    )
    return [*filter(None, map(storage.find_file, matches)), *(f for m in matches for f in storage.list_files(m))]


def _remote_matches(pattern: str) -> list[File]:
    return [
        file
        for file in storage.list_files(_fixed_folder(pattern))
        if fnmatchcase(file.location, pattern.replace("**/", "*"))
        and ("**" in pattern or file.location.count("/") == pattern.count("/"))
    ]


def _fixed_folder(pattern: str) -> str:
    return dirname(re.split(r"[*?[]", pattern)[0])


def _sources(files: list[File], dicom: DicomIndex) -> Iterator[Source]:
    in_series = dicom_among(files)
    for file in files:
        folder, base = dirname(file.location), splitext(file.location)[0]
        companions: list[File] = []
        if file in in_series:
            if source := dicom.slide_of(file):
                yield source
            continue
        if suffix(file) == ".mrxs":
            companions = storage.list_files(base, recursive=False)
        elif suffix(file) in (".vms", ".vmu"):
            beside = storage.list_files(folder, recursive=False)
            companions = [other for other in beside if other != file and other.location.startswith(base)]
        yield Source(stem(file), (file, *companions))


def _from_manifest(row: ManifestRow, dicom: DicomIndex) -> Source:
    file = storage.find_file(row.path)
    # A DICOM series may be named by its folder.
    found = set(_sources([file] if file else slides_among(storage.list_files(row.path), with_images=False), dicom))
    if len(found) != 1:
        problem = f"holds {len(found)} slides; give each its own row" if found else "is not a slide, or is missing"
        raise RefusedError(f"{row.place}: {row.path} {problem}.")
    mask = storage.find_file(row.mask) if row.mask else None
    if row.mask and not mask:
        raise RefusedError(f"{row.place}: there is no mask file {row.mask}.")
    source = replace(found.pop(), columns=row.columns, mpp=row.mpp, mask=mask)
    return replace(source, slide_id=row.slide_id, other_id=None) if row.slide_id else source


def _check_same(first: Source, second: Source) -> None:
    """One slide may be named twice, but two slides cannot share an id."""
    if first is second:
        return
    if os.path.realpath(first.location) != os.path.realpath(second.location):
        raise RefusedError(
            f"Two slides have the id {first.slide_id!r}: {first.location} and {second.location}. "
            "Leave one out, rename it, or list them in a manifest with a `slide_id` column."
        )
    if second.columns and (first.mpp, first.mask) != (second.mpp, second.mask):
        raise RefusedError(f"{first.location} is listed twice, with another `mpp` or `mask`. Keep one row.")


def _check_id(source: Source) -> None:
    text = source.slide_id + source.location
    if re.search("[\x00-\x1f\x7f\ud800-\udfff]", text) or not 0 < len(source.slide_id) <= _MAX_ID_LENGTH:
        raise RefusedError(
            f"The file name or the id of {source.location!a} is not 1 to {_MAX_ID_LENGTH} characters of printable "
            "UTF-8 text. Rename it."
        )

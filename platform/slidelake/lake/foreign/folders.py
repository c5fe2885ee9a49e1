"""Finding the feature files among all that a CLAM, TRIDENT, STAMP or PANTHER job leaves behind."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from posixpath import basename, commonpath, dirname, split, splitext

from slidelake import storage
from slidelake.errors import RefusedError
from slidelake.lake.foreign.reading import READERS
from slidelake.lake.foreign.statements import FEATURE_FOLDER
from slidelake.slides.discovery import Found, Input, distinct, sort_inputs
from slidelake.slides.file_kinds import suffix
from slidelake.slides.manifest import ManifestRow, read_manifest
from slidelake.slides.source import Source
from slidelake.storage import File

ID_LIST = "slidelake_ids.csv"
"""A manifest that `export` leaves, where an id could not be a file's name."""

# Folders that hold the same bags twice, once with coordinates.
_PAIRED = {"h5_files": "files", "pt_files": "files", "feats_h5": "feats", "feats_pt": "feats"}
_COORDINATES = re.compile(r"patches/(.+?)(?:_patches)?\.h5|[^/]*/(.+)_coords\.npy")


def find_features(inputs: Sequence[Input]) -> Found:
    """A source for each slide: its file of features and then, if it has one apart, its file of coordinates."""
    try:
        manifests, named, listings = sort_inputs(inputs)
        listings = list(map(_without_tables, listings))
        listed = [file for files in listings for file in files]
        manifests = [*(file for file in listed if basename(file.location) == ID_LIST), *manifests]
        rows = {row.path: row for manifest in manifests for row in read_manifest(manifest)}
        readable = dict.fromkeys([*map(_find, rows.values()), *(f for f in named + listed if suffix(f) in READERS)])
        for files in listings:
            _check_one_kind([file for file in files if file in readable])
        # With nothing else to take, they are opened, and their contents decide.
        features = _without_twins([file for file in readable if not _coordinates_of(file)] or list(readable))
        beside = _coordinates_beside(features)
    except OSError as error:
        raise RefusedError(f"Cannot look for feature files: {storage.explain(error)}") from error
    if not features:
        raise RefusedError(
            f"No .h5, .pt, .npy or .parquet files in {', '.join(map(storage.locate, inputs[:3])) or 'an empty list'}. "
            "Give feature files, or folders that hold them. For slides, use `slidelake extract`."
        )
    coordinates = defaultdict(list)
    for file in {*readable, *beside}.difference(features):
        coordinates[_coordinates_of(file)].append(file)
    sources = [_source(file, coordinates[_stem(file)], rows.get(file.location)) for file in features]
    never_encoded = [coordinates[slide] for slide in coordinates.keys() - {None, *map(_stem, features)}]
    unused = {file for files in never_encoded for file in files}
    others = {file for file in named + listed if file not in readable or file in unused} - set(manifests)
    return Found(distinct(sources), sorted(others))


def _stem(file: File) -> str:
    return splitext(basename(file.location))[0]


def _folder(file: File) -> str:
    return basename(dirname(file.location))


def _find(row: ManifestRow) -> File:
    if file := storage.find_file(row.path):
        return file
    raise RefusedError(f"{row.place}: there is no file {row.path}. Mend the path, or delete the row.")


def _without_tables(files: list[File]) -> list[File]:
    """Less the files of Delta tables, since the lake may well be inside the folder."""
    tables = {f"{dirname(dirname(file.location))}/" for file in files if _folder(file) == "_delta_log"}
    return [file for file in files if not file.location.startswith(tuple(tables))]


def _check_one_kind(files: list[File]) -> None:
    folders = sorted({dirname(file.location) for file in files if FEATURE_FOLDER.fullmatch(_folder(file))})
    if len(set(map(basename, folders))) > 1:
        shown = "".join(f"\n  {folder}" for folder in folders[:12]) + "\n  ..." * (len(folders) > 12)
        raise RefusedError(f"A set holds one kind of features, and there are several:{shown}\nGive one of them.")


def _without_twins(files: list[File]) -> list[File]:
    """Of a bag that was saved as both, the `.h5` is taken, for its coordinates."""
    placed = {_bag(file.location) for file in files if suffix(file) == ".h5"} - {None}
    return [file for file in files if suffix(file) != ".pt" or _bag(file.location) not in placed]


def supersedes(location: str, earlier: str) -> bool:
    """Whether `location` is the `.h5` twin of the `.pt` file `earlier`."""
    formats = [splitext(place)[1].lower() for place in (location, earlier)]
    return formats == [".h5", ".pt"] and _bag(location) == _bag(earlier) is not None


def _bag(location: str) -> tuple[str, ...] | None:
    """What the two files of one bag in a job have in common."""
    job, folder = split(dirname(location))
    kind = folder if FEATURE_FOLDER.fullmatch(folder) else _PAIRED.get(folder)
    return (job, kind, splitext(basename(location))[0]) if kind else None


def _coordinates_of(file: File) -> str | None:
    """The slide whose tiles' places the file holds, going by its name."""
    parts = _COORDINATES.fullmatch(f"{_folder(file)}/{basename(file.location)}")
    return parts and (parts[1] or parts[2])


def _coordinates_beside(features: list[File]) -> list[File]:
    """A job's `patches` and an array's `ID_coords.npy` count even when only the features were named."""
    in_jobs = (file for file in features if _folder(file) in _PAIRED or FEATURE_FOLDER.fullmatch(_folder(file)))
    jobs = {dirname(dirname(file.location)) for file in in_jobs}
    arrays = [splitext(file.location)[0] for file in features if suffix(file) == ".npy"]
    wanted = {f"{array}_coords.npy" for array in arrays}
    near = (file for folder in set(map(dirname, arrays)) for file in storage.list_files(folder, recursive=False))
    patches = (file for job in jobs for file in storage.list_files(f"{job}/patches", recursive=False))
    return [*patches, *(file for file in near if file.location in wanted)]


def _source(file: File, coordinates: list[File], row: ManifestRow | None) -> Source:
    """Of several files of coordinates, the nearest is its own. Of two as near, neither is known to be."""
    nearness = [len(commonpath([f"/{file.location}", f"/{other.location}"])) for other in coordinates]
    nearest = [other for other, near in zip(coordinates, nearness, strict=True) if near == max(nearness)]
    source = Source(_stem(file), (file, *nearest) if len(nearest) == 1 else (file,))
    if row:
        return replace(source, slide_id=row.slide_id or source.slide_id, mpp=row.mpp, columns=row.columns - {"mask"})
    return source

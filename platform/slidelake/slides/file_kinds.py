"""Telling the slides in an archive from what lies beside them."""

import re
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from posixpath import basename, dirname, splitext

from slidelake import storage
from slidelake.storage import File

MANIFESTS = {".csv", ".tsv"}
DICOM = {".dcm", ".dicom"}
_SLIDES = {
    *(".svs", ".tif", ".tiff", ".btf", ".tf2", ".tf8", ".qptiff", ".ndpi", ".vms", ".vmu"),
    *(".mrxs", ".scn", ".bif", ".svslide", ".czi", ".avs"),
    # No reader opens these. They are listed so that they fail in sight rather than go missing.
    *(".isyntax", ".i2syntax", ".vsi", ".kfb", ".sdpc"),
}
_IMAGES = {".png", ".jpg", ".jpeg"}
EXTENSIONS = _SLIDES | _IMAGES | DICOM
_SIDECARS = {".xml", ".json", ".geojson", ".ndpa", ".ini", ".txt", ".md", ".md5", ".log", ".pdf", ".db", ".opt"}
_PICTURE = re.compile(r"(?i)(^|[ _.-]+)(label|macro|mask|thumb|thumbnail|overview|preview|map)s?\d*$")


def suffix(file: File) -> str:
    return splitext(file.location)[1].lower()


def stem(file: File) -> str:
    return re.sub(r"(?i)\.ome$", "", splitext(basename(file.location))[0])


def dicom_among(files: list[File]) -> set[File]:
    """DICOM files often have no extension, or end in part of a UID. Those are told by their content."""
    bare = [file for file in files if re.fullmatch(r"(\.\d+)?", suffix(file)) and file.size > 132]
    with ThreadPoolExecutor(8) as pool:
        signed = {file for file, found in zip(bare, pool.map(_has_signature, bare), strict=True) if found}
    return signed | {file for file in files if suffix(file) in DICOM}


@lru_cache(maxsize=1 << 17)  # discovery asks several times, and in an object store each is a request
def _has_signature(file: File) -> bool:
    with storage.open_file(file.location) as opened:
        return opened.read(132)[128:] == b"DICM"


def slides_among(files: list[File], *, with_images: bool) -> list[File]:
    """The files of a folder or a glob that may be slides. Beside others, plain images count only `with_images`."""
    data_folders = {splitext(file.location)[0] for file in files if suffix(file) == ".mrxs"}
    files = [file for file in files if dirname(file.location) not in data_folders]
    slides = dicom_among(files) | {file for file in files if suffix(file) in _SLIDES}
    wants_images = with_images or not slides
    return without_sidecars([file for file in files if file in slides or (wants_images and suffix(file) in _IMAGES)])


def without_sidecars(files: list[File]) -> list[File]:
    """Less notes, and pictures of a slide among them: for `a.svs`, such as `a.jpg` and `a_label.tif`."""
    files = [file for file in files if suffix(file) not in _SIDECARS]
    names = {stem(file) for file in files}
    scans = {name for file in files if suffix(file) in _SLIDES for name in (stem(file), basename(file.location))}

    def is_picture(file: File) -> bool:
        subject = _PICTURE.sub("", stem(file))
        if subject != stem(file) and subject in names and suffix(file) in (".tif", ".tiff", *_IMAGES):
            return True
        in_picture_folder = _PICTURE.fullmatch(basename(dirname(file.location)))
        return bool(scans and suffix(file) in _IMAGES and (subject in scans or not subject or in_picture_folder))

    return [file for file in files if not is_picture(file)]

"""Grouping DICOM files into slides: one series is one slide."""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from posixpath import basename, dirname
from typing import NamedTuple

from slidelake import storage
from slidelake.slides.file_kinds import DICOM, dicom_among, stem, suffix
from slidelake.slides.source import Source
from slidelake.storage import File

_WHOLE_SLIDE_IMAGE = "1.2.840.10008.5.1.4.1.1.77.1.6"
_SERIES_UID_TAG = 0x0020000E


class _Header(NamedTuple):
    series: str
    is_scan: bool  # not a label, an overview or an annotation


class DicomIndex:
    """Reads each folder's headers once."""

    def __init__(self) -> None:
        self._folders: dict[str, dict[str, Source]] = {}

    def slide_of(self, file: File) -> Source | None:
        """The slide that `file` is part of, or None if it is no part of a scan."""
        folder = dirname(file.location)
        if folder not in self._folders:
            self._folders[folder] = _slides_in(folder)
        return self._folders[folder].get(file.location)

    def is_in_a_slide(self, file: File) -> bool:
        """Among the folders that have been read."""
        return file.location in self._folders.get(dirname(file.location), {})


def _slides_in(folder: str) -> dict[str, Source]:
    files = sorted(dicom_among(storage.list_files(folder, recursive=False)))
    with ThreadPoolExecutor(16 if storage.is_remote(folder) else 1) as pool:
        headers = dict(zip(files, pool.map(_read_header, files), strict=True))
    series: dict[str, list[File]] = defaultdict(list)
    for file in sorted(files, key=lambda file: (not headers[file].is_scan, -file.size)):
        series[headers[file].series].append(file)
    scans = {uid: members for uid, members in series.items() if headers[members[0]].is_scan}

    slides = {}
    for uid, members in scans.items():
        ids = [uid, basename(folder)]
        if len(scans) == 1 and basename(folder).lower() not in ("dicom", "dcm"):
            ids.reverse()
        if len(members) == 1 and suffix(members[0]) in DICOM:
            ids.insert(0, stem(members[0]))
        # Only the scan's own levels are kept, so a label image is never read or staged.
        source = Source(ids[0], tuple(file for file in members if headers[file].is_scan), other_id=ids[1])
        slides.update({file.location: source for file in members})
    return slides


def _read_header(file: File) -> _Header:
    from pydicom.filereader import read_partial

    try:
        with storage.open_file(file.location) as opened:
            data = read_partial(opened, stop_when=lambda tag, _vr, _length: tag > _SERIES_UID_TAG)
        is_scan = data.SOPClassUID == _WHOLE_SLIDE_IMAGE and "VOLUME" in data.ImageType
        return _Header(str(data.SeriesInstanceUID), is_scan)
    except Exception:  # damaged: a slide of its own, so that it fails in sight
        return _Header(basename(file.location), True)

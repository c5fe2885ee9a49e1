"""Choosing a reader by a file's content."""

from slidelake import storage
from slidelake.errors import SlideError
from slidelake.slides.readers.base import Reader, ReaderName, UnsupportedError
from slidelake.slides.source import Source
from slidelake.slides.staging import local_files


def open_slide(source: Source, name: ReaderName | None = None) -> Reader:
    """Open `source` with the named reader, or with the fastest that is right for it."""
    reasons = []
    for candidate in [name] if name else _candidates(source):
        try:
            return _open(source, candidate)
        except UnsupportedError as error:
            reasons.append(f"{candidate}: {error}")
    if name:
        raise UnsupportedError(f"The file cannot be opened with --reader {reasons[0]}. Leave --reader out.")
    raise UnsupportedError(
        f"No reader can open the file ({'; '.join(reasons)}). Copy it again or, if it is whole, convert it to OME-TIFF."
    )


def _candidates(source: Source) -> list[ReaderName]:
    """cuCIM is never among them: on a CPU it is slower than direct decoding, for every file both read."""
    with storage.open_file(source.location) as file:
        head = file.read(132)
    if not head:
        raise SlideError("The file is empty. Copy it again.")
    if head[128:] == b"DICM":
        return ["openslide", "dicom"]
    if head[:2] in (b"II", b"MM"):
        return ["tiff", "openslide"]
    if head.startswith((b"\x89PNG", b"\xff\xd8\xff")) and len(source.files) == 1:  # an MRXS index is a JPEG
        return ["image"]
    return ["openslide"]


def _open(source: Source, name: ReaderName) -> Reader:
    if name == "tiff":
        from slidelake.slides.readers.tiff import TiffReader

        return TiffReader(source.location)
    paths = local_files(source)
    if name == "openslide":
        from slidelake.slides.readers.openslide import OpenSlideReader

        return OpenSlideReader(paths[0])
    if name == "cucim":
        from slidelake.slides.readers.cucim import CucimReader

        return CucimReader(paths[0])
    if name == "dicom":
        from slidelake.slides.readers.dicom import DicomReader

        return DicomReader(paths)
    from slidelake.slides.readers.image import ImageReader

    return ImageReader(paths[0])

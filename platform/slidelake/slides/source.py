"""A slide as the user named it: its id, its files, and what a manifest says of it."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

from slidelake import storage
from slidelake.errors import SlideError
from slidelake.storage import File

_END_BYTES = 128 << 10
_SAMPLE_BYTES = 8 << 10
_SAMPLES = 14


@dataclass(frozen=True)
class Source:
    """`files` starts with the one to open; the rest are an MRXS's data or a DICOM series' other levels."""

    slide_id: str
    files: tuple[File, ...]
    other_id: str | None = None
    """What a DICOM series was called, if it was extracted while its folder held more or fewer."""
    columns: frozenset[str] = frozenset()
    """Those of its manifest. An empty cell says "none", and a missing column says nothing."""
    mpp: float | None = None
    mask: File | None = None

    @property
    def location(self) -> str:
        return self.files[0].location

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def modified_ns(self) -> int:
        return max(file.modified_ns for file in self.files)

    def check_unchanged(self) -> None:
        """Fail the slide if it is no longer the file that was listed, so that two versions never mix."""
        if any(storage.find_file(file.location) != file for file in self.files):
            raise SlideError("The file is gone, or changed while it was being read. Run again once it is in place.")


def fingerprint(files: Iterable[File]) -> str:
    """An identity by content alone, which survives copying: the size, and a hash of both ends.

    Samples from between the ends are hashed too: two uncompressed scans can differ nowhere else.
    """
    digests, total = [], 0
    for file in files:
        ranges = [(0, _END_BYTES), (max(0, file.size - _END_BYTES), _END_BYTES)]
        ranges += [(file.size * (n + 1) // (_SAMPLES + 1), _SAMPLE_BYTES) for n in range(_SAMPLES)]
        with storage.open_file(file.location) as opened:
            digests.append(hashlib.sha256(b"".join(storage.read_ranges(opened, ranges))).digest())
        total += file.size
    return f"{total}-{hashlib.sha256(b''.join(sorted(digests))).hexdigest()[:32]}"

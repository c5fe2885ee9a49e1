"""Local copies of remote slides, for the readers that need a file on disk."""

import hashlib
import os
import shutil
import tempfile
import time
from pathlib import Path
from posixpath import dirname

from filelock import FileLock

from slidelake import storage
from slidelake.errors import SlideError
from slidelake.slides.source import Source

FOLDER_VARIABLE = "SLIDELAKE_STAGING"
LIMIT_VARIABLE = "SLIDELAKE_STAGING_GB"
_DEFAULT_LIMIT_GB = 20


def local_files(source: Source) -> list[str]:
    """Paths of the slide's files on this node. Remote ones are copied to a bounded cache."""
    if not storage.is_remote(source.location):
        return [file.location for file in source.files]
    cache = Path(os.environ.get(FOLDER_VARIABLE) or Path(tempfile.gettempdir()) / f"slidelake-{os.getuid()}")
    cache.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = cache / hashlib.sha256(repr(source.files).encode()).hexdigest()[:24]
    names = [file.location.removeprefix(dirname(source.location) + "/") for file in source.files]
    # One copy at a time on a node, which is what keeps the total under the limit.
    with FileLock(cache / "lock"):
        if not folder.exists():
            draft = cache / "draft"
            shutil.rmtree(draft, ignore_errors=True)
            _make_room(cache, source.size)
            for file, name in zip(source.files, names, strict=True):
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                with storage.open_file(file.location) as remote, (draft / name).open("wb") as local:
                    shutil.copyfileobj(remote, local, 16 << 20)
            draft.rename(folder)
        os.utime(folder, ns=(time.time_ns(),) * 2)  # the disk's own clock ticks too coarsely to order uses
    return [str(folder / name) for name in names]


def _make_room(cache: Path, needed: int) -> None:
    """Drop the slides used longest ago."""
    limit_gb = float(os.environ.get(LIMIT_VARIABLE) or _DEFAULT_LIMIT_GB)
    room = limit_gb * 1e9 - needed
    if room < 0:
        raise SlideError(f"The slide is larger than the {limit_gb:g} GB staging cache. Raise {LIMIT_VARIABLE}.")
    slides = [folder for folder in cache.iterdir() if folder.is_dir()]
    for folder in sorted(slides, key=lambda folder: folder.stat().st_mtime_ns, reverse=True):
        room -= sum(file.size for file in storage.list_files(str(folder)))
        if room < 0:
            shutil.rmtree(folder)

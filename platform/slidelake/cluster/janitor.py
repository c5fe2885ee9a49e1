"""The embedded Ray's scratch folder, and a process that clears up if the driver is killed.

Left alone, some of Ray's processes would linger for a minute, and staged slides would stay on disk for good.
"""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from os import environ
from pathlib import Path

_MAX_PARENT_PATH = 24  # Ray's sockets go under it, and their whole path must fit in 104 bytes


@contextmanager
def scratch_folder(last_words: str) -> Iterator[str]:
    """A private folder, which is gone after the block however this process ends. A kill prints `last_words`."""
    parent = environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    parent = parent if len(parent) <= _MAX_PARENT_PATH else "/tmp"
    Path(parent).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="sl", dir=parent, ignore_cleanup_errors=True) as folder:
        janitor = subprocess.Popen(
            [sys.executable, "-P", __file__, last_words, folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            start_new_session=True,  # out of Ctrl-C's reach
        )
        try:
            yield folder
        finally:
            janitor.kill()
            janitor.communicate()


def _clear_up(folder: str) -> None:
    import psutil

    def belongs(process: psutil.Process) -> bool:
        with suppress(psutil.Error):
            command = " ".join(process.cmdline())
            if not command.startswith("ray::"):
                return f"={folder}/" in command
            return any(Path(file.path).is_relative_to(Path(folder).resolve()) for file in process.open_files())
        return False

    while strays := list(filter(belongs, psutil.process_iter())):
        for stray in strays:
            with suppress(psutil.NoSuchProcess):
                stray.kill()
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    sys.stdin.read()  # returns when the driver is gone
    _clear_up(sys.argv[2])
    print(sys.argv[1], file=sys.stderr)

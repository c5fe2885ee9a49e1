"""Files on local disks and in object stores, named by one kind of string: a location.

A location is an absolute path, or an `s3://`, `gs://` or `az://` URI. Credentials come from the
environment and never from a location, so a location is safe to log and to store.
"""

import io
import os
import re
import stat
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, cast

from slidelake.errors import RefusedError

_SCHEMES = ("s3", "gs", "az")
# Skipping this much costs less than one more request.
_MERGE_GAP_BYTES = 256 << 10
_MERGE_LIMIT_BYTES = 16 << 20
_LFS_POINTER = b"version https://git-lfs"
_SYSTEM_FOLDERS = {"lost+found", "$recycle.bin", "system volume information", "@eadir", "#recycle", "__macosx"}


class File(NamedTuple):
    location: str
    size: int
    modified_ns: int


def is_remote(location: str) -> bool:
    return "://" in location


def locate(given: str | os.PathLike[str]) -> str:
    """The location for what a user typed."""
    text = os.fspath(given).removeprefix("file://")
    if not is_remote(text):
        return os.path.abspath(os.path.expanduser(text))  # noqa: PTH100, PTH111 (links and an unknown ~name stay)
    scheme, _, rest = text.partition("://")
    if scheme.lower() not in _SCHEMES:
        raise RefusedError(f"{scheme}:// is not supported. Use a local path, s3://, gs:// or az://.")
    bucket = rest.partition("/")[0]
    if "@" in bucket or ":" in bucket or ("?" in rest and "=" in rest.partition("?")[2]):
        raise RefusedError(
            f"A {scheme}:// address holds credentials or settings, which would end up in logs and tables. "
            f"Give it as {scheme}://BUCKET/PATH, and the rest in the environment."
        )
    return f"{scheme.lower()}://{rest.rstrip('/')}"


def explain(error: OSError) -> str:
    """The error's own words, and the fix for the one that an object store gives most."""
    denied = re.search("ACCESS_DENIED|SIGNATURE_DOES_NOT_MATCH|INVALID_ACCESS_KEY|Forbidden", str(error))
    return f"{error}. Check the credentials in the environment." if denied else str(error)


def filesystem(location: str) -> tuple[Any, str]:
    """The pyarrow file system that holds `location`, and its path there."""
    scheme, _, path = location.rpartition("://")
    return _filesystem(scheme), path


@cache
def _filesystem(scheme: str) -> Any:
    from pyarrow import fs

    env = os.environ.get
    if scheme == "s3":
        endpoint = env("AWS_ENDPOINT_URL_S3") or env("AWS_ENDPOINT_URL")
        return fs.S3FileSystem(endpoint_override=endpoint, region=env("AWS_REGION") or env("AWS_DEFAULT_REGION"))
    if scheme == "gs":
        return fs.GcsFileSystem()
    if scheme == "az":
        if not (account := env("AZURE_STORAGE_ACCOUNT_NAME")):
            raise RefusedError("az:// needs the storage account's name in AZURE_STORAGE_ACCOUNT_NAME.")
        return fs.AzureFileSystem(account, account_key=env("AZURE_STORAGE_ACCOUNT_KEY"))
    return fs.LocalFileSystem()


def find_file(location: str) -> File | None:
    """The file at `location`, or None if there is nothing there, or a folder."""
    if is_remote(location):
        system, path = filesystem(location)
        info = system.get_file_info(path)
        return File(location, info.size, info.mtime_ns) if info.is_file else None
    try:
        facts = Path(location).stat()
    except (FileNotFoundError, NotADirectoryError):
        return None
    return File(location, facts.st_size, facts.st_mtime_ns) if stat.S_ISREG(facts.st_mode) else None


def is_folder(location: str) -> bool:
    if not is_remote(location):
        return Path(location).is_dir()
    system, path = filesystem(location)
    return bool(system.get_file_info(path).type.name == "Directory")


def output_folder(given: str | os.PathLike[str]) -> str:
    """The location of a folder to write to, which is made if need be."""
    folder = locate(given)
    try:
        if not is_remote(folder):
            Path(folder).mkdir(parents=True, exist_ok=True)
        elif find_file(folder):
            raise FileExistsError("it is a file")
    except OSError as error:
        raise RefusedError(f"Cannot use {folder} as a folder: {explain(error)}. Give another.") from error
    return folder


def list_files(folder: str, *, recursive: bool = True) -> list[File]:
    """The files in `folder`, sorted, less hidden ones and the operating system's. No folder, no files."""
    if not is_remote(folder):
        return sorted(_walk(Path(folder), recursive, set())) if is_folder(folder) else []
    from pyarrow.fs import FileSelector

    system, path = filesystem(folder)
    infos = system.get_file_info(FileSelector(path, allow_not_found=True, recursive=recursive))
    return sorted(
        File(folder + info.path[len(path) :], info.size, info.mtime_ns)
        for info in infos
        if info.is_file and not any(map(is_hidden, info.path[len(path) :].split("/")))
    )


def _walk(folder: Path, recursive: bool, seen: set[Path]) -> Iterator[File]:
    if folder.resolve() in seen:  # a link back to a folder already searched
        return
    seen.add(folder.resolve())
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if is_hidden(entry.name):
            continue
        if entry.is_symlink() and not os.path.exists(entry.path):  # noqa: PTH110 (it also forgives a loop)
            yield File(entry.path, 0, 0)  # so that it fails in sight rather than vanishes
        elif not entry.is_dir():
            yield from filter(None, [find_file(entry.path)])
        elif recursive:
            yield from _walk(Path(entry.path), recursive, seen)


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_FOLDERS


def open_file(location: str) -> BinaryIO:
    """A seekable, buffered binary file."""
    if not is_remote(location):
        return Path(location).open("rb")
    system, path = filesystem(location)
    return cast(BinaryIO, _RemoteFile(system.open_input_file(path), buffer_size=64 << 10))


class _RemoteFile(io.BufferedReader):
    name = "remote"  # pydicom and tifffile ask every buffered file for one


def is_lfs_pointer(file: BinaryIO) -> bool:
    """Whether it is the stub that a clone without Git LFS leaves for a large file. The file is left at its start."""
    file.seek(0)
    start = file.read(len(_LFS_POINTER))
    file.seek(0)
    return start == _LFS_POINTER


def read_bytes(location: str) -> bytes:
    with open_file(location) as file:
        return file.read()


def write_bytes(location: str, data: bytes | memoryview) -> None:
    with writing(location) as file:
        file.write(data)


@contextmanager
def writing(location: str) -> Iterator[BinaryIO]:
    """A new file. On a local disk it is flushed, and it appears whole or not at all."""
    if is_remote(location):
        system, path = filesystem(location)
        with system.open_output_stream(path, compression=None) as stream:
            yield stream
        return
    target = Path(location)
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f"_{target.name}.{os.urandom(4).hex()}.part")
    try:
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def read_ranges(file: BinaryIO, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
    """The (offset, length) ranges of a file from `open_file`. Remote neighbours share one request."""
    remote = getattr(file, "raw", None)
    if remote is None or isinstance(remote, io.FileIO):
        return [os.pread(file.fileno(), length, offset) for offset, length in ranges]

    spans: list[list[int]] = []
    span_of = {}
    for offset, length in sorted(ranges):
        if not spans or offset - spans[-1][1] > _MERGE_GAP_BYTES or offset - spans[-1][0] > _MERGE_LIMIT_BYTES:
            spans.append([offset, offset])
        spans[-1][1] = max(spans[-1][1], offset + length)
        span_of[offset] = len(spans) - 1
    size = remote.size()
    with ThreadPoolExecutor(8) as pool:
        data = list(pool.map(lambda span: remote.read_at(span[1] - span[0], min(span[0], size)), spans))
    starts = [(data[span_of[offset]], offset - spans[span_of[offset]][0], length) for offset, length in ranges]
    return [block[start : start + length] for block, start, length in starts]

"""Opening a feature file of any format, and saying what it holds in a recipe's terms."""

import hashlib
import io
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any, BinaryIO

from slidelake import storage
from slidelake.errors import SlideError
from slidelake.lake.foreign.contents import FEATURE_KEYS, MAX_BYTES, MAX_DIMENSION, Contents
from slidelake.lake.foreign.encoder_names import our_name, with_dimension
from slidelake.lake.foreign.statements import Statement
from slidelake.slides.file_kinds import suffix
from slidelake.storage import File

# Each format's module, which is imported on first use: PyTorch takes seconds.
READERS = {".h5": "hdf5", ".hdf5": "hdf5", ".pt": "pt", ".pth": "pt", ".npy": "npy", ".parquet": "tables"}


@contextmanager
def blaming_the_file() -> Iterator[None]:
    """Libraries answer a damaged file with any kind of exception."""
    try:
        yield
    except (SlideError, ImportError):
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {next(iter(str(error).splitlines()), '')[:200]}"
        raise SlideError(f"It is damaged or cut short ({cause}). Copy it again, or make it again.") from error


def open_whole(file: File) -> BinaryIO:
    """A remote file comes in one request, since its readers would make thousands."""
    if file.size > MAX_BYTES:
        raise SlideError(f"It is larger than {MAX_BYTES >> 30} GiB, which is the limit. Split it.")
    try:
        if storage.is_remote(file.location):
            return io.BytesIO(storage.read_bytes(file.location))
        return storage.open_file(file.location)
    except OSError as error:
        raise SlideError(f"It cannot be opened ({storage.explain(error)}). Mend that, and run again.") from error


def read_contents(
    file: File, opened: BinaryIO, keys: Collection[str] = FEATURE_KEYS, *, header_only: bool = False
) -> Contents:
    if suffix(file) not in READERS:
        raise SlideError("It is not a .h5, .pt, .npy or .parquet file. Save the features as one of those.")
    if storage.is_lfs_pointer(opened):
        raise SlideError("It is a Git LFS pointer, not the file. Run `git lfs pull`.")
    reader = import_module(f"{__package__}.{READERS[suffix(file)]}")
    contents: Contents = reader.read(opened, keys, header_only)
    return contents


def fingerprint(files: Sequence[File]) -> str:
    """Of every byte, unlike a scan's: a feature file is read whole anyway, and can change in any row."""
    digests = []
    for file in files:
        with storage.open_file(file.location) as opened:
            digests.append(digest(opened))
    return "+".join(digests)


def digest(opened: BinaryIO) -> str:
    opened.seek(0)
    hashed = hashlib.file_digest(opened, "sha256").hexdigest()[:32]  # type: ignore[call-overload]
    return f"{opened.seek(0, io.SEEK_END)}-{hashed}"


def rows_and_dimension(contents: Contents) -> tuple[int, int]:
    """From [N, D], [1, N, D], a vector's [D] or an empty bag's [0]."""
    shape = contents.shape[1:] if len(contents.shape) == 3 and contents.shape[0] == 1 else contents.shape
    if shape == (0,):
        return 0, 0
    if len(shape) not in (1, 2) or not 0 < shape[-1] <= MAX_DIMENSION:
        raise SlideError(
            f"Its features have the shape {list(contents.shape)}. Give [N, D], [1, N, D] or [D], with D from 1 to "
            f"{MAX_DIMENSION:,}."
        )
    if "float" not in contents.dtype:
        raise SlideError(f"Its values are {contents.dtype}, and features are floating-point. Give the features' file.")
    return (shape[0] if len(shape) == 2 else 1), shape[-1]


def describe(contents: Contents, statement: Statement) -> dict[str, Any]:
    """The parts of a recipe that the file states. A single row, unexplained, may be a tile's or a slide's."""
    rows, dimension = rows_and_dimension(contents)
    vector = rows == 1 and (len(contents.shape) == 1 or statement.slide_level)
    encoder = statement.encoder and our_name(statement.encoder)
    stated = {
        "level": "slide" if vector else "tile" if rows > 1 else None,
        "dimension": dimension or None,
        "encoder": with_dimension(encoder, dimension) if encoder and dimension and not vector else encoder,
        "mpp": statement.mpp,
        "tile": statement.tile,
        "overlap": statement.overlap,
    }
    return {key: value for key, value in stated.items() if value is not None}

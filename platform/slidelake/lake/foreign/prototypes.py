"""Reading the prototypes that PANTHER's own code saves."""

from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from slidelake import storage
from slidelake.errors import RefusedError, SlideError
from slidelake.lake.foreign import inert, npy
from slidelake.lake.foreign.contents import choose
from slidelake.lake.foreign.reading import blaming_the_file, open_whole
from slidelake.slides.file_kinds import suffix

_KEYS = ("prototypes", "panther.priors.m")


def read_prototypes(location: str) -> NDArray[np.float32]:
    """[C, D]"""
    if not (file := storage.find_file(location)):
        raise RefusedError(f"There is no file {location}. --prototypes takes a .pkl, .npy, .pt or .safetensors file.")
    try:
        with open_whole(file) as opened, blaming_the_file():
            values = np.asarray(_read(opened, suffix(file)))
    except SlideError as error:
        raise RefusedError(f"Cannot read prototypes from {location}. {error}") from None
    shape = values.shape[1:] if values.ndim == 3 and len(values) == 1 else values.shape
    if len(shape) != 2 or not values.size or values.dtype.kind not in "fiu":
        raise RefusedError(
            f"{location} holds {values.dtype.name} of shape {list(values.shape)}. "
            "Prototypes are numbers, of shape [C, D] or [1, C, D]."
        )
    with np.errstate(over="ignore"):
        return values.reshape(shape).astype(np.float32)


def _read(opened: BinaryIO, extension: str) -> NDArray[Any] | None:
    if storage.is_lfs_pointer(opened):
        raise SlideError("It is a Git LFS pointer, and not the file itself. Run `git lfs pull`.")
    head = opened.read(8)
    opened.seek(0)
    if head.startswith(b"\x93NUMPY"):
        return npy.read(opened, _KEYS, header_only=False).values
    if extension == ".safetensors":
        from safetensors.numpy import load

        tensors = load(opened.read())
        return tensors[choose(_KEYS, tensors)]
    if head.startswith(b"PK") or extension in (".pt", ".pth", ".bin", ".ckpt"):
        from slidelake.lake.foreign import pt

        return pt.read(opened, _KEYS, header_only=False).values
    saved = inert.read_pickle(opened)
    return inert.to_array(saved[choose(_KEYS, saved)] if isinstance(saved, dict) else saved)

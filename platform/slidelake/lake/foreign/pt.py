"""Reading `.pt` files with PyTorch's weights-only loader, which calls nothing that a file names."""

import pickle
import re
import threading
import warnings
import zipfile
from collections.abc import Collection
from typing import Any, BinaryIO

import numpy as np
import torch
from numpy.typing import NDArray

from slidelake.errors import SlideError
from slidelake.lake.foreign.contents import COORD_KEYS, MAX_BYTES, Contents, check_size, choose, first_of
from slidelake.lake.foreign.inert import NAMES, Inert, to_array

_STAND_INS: list[Any] = [(Inert, name) for name in NAMES]
_LOADING = threading.Lock()  # PyTorch has one list of allowed names for all threads


def read(opened: BinaryIO, keys: Collection[str], header_only: bool) -> Contents:
    zipped = opened.read(2) == b"PK"
    if zipped:
        _check_archive(opened, header_only)
    opened.seek(0)
    saved = _load(opened, "meta" if header_only and zipped else "cpu")
    main, coords = saved, None
    if isinstance(saved, dict):
        main, coords = saved[choose(keys, saved)], saved.get(first_of(COORD_KEYS, saved))
    if not isinstance(main, torch.Tensor):
        values = _array(main)
        return Contents(values.shape, values.dtype.name, values, None if header_only else _coords(coords))
    shape, dtype = tuple(main.shape), str(main.dtype).removeprefix("torch.")
    return Contents(check_size(shape), dtype) if header_only else Contents(shape, dtype, _array(main), _coords(coords))


def _check_archive(opened: BinaryIO, header_only: bool) -> None:
    """PyTorch writes checksums and never looks at them."""
    with zipfile.ZipFile(opened) as archive:
        entries = archive.infolist()
        if sum(entry.file_size for entry in entries) > MAX_BYTES:
            raise SlideError(f"It claims over {MAX_BYTES >> 30} GiB, which is the limit. If it is sound, split it.")
        if not header_only and any(entry.CRC for entry in entries) and archive.testzip():
            raise SlideError("It fails its own checksum, so it is damaged. Copy it again, or make it again.")


def _load(opened: BinaryIO, device: str) -> Any:
    try:
        with _LOADING, torch.serialization.safe_globals(_STAND_INS), warnings.catch_warnings(action="ignore"):
            return torch.load(opened, map_location=device, weights_only=True)
    except pickle.UnpicklingError as error:  # its text advises turning the protection off
        named = re.search(r"GLOBAL (\S+)", str(error))
        cause = f"a pickle that names {named[1]}, and pickles are never run" if named else "damaged, or another pickle"
        raise SlideError(f"It is {cause}. Save a plain tensor with torch.save's defaults.") from None


def _coords(saved: Any) -> NDArray[Any] | None:
    return None if saved is None else np.array(saved) if isinstance(saved, list) else _array(saved)


def _array(saved: Any) -> NDArray[Any]:
    if isinstance(saved, torch.Tensor):
        check_size(tuple(saved.shape))  # strides can spread one stored value over any shape
        return (saved.float() if saved.dtype == torch.bfloat16 else saved).detach().numpy()
    return to_array(saved)

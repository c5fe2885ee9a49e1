"""Reading `.h5` files, and only what is stored in the file itself."""

import math
from collections.abc import Collection
from typing import Any, BinaryIO

import h5py
import numpy as np

from slidelake.errors import SlideError
from slidelake.lake.foreign.contents import COORD_KEYS, Contents, check_size, choose, first_of
from slidelake.lake.foreign.isolation import allow_cpu_seconds, isolated
from slidelake.lake.foreign.statements import ATTRIBUTES

# A sound header takes milliseconds, and values come fifty times faster than this.
_HEADER_SECONDS = 3
_SLOWEST_BYTES_PER_SECOND = 2e6
_SLOWEST_CHUNKS_PER_SECOND = 1e3


def read(opened: BinaryIO, keys: Collection[str], header_only: bool) -> Contents:
    """One wrong byte is enough to crash the HDF5 library, or to keep it busy for ever."""
    return isolated(_read, getattr(opened, "name", opened), keys, header_only)


def _read(source: str | BinaryIO, keys: Collection[str], header_only: bool) -> Contents:
    allow_cpu_seconds(_HEADER_SECONDS)
    with h5py.File(source, "r", locking=False) as file:  # HDF5's locks fail on many network disks
        main = _dataset(file, choose(keys, list(file)))
        coords = _dataset(file, key) if (key := first_of(COORD_KEYS, list(file))) else None
        # STAMP's attributes are on the file, and TRIDENT's and CLAM's on the datasets.
        holders = [holder.attrs for holder in (file, coords, main) if holder is not None]
        attributes = {name: _plain(held[name]) for held in holders for name in ATTRIBUTES if name in held}
        attributes["dataset"] = main.name[1:]
        if header_only:
            return Contents(main.shape, main.dtype.name, attributes=attributes)
        return Contents(main.shape, main.dtype.name, _values(main), coords and _values(coords), attributes)


def _dataset(file: h5py.File, key: str) -> h5py.Dataset:
    """A link is never followed: it could bring any file of this machine into the lake."""
    dataset = file[key] if isinstance(file.get(key, getlink=True), h5py.HardLink) else None
    if not isinstance(dataset, h5py.Dataset) or dataset.is_virtual or dataset.external or dataset.shape is None:
        raise SlideError(
            f"Its `{key}` is not an array in the file itself, but a link, a group, or a virtual or external "
            "dataset. Save the values in the file."
        )
    if dataset.dtype.kind not in "fiu":
        raise SlideError(f"Its `{key}` holds {dataset.dtype.name} values, not numbers. Save it as an array of numbers.")
    check_size(dataset.shape)
    return dataset


def _values(dataset: h5py.Dataset) -> Any:
    """HDF5 gives zeros, and no error, for the parts of a dataset that were never written."""
    sides = zip(dataset.shape, check_size(dataset.chunks or ()), strict=False)
    chunks = math.prod(math.ceil(side / chunk) for side, chunk in sides)
    allow_cpu_seconds(
        _HEADER_SECONDS + dataset.nbytes / _SLOWEST_BYTES_PER_SECOND + chunks / _SLOWEST_CHUNKS_PER_SECOND
    )
    whole = dataset.id.get_num_chunks() >= chunks if dataset.chunks else dataset.id.get_storage_size() >= dataset.nbytes
    if not whole:
        raise SlideError(f"Part of its `{dataset.name[1:]}` was never written. Make the file again.")
    return dataset[...]


def _plain(value: Any) -> Any:
    """An attribute as a number or text. Of a pair such as CLAM's `downsample`, the first."""
    first = next(iter(np.ravel(value).tolist()), None)
    return first.decode(errors="replace") if isinstance(first, bytes) else first

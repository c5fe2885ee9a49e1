"""Reading `.npy` files: one bare array."""

from collections.abc import Collection
from typing import BinaryIO

from numpy.lib import format as npy

from slidelake.errors import SlideError
from slidelake.lake.foreign.contents import Contents, check_size


def read(opened: BinaryIO, keys: Collection[str], header_only: bool) -> Contents:
    read_header = npy.read_array_header_1_0 if npy.read_magic(opened) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(opened)
    if dtype.hasobject:
        raise SlideError("It holds pickled objects, and pickles are never run. Save a plain array of shape [N, D].")
    check_size(shape)
    opened.seek(0)
    return Contents(shape, dtype.name, None if header_only else npy.read_array(opened, allow_pickle=False))

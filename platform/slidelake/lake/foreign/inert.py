"""NumPy arrays out of pickles, without calling anything that a pickle names."""

import pickle
import re
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from slidelake.errors import SlideError
from slidelake.lake.foreign.contents import check_size

_MAKERS = ("multiarray._reconstruct", "multiarray.scalar", "numeric._frombuffer")
NAMES = (
    *(f"numpy.{core}.{maker}" for core in ("core", "_core") for maker in _MAKERS),
    *("numpy.ndarray", "numpy.dtype", "builtins.bytes"),
)


class Inert:
    """Stands in for each of `NAMES`, and only keeps what the pickle says.

    NumPy's own constructors would take a file's word for which bytes are pointers.
    """

    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Reader(pickle._Unpickler):  # the C one sets memory aside for any index that a file claims
    def find_class(self, module: str, name: str) -> type[Inert]:
        if f"{module}.{name}" not in (*NAMES, "_codecs.encode", "__builtin__.bytes"):
            raise SlideError(
                f"It is a pickle that names {module}.{name}, and pickles are never run. Save the array with numpy.save."
            )
        return Inert


def read_pickle(opened: BinaryIO) -> Any:
    """Python's plain values, with an `Inert` for each array."""
    return _Reader(opened).load()


def to_array(saved: Any) -> NDArray[Any]:
    if not isinstance(saved, Inert):
        raise SlideError(f"It holds a {type(saved).__name__}, not an array. Save one tensor of shape [N, D].")
    if saved.state is None:  # protocol 5
        data, dtype, shape, order = saved.arguments[:4]
    else:
        _, shape, dtype, fortran, data = saved.state
        order = "F" if fortran else "C"
    code = dtype.state[1] + dtype.arguments[0]
    if not re.fullmatch(r"[<>|][fiu][1248]", code):
        raise SlideError("Its array does not hold numbers. Save one tensor of shape [N, D].")
    if isinstance(data, Inert):  # before protocol 3, bytes are a call
        data = data.arguments[0].encode("latin1") if data.arguments else b""
    return np.frombuffer(data, code).reshape(check_size(shape), order=order)

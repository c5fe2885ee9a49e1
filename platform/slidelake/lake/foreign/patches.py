"""Adding to a file of features what its separate file of coordinates knows."""

from dataclasses import replace
from typing import BinaryIO

import numpy as np

from slidelake.errors import SlideError
from slidelake.lake.foreign.contents import COORD_KEYS, Contents
from slidelake.lake.foreign.reading import blaming_the_file, read_contents, rows_and_dimension
from slidelake.storage import File


def with_patches(features: Contents, file: File, opened: BinaryIO) -> Contents | None:
    """None if the file is damaged, or lists other tiles.

    CLAM and TRIDENT encode tiles in the order of their `patches` file, which also states their size.
    """
    try:
        with blaming_the_file():
            patches = read_contents(file, opened, COORD_KEYS)
    except SlideError:
        return None
    own, listed = features.coords, np.asarray(patches.values)
    if listed.shape != (rows_and_dimension(features)[0], 2):
        return None
    if own is not None and not np.array_equal(own.ravel(), listed.ravel()):
        return None
    return replace(features, coords=listed, attributes={**patches.attributes, **features.attributes})

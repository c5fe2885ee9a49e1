"""One slide of a set to its files in a folder, none of which replaces somebody's other file unasked."""

import csv
import io
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from slidelake import storage
from slidelake.errors import SlideError, StoppedError
from slidelake.lake.bags import Bag, read_bag_file
from slidelake.lake.foreign.folders import ID_LIST
from slidelake.lake.foreign.layouts import LAYOUTS
from slidelake.lake.recipes import Recipe
from slidelake.lake.records import SlideRecord


class Exported(NamedTuple):
    path: str
    """Of its file of features, within the folder."""
    written_bytes: int
    """0 if the folder already had the same files."""
    has_coords: bool


@dataclass(frozen=True)
class Exporter:
    table_location: str
    recipe: Recipe
    folder: str
    layout: str
    overwrite: bool

    def __call__(self, slide: tuple[SlideRecord, str]) -> Exported | SlideError | StoppedError:
        """`slide` is a record, and its files' stem."""
        record, stem = slide
        try:
            bag = read_bag_file(self.table_location, record.file) if record.file else self._empty_bag()
        except (OSError, pa.ArrowException) as error:
            return SlideError(f"Its file in the lake cannot be read ({error}). Extract or ingest the slide again.")
        files = LAYOUTS[self.layout](self.recipe, record, bag, stem)
        written = self.write(files)
        return Exported(next(iter(files)), written, bag.coords is not None) if isinstance(written, int) else written

    def write(self, files: Mapping[str, memoryview]) -> int | SlideError | StoppedError:
        """How many bytes were written. If one of `files` is in the way, none is."""
        try:
            wanted = {f"{self.folder}/{path}": data for path, data in files.items()}
            found = {location: file for location in wanted if (file := storage.find_file(location))}
            for location, file in found.items():
                if file.size == len(wanted[location]) and _same(storage.read_bytes(location), wanted[location]):
                    del wanted[location]
                elif not self.overwrite:
                    return SlideError(f"{location} is there, with other contents. Use --overwrite, or another folder.")
            for location, data in wanted.items():
                storage.write_bytes(location, data)
        except OSError as error:
            return StoppedError(f"Cannot write to {self.folder}: {storage.explain(error)}")
        return sum(map(len, wanted.values()))

    def _empty_bag(self) -> Bag:
        dimension = self.recipe.get("dimension")
        return Bag(np.zeros((0, dimension) if dimension else 0, np.float32), np.zeros((0, 2), np.int64), None)


def id_list(paths: Mapping[str, str]) -> dict[str, memoryview]:
    """The manifest that gives renamed files their ids back."""
    text = io.StringIO()
    csv.writer(text).writerows([("slide_id", "path"), *sorted(paths.items())])
    return {ID_LIST: memoryview(text.getvalue().encode())}


def _same(found: bytes, wanted: memoryview) -> bool:
    return found.startswith(wanted)  # the sizes are equal, and == on a memoryview is slow

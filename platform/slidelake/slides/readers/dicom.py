"""wsidicom, for the DICOM series that OpenSlide refuses."""

import numpy as np
from wsidicom import WsiDicom

from slidelake.pixels import Pixels
from slidelake.slides.readers.base import (
    Level,
    Region,
    RegionReader,
    UnsupportedError,
    check_size,
    not_brightfield,
)
from slidelake.slides.resolution import StatedResolution


class DicomReader(RegionReader):
    name = "dicom"
    codec = "dicom"

    def __init__(self, paths: list[str]) -> None:
        try:
            self._slide = WsiDicom.open(paths)
            stored = list(self._slide.levels)
            mpp = stored[0].mpp
        except Exception as error:  # wsidicom's and pydicom's errors share no base
            raise UnsupportedError(str(error)) from error
        check_size(stored[0].size.width, stored[0].size.height)
        # wsidicom numbers a level by its power of two.
        self._numbers = [level.level for level in stored]
        self.levels = [Level(lv.size.width, lv.size.height, 2 ** (lv.level - stored[0].level)) for lv in stored]
        self.resolution = StatedResolution(mpp.width, mpp.height, vendor="dicom")

    def icc_profile(self) -> bytes | None:
        paths = self._slide.metadata.pyramid.optical_paths
        return paths[0].icc_profile if paths else None

    def close(self) -> None:
        self._slide.close()

    def _read(self, level: int, region: Region) -> Pixels | None:
        try:
            pixels = np.asarray(self._slide.read_region(region[:2], self._numbers[level], region[2:]))
        except MemoryError:
            raise
        except Exception:  # each codec has its own error type
            return None
        if pixels.shape[2:] != (3,) or pixels.dtype != np.uint8:
            raise not_brightfield("its pixels are not 8-bit RGB")
        return pixels

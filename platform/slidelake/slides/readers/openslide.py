"""OpenSlide, for the vendors' own formats, and as the reference for the other readers."""

from openslide import OpenSlide, OpenSlideError
from PIL import ImageColor

from slidelake.pixels import Pixels
from slidelake.slides.readers.base import Level, Region, RegionReader, UnsupportedError, check_size
from slidelake.slides.resolution import StatedResolution, number


class OpenSlideReader(RegionReader):
    name = "openslide"

    def __init__(self, path: str) -> None:
        self._path = path
        self._slide = slide = self._open()
        check_size(*slide.dimensions)
        sizes = zip(slide.level_dimensions, slide.level_downsamples, strict=True)
        self.levels = [Level(width, height, downsample) for (width, height), downsample in sizes]

        def fact(name: str) -> str:
            return slide.properties.get(f"openslide.{name}", "")

        self.codec = fact("vendor")
        self.resolution = StatedResolution(
            number(fact("mpp-x")), number(fact("mpp-y")), number(fact("objective-power")), fact("vendor")
        )
        red, green, blue, *_ = ImageColor.getrgb(f"#{fact('background-color') or 'ffffff'}")
        self.background = (red, green, blue)
        self.origin = (int(fact("bounds-x") or 0), int(fact("bounds-y") or 0))

    def icc_profile(self) -> bytes | None:
        profile = self._slide.color_profile
        return profile.tobytes() if profile else None

    def close(self) -> None:
        self._slide.close()

    def _open(self) -> OpenSlide:
        try:
            return OpenSlide(self._path)
        except OpenSlideError as error:
            raise UnsupportedError(str(error)) from error

    def _read(self, level: int, region: Region) -> Pixels | None:
        downsample = self.levels[level].downsample
        corner = (round(region.x * downsample), round(region.y * downsample))
        try:
            return self._flatten(self._slide.read_region(corner, level, (region.width, region.height)))
        except OpenSlideError:
            # After one error a handle fails every call.
            self._slide.close()
            self._slide = self._open()
            return None

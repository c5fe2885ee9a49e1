"""Plain PNG and JPEG images, which are decoded whole."""

import numpy as np
from PIL import JpegImagePlugin, PngImagePlugin

from slidelake.errors import SlideError
from slidelake.pixels import Pixels
from slidelake.slides.readers.base import Level, Region, RegionReader, UnsupportedError, not_brightfield

_MAX_PIXELS = 120_000_000


class ImageReader(RegionReader):
    """Their dots per inch describe a screen or a printer, so they state no resolution."""

    name = "image"
    codec = "image"

    def __init__(self, path: str) -> None:
        try:
            # The plugins, not Image.open, whose size limit is a global setting and lower than ours.
            try:
                image: PngImagePlugin.PngImageFile | JpegImagePlugin.JpegImageFile = PngImagePlugin.PngImageFile(path)
            except SyntaxError:
                image = JpegImagePlugin.JpegImageFile(path)
            with image:
                if image.width * image.height > _MAX_PIXELS:
                    raise SlideError(
                        f"The image claims {image.width:,} x {image.height:,} pixels, and the limit for PNG "
                        f"and JPEG is {_MAX_PIXELS // 10**6} million. Save it as a tiled TIFF."
                    )
                if image.mode not in ("RGB", "RGBA", "P", "CMYK"):
                    raise not_brightfield("it is a greyscale image")
                self._profile: bytes | None = image.info.get("icc_profile")
                transparent = image.has_transparency_data
                self._pixels = self._flatten(image.convert("RGBA")) if transparent else np.asarray(image.convert("RGB"))
        except (SyntaxError, OSError, ValueError) as error:
            raise UnsupportedError(str(error)) from error
        self.levels = [Level(image.width, image.height, 1)]

    def icc_profile(self) -> bytes | None:
        return self._profile

    def close(self) -> None:
        """The file was closed once it was decoded."""

    def _read(self, level: int, region: Region) -> Pixels | None:
        return self._pixels[region.y : region.y + region.height, region.x : region.x + region.width]

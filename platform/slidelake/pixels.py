"""RGB arrays, and resizing them as Pillow does."""

from functools import cache
from importlib.util import find_spec
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Pixels = NDArray[np.uint8]
Interpolation = Literal["bilinear", "bicubic"]
Box = tuple[float, float, float, float]


def resize(image: Pixels, size: int, interpolation: Interpolation, *, exact: bool, box: Box | None = None) -> Pixels:
    """Resize `box` (left, top, right, bottom) of an [H, W, 3] image to [size, size, 3], antialiased.

    `exact` asks for Pillow itself. Otherwise the same filter runs in SIMD, five to eight times
    faster and a quarter of a grey level away on average.
    """
    height, width = image.shape[:2]
    left, top, right, bottom = box = box or (0, 0, width, height)
    if box == (0, 0, size, size):
        return image[:size, :size]
    if exact or not _has_simd():
        resampling = Image.Resampling[interpolation.upper()]
        return np.asarray(Image.fromarray(image).resize((size, size), resampling, box))

    import cykooz_resizer as simd

    kernel = simd.FilterType.catmull_rom if interpolation == "bicubic" else simd.FilterType.bilinear
    options = simd.ResizeOptions(
        resize_alg=simd.ResizeAlg.convolution(kernel),
        crop_box=simd.CropBox(left, top, right - left, bottom - top),
    )
    target = simd.ImageData(size, size, simd.PixelType.U8x3)
    simd.Resizer().resize(simd.ImageData(width, height, simd.PixelType.U8x3, image.tobytes()), target, options)
    return np.frombuffer(target.get_buffer(), np.uint8).reshape(size, size, 3)


@cache
def _has_simd() -> bool:
    return find_spec("cykooz_resizer") is not None

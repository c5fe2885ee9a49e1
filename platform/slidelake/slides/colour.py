"""Optional colour steps: the scanner's ICC profile, and Macenko stain normalisation."""

import io
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms

from slidelake.errors import SlideError
from slidelake.pixels import Pixels

StainMap = tuple[tuple[float, ...], ...]  # 3 x 3, from a slide's optical densities to the reference's

# The customary target for Macenko et al. (ISBI 2009): haematoxylin and eosin as columns of RGB densities,
# their 99th-percentile concentrations, and the intensity of the light.
_REFERENCE_STAINS = np.array([[0.5626, 0.2159], [0.7201, 0.8012], [0.4062, 0.5581]])
_REFERENCE_CONCENTRATIONS = np.array([1.9705, 1.0308])
_LIGHT = 240
_DENSITY: NDArray[np.float32] = -np.log((np.arange(256, dtype=np.float32) + 1) / _LIGHT)
_STAINED_DENSITY = 0.15


def srgb_converter(profile: bytes) -> Callable[[Pixels], Pixels]:
    """A function that takes a tile from the scanner's colours to sRGB."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), "RGB", "RGB")
    except (OSError, ImageCms.PyCMSError) as error:
        raise SlideError(f"The file's colour profile is damaged ({error}). Extract it without --icc.") from error
    return lambda tile: np.asarray(transform.apply(Image.fromarray(tile)))


def fit_macenko(tiles: Pixels) -> StainMap:
    """One map for a whole slide, from [N, T, T, 3] of its tiles. Fitting each tile alone erases real contrast."""
    densities = _DENSITY[tiles.reshape(-1, 3)].astype(np.float64)
    stained = densities[(densities > _STAINED_DENSITY).all(axis=1)]
    if len(stained) >= 1000:
        # The two stains are the extreme directions within the plane that holds most of the variance.
        plane = np.linalg.eigh(np.cov(stained.T))[1][:, :0:-1]
        plane *= np.where(stained.mean(axis=0) @ plane < 0, -1, 1)
        along, across = (stained @ plane).T
        low, high = np.percentile(np.arctan2(across, along), [1, 99])
        stains = plane @ np.array([np.cos([low, high]), np.sin([low, high])])
        unmix = np.linalg.pinv(stains[:, np.argsort(-stains[0])])  # haematoxylin absorbs more red
        strongest = np.percentile(stained @ unmix.T, 99, axis=0)
        if high - low > 0.02 and strongest.min() > 0:
            return tuple(map(tuple, (_REFERENCE_STAINS * (_REFERENCE_CONCENTRATIONS / strongest) @ unmix).tolist()))
    raise SlideError("Two stains cannot be told apart in this slide. Extract it into a set without --stain.")


def normalise_stain(tile: Pixels, stain_map: StainMap) -> Pixels:
    densities = _DENSITY[tile.reshape(-1, 3)] @ -np.array(stain_map, np.float32).T
    light = np.exp(densities, out=densities) * _LIGHT - 0.5
    return np.asarray(np.clip(light, 0, 255, out=light), np.uint8).reshape(tile.shape)

"""Large slides made of real tissue pixels, for the benchmarks."""

import io
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import tifffile
from PIL import Image

from slidelake.slides.readers.base import Region
from slidelake.slides.readers.tiff import TiffReader
from slidelake.slides.synthetic import paint_tissue
from tests.data import CMU, DATA

FOLDER = Path(__file__).parents[2] / ".bench"
GLASS = 243


@dataclass(frozen=True)
class Layout:
    """How a slide is stored. `tiles` is the side of its square of tissue, in tiles of 256 px at 0.5 µm/px."""

    name: str
    mpp: float = 0.25
    stored_px: int = 240
    codec: str = "ycbcr"
    tiles: int = 24
    tissue: str = "cmu"


MAIN = Layout("40x-jpeg", tiles=66)


def tissue_patch(tissue="cmu"):
    """Pixels that are nearly all tissue, mirrored so that they repeat without seams.

    The CMU slide was scanned at 20x, so it has more detail in each pixel, and larger JPEG tiles, than a 40x scan.
    """
    if tissue == "synthetic":
        patch = paint_tissue(2400, 2400, mpp=0.25, seed=0)[600:1800, 600:1800]
    elif tissue == "cmu":
        with TiffReader(str(CMU)) as reader:
            patch = reader.read(0, Region(760, 1790, 841, 1163))
    else:
        patch = tifffile.imread(DATA / "slides" / "OS-1-detail.ome.tif")
    patch = np.concatenate([patch, patch[::-1]])
    return np.concatenate([patch, patch[:, ::-1]], axis=1)


def slide(layout):
    """The path of an Aperio-style pyramid of quality 70: a square of tissue, with glass round it."""
    path = FOLDER / f"{layout.name}.svs"
    if path.exists():
        return path
    FOLDER.mkdir(exist_ok=True)
    tile_px = round(128 / layout.mpp)
    side, margin = (layout.tiles + 8) * tile_px, 4 * tile_px
    codec = {
        "ycbcr": {"compression": "jpeg", "photometric": "ycbcr", "subsampling": (2, 2)},
        "rgb": {"compression": "jpeg", "compressionargs": {"level": 70, "outcolorspace": "rgb"}, "subsampling": (1, 1)},
        "jpeg2000": {"compression": 33005, "compressionargs": {"level": 36, "codecformat": "j2k"}},
    }[layout.codec]
    description = f"Aperio Image Library\n{side}x{side}|AppMag = {round(10 / layout.mpp, -1):.0f}|MPP = {layout.mpp}"
    patch = Image.fromarray(tissue_patch(layout.tissue))
    # tifffile looks its compressor up even for tiles that come compressed.
    unused = mock.patch.object(tifffile.TIFF, "COMPRESSORS", {7: None}) if layout.codec == "ycbcr" else nullcontext()
    with unused, tifffile.TiffWriter(path.with_suffix(".part")) as tiff:
        for downsample in (1, 4, 16):
            # Cropped to a multiple of the coarsest level, so that every level repeats in step.
            pixels = np.asarray(patch.crop((0, 0, patch.width // 16 * 16, patch.height // 16 * 16)).reduce(downsample))
            stored = _stored_tiles(pixels, side // downsample, margin // downsample, layout.stored_px)
            tiff.write(
                map(_jpeg, stored) if layout.codec == "ycbcr" else stored,
                shape=(side // downsample, side // downsample, 3),
                dtype="uint8",
                tile=(layout.stored_px, layout.stored_px),
                description=description,
                metadata=None,
                **{"photometric": "rgb", **codec},
            )
    return path.with_suffix(".part").rename(path)


def _jpeg(tile):
    """By Pillow, since a GPU host may lack tifffile's codecs."""
    Image.fromarray(tile).save(data := io.BytesIO(), "jpeg", quality=70)
    return data.getvalue()


def _stored_tiles(patch, side, margin, stored_px):
    for top in range(0, side, stored_px):
        ys = np.arange(top, top + stored_px)
        rows = patch[ys % patch.shape[0]]
        rows[(ys < margin) | (ys >= side - margin)] = GLASS
        for left in range(0, side, stored_px):
            xs = np.arange(left, left + stored_px)
            tile = rows[:, xs % patch.shape[1]]
            tile[:, (xs < margin) | (xs >= side - margin)] = GLASS
            yield np.ascontiguousarray(tile)

"""Painting synthetic slides, and writing any pixels as an Aperio-style pyramid."""

from pathlib import Path

import numpy as np
import tifffile
from PIL import Image, ImageDraw, ImageFilter

from slidelake.pixels import Pixels

GLASS = (243, 242, 244)


def paint_tissue(width: int, height: int, *, mpp: float, seed: int, nuclei_per_mm2: int = 3000) -> Pixels:
    """A synthetic H&E-like section on glass: an irregular patch of pink stroma, dotted with nuclei."""
    random = np.random.default_rng(seed)

    def clouds(microns: float) -> Image.Image:
        coarse = random.integers(0, 256, [int(side * mpp / microns) + 2 for side in (height, width)], np.uint8)
        return Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)

    pale, deep = (Image.new("RGB", (width, height), colour) for colour in ((238, 190, 215), (205, 110, 165)))
    section = Image.composite(pale, deep, Image.blend(clouds(4), clouds(40), 0.4))
    draw = ImageDraw.Draw(section)
    count = int(nuclei_per_mm2 * width * height * (mpp / 1000) ** 2)
    centres, radii = random.uniform(0, (width, height), (count, 2)), random.uniform(2, 4.5, (count, 2)) / mpp
    for box, shade in zip(np.hstack([centres - radii, centres + radii]), random.integers(0, 50, count), strict=True):
        draw.ellipse(box.tolist(), fill=(75 + shade, 45 + shade, 125 + shade))

    angles = np.linspace(0, 2 * np.pi, 180)
    reach = 0.38 + 0.03 * np.sum([np.sin(lobes * angles + random.uniform(0, 7)) for lobes in (2, 3, 5)], axis=0)
    outline = (0.5 + reach[:, None] * np.stack([np.cos(angles), np.sin(angles)], axis=1)) * (width, height)
    shape = Image.new("1", (width, height))
    ImageDraw.Draw(shape).polygon(outline.ravel().tolist(), fill=1)
    slide = Image.composite(section, Image.new("RGB", (width, height), GLASS), shape)
    return np.asarray(slide.filter(ImageFilter.BoxBlur(0.4 / mpp)))


def write_svs(path: Path, pixels: Pixels, *, mpp: float | None, quality: int = 80) -> Path:
    """Write JPEG tiles of 240 px, with a level at each quarter of the size. An `mpp` of None states none."""
    height, width = pixels.shape[:2]
    description = f"Aperio Image Library\n{width}x{height} (240x240) JPEG Q={quality}"
    description += f"|MPP = {mpp}" if mpp else ""
    image = Image.fromarray(pixels)
    with tifffile.TiffWriter(path) as tiff:
        while True:
            tiff.write(
                np.asarray(image),
                tile=(240, 240),
                compression="jpeg",
                compressionargs={"level": quality},
                description=description,
                metadata=None,
            )
            if max(image.size) <= 2048:
                return path
            image = image.reduce(4)

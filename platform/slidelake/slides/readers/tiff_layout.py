"""What a TIFF holds: which of its images are the scan's levels, and what resolution it states."""

import re
from typing import Any
from xml.etree import ElementTree

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, SAMPLEFORMAT, TIFF, TiffFile

from slidelake.errors import SlideError
from slidelake.slides.readers.base import UnsupportedError, check_size, not_brightfield
from slidelake.slides.resolution import StatedResolution, number

# A page is tifffile's TiffPage. An image is one RGB page, or three pages of one colour each.
Page = Any

_MAX_PAGES = 256
_SECOND_SCAN_PX = 4096  # labels and overviews are smaller
_MICRONS_PER_TIFF_UNIT = {2: 25_400, 3: 10_000, 4: 1_000, 5: 1}
_MICRONS_PER_OME_UNIT = {"nm": 1e-3, "µm": 1, "μm": 1, "um": 1, "mm": 1e3, "cm": 1e4, "m": 1e6}
_CODECS = {"NONE", "JPEG", "JPEG2000", "JPEG_2000_LOSSY", "APERIO_JP2000_RGB", "WEBP", "LZW", "PACKBITS"}
_CODECS |= {"DEFLATE", "ADOBE_DEFLATE", "ZSTD", "PNG", "JPEGXL"}


def scan_levels(tiff: TiffFile) -> list[list[Page]]:
    """The scan's images, largest first. Labels, overviews and thumbnails are left alone."""
    first = tiff.pages.first
    if first.is_ndpi or first.is_scn or first.is_bif or first.is_philips or first.software.startswith("MedScan"):
        raise UnsupportedError("its maker's layout needs OpenSlide")
    pages: list[Page] = [page.aspage() for _, page in zip(range(_MAX_PAGES), tiff.pages, strict=False)]
    base = max(pages, key=lambda page: page.imagewidth * page.imagelength)
    check_size(base.imagewidth, base.imagelength)
    planes = [base] if base.samplesperpixel > 1 else [page for page in pages if page.shape == base.shape]
    _check_readable(base, sum(page.samplesperpixel for page in planes))

    others = [page for page in pages if page.shape != base.shape and page.is_tiled]
    if tiff.is_ome or base.subifds:
        reduced = [list(level) for level in zip(*(plane.pages or () for plane in planes), strict=False)]
        strangers = [page for page in others if not page.is_reduced]
    else:
        reduced = [[page] for page in others if len(planes) == 1]
        strangers = [page for page in others if not _is_level_of(base, page)]
    large = [page for page in strangers if max(page.imagewidth, page.imagelength) > _SECOND_SCAN_PX]
    if any(not _is_picture(page) and not _is_padded(base, page) for page in large) or _ome_scenes(tiff, base) > 1:
        raise SlideError("The file holds several scans. Export each to a file of its own.")
    levels = [level for level in reduced if _is_level_of(base, level[0]) and not _is_padded(base, level[0])]
    return [planes, *sorted(levels, key=lambda level: -level[0].imagewidth)]


def _check_readable(page: Page, channels: int) -> None:
    is_deep_colour = page.photometric == PHOTOMETRIC.RGB and page.bitspersample != 8
    if is_deep_colour or page.photometric in (PHOTOMETRIC.PALETTE, PHOTOMETRIC.SEPARATED):
        raise SlideError("Its colours are a palette, CMYK or not of 8 bits. Save it as 8-bit RGB.")
    if page.samplesperpixel == 1 and channels != 3:
        raise not_brightfield(f"it has {channels} grey channel{'s' * (channels > 1)} rather than RGB")
    if page.bitspersample != 8 or page.sampleformat != SAMPLEFORMAT.UINT or channels not in (3, 4):
        raise not_brightfield(f"it has {channels} channels of {page.bitspersample} bits rather than 8-bit RGB")
    if channels == 4 and page.photometric != PHOTOMETRIC.RGB:
        raise not_brightfield("it has 4 channels rather than RGB")
    codec = getattr(page.compression, "name", page.compression)
    if codec not in _CODECS or (codec != "JPEG" and page.compression not in TIFF.DECOMPRESSORS):
        raise UnsupportedError(f"it does not decode {codec}")
    is_ycbcr_jpeg = page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
    if page.photometric not in (PHOTOMETRIC.RGB, PHOTOMETRIC.MINISBLACK) and not is_ycbcr_jpeg:
        raise UnsupportedError("it does not convert that colour space")


def _is_level_of(base: Page, page: Page) -> bool:
    same_pixels = (page.samplesperpixel, page.bitspersample) == (base.samplesperpixel, base.bitspersample)
    return _is_reduction(base, page.imagewidth, page.imagelength) and same_pixels and not _is_picture(page)


def _is_reduction(base: Page, width: int, height: int) -> bool:
    scale = max(width, height) / max(base.imagewidth, base.imagelength)
    return bool(scale < 1 and max(abs(base.imagewidth * scale - width), abs(base.imagelength * scale - height)) <= 2)


def _is_picture(page: Page) -> bool:
    return bool(re.search(r"(?im)^(label|macro)\b|<ImageType>(Label|Overview)", page.description))


def _is_padded(base: Page, page: Page) -> bool:
    """Whether a level was rounded up to whole tiles, so that its size misstates its scale."""
    if not page.is_tiled:
        return False
    size, tile = np.array([page.imagewidth, page.imagelength]), np.array([page.tilewidth, page.tilelength])
    halvings = np.array([base.imagewidth, base.imagelength]) / 2 ** np.arange(1, 12)[:, None]
    is_exact = (np.abs(halvings - size) <= 1).all(axis=1).any()
    return bool(not is_exact and (np.ceil(halvings / tile) * tile == size).all(axis=1).any())


def _ome_scenes(tiff: TiffFile, base: Page) -> int:
    """The images that OME lists, less reduced copies of the largest, and what is named or sized as a label."""
    sizes = [
        (int(pixels.get("SizeX", 0)), int(pixels.get("SizeY", 0)))
        for name, pixels in _ome_images(tiff)
        if not re.search("(?i)(label|macro|overview|thumbnail|preview)( image)?$", name)
    ]
    area = base.imagewidth * base.imagelength
    others = [size for size in sizes if not (_is_reduction(base, *size) and 3.9 * size[0] * size[1] < area)]
    return sum(max(size) > _SECOND_SCAN_PX or 4 * size[0] * size[1] > area for size in others)


def _ome_images(tiff: TiffFile) -> list[tuple[str, dict[str, str]]]:
    """Each image's name, and the attributes of its pixels."""
    try:
        images = ElementTree.fromstring(tiff.pages.first.description).findall("{*}Image") if tiff.is_ome else []
    except ElementTree.ParseError:
        return []
    return [(image.get("Name", ""), pixels.attrib) for image in images for pixels in image.findall("{*}Pixels")]


def stated_resolution(tiff: TiffFile, page: Page) -> StatedResolution:
    """The format's own field where it has one, and otherwise the TIFF tags."""
    description = tiff.pages.first.description
    if description.startswith("Aperio"):
        # A derived file repeats the fields; as in OpenSlide, the last one counts.
        fields = dict(re.findall(r"\|\s*(\w+)\s*=\s*([^|;]*)", description))
        mpp = number(fields.get("MPP"))
        x, y = (mpp, mpp) if mpp else _from_tags(page)
        return StatedResolution(x, y, number(fields.get("AppMag")), "aperio")
    if tiff.is_ome:
        x, y = _from_ome(tiff, page)
        return StatedResolution(x, y, vendor="ome") if x else StatedResolution(*_from_tags(page), vendor="ome")
    return StatedResolution(*_from_tags(page))


def _from_tags(page: Page) -> tuple[float | None, float | None]:
    microns = _MICRONS_PER_TIFF_UNIT.get(page.tags.valueof("ResolutionUnit", 2))
    if page.is_imagej and re.search(r"unit=(micron|um|µm|\\u00B5m)", page.description):
        microns = 1

    def mpp(tag: str) -> float | None:
        pixels, units = page.tags.valueof(tag, (0, 0))[:2]
        return microns * units / pixels if microns and pixels else None

    return mpp("XResolution"), mpp("YResolution")


def _from_ome(tiff: TiffFile, page: Page) -> tuple[float | None, float | None]:
    pixels = next((pixels for _, pixels in _ome_images(tiff) if pixels.get("SizeX") == str(page.imagewidth)), {})

    def mpp(axis: str) -> float | None:
        size = number(pixels.get(f"PhysicalSize{axis}"))
        microns = _MICRONS_PER_OME_UNIT.get(pixels.get(f"PhysicalSize{axis}Unit", "µm"))
        return size * microns if size and microns else None

    return mpp("X"), mpp("Y")

"""A folder of tile images, each of which is encoded whole: their ids, and their pixels."""

import hashlib
import io
from collections import Counter
from posixpath import splitext

import numpy as np
from PIL import Image, UnidentifiedImageError

from slidelake import storage
from slidelake.encoders.spec import Transform
from slidelake.errors import RefusedError, SlideError
from slidelake.pixels import Pixels
from slidelake.slides.file_kinds import suffix
from slidelake.storage import File

_SUFFIXES = {".png", ".jpg", ".jpeg", ".tif", ".tiff"}
_MAX_PIXELS = 80_000_000
_LONGEST = 200  # times the shorter side
_MAX_BYTES = 4 * _MAX_PIXELS
_TOO_LARGE = "It is too large for a tile. If it is a slide, use `slidelake extract`."


def find_images(folder: str) -> tuple[dict[str, File], dict[str, int]]:
    """The images at any depth, by id, and how many other files there are of each extension.

    An id is the path inside `folder`, less its extension, so class folders may repeat a name.
    """
    try:
        if not storage.is_folder(folder):
            raise RefusedError(f"There is no folder {folder}. Give the folder that holds the images.")
        files = storage.list_files(folder)
    except OSError as error:
        raise RefusedError(f"Cannot list {folder}: {storage.explain(error)}") from error
    images: dict[str, File] = {}
    for file in files:
        if suffix(file) in _SUFFIXES:
            inside = splitext(file.location[len(folder) :].lstrip("/"))[0]
            image_id = inside.encode(errors="backslashreplace").decode()  # a table's text must be UTF-8
            if (other := images.setdefault(image_id, file)) != file:
                raise RefusedError(f"{other.location} and {file.location} are both {image_id!r}. Rename or move one.")
    if not images:
        raise RefusedError(f"The folder {folder} has no PNG, JPEG or TIFF images.")
    others = Counter(suffix(file) or "no extension" for file in files if suffix(file) not in _SUFFIXES)
    return images, dict(others.most_common())


def read_image(file: File, transform: Transform) -> tuple[Pixels, str]:
    """The image after the transform's resize, as a square, and the file's fingerprint."""
    data = _read(file)
    try:
        with Image.open(io.BytesIO(data), formats=("PNG", "JPEG", "TIFF")) as image:
            colours = _rgb(image)
    except SlideError:
        raise
    except Image.DecompressionBombError:
        raise SlideError(_TOO_LARGE) from None
    except Exception as error:  # decoders answer a damaged file with any kind of exception
        cause = "no PNG, JPEG or TIFF that Pillow reads" if isinstance(error, UnidentifiedImageError) else error
        raise SlideError(f"The image cannot be decoded ({cause}). Copy it again, or save it as PNG.") from None
    return _square(colours, transform), f"{_stamp(file)}{_digest(data)}"


def is_unchanged(file: File, fingerprint: str) -> bool:
    """The same size and date spare reading it. A copy has another date, and is known by its content."""
    if fingerprint.startswith(_stamp(file)):
        return True
    try:
        return fingerprint.startswith(f"{file.size}-") and fingerprint.endswith(_digest(_read(file)))
    except SlideError:
        return False


def _stamp(file: File) -> str:
    return f"{file.size}-{file.modified_ns}-"


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _read(file: File) -> bytes:
    if file.size > _MAX_BYTES:
        raise SlideError(_TOO_LARGE)
    try:
        return storage.read_bytes(file.location)
    except OSError as error:
        raise SlideError(f"The file cannot be read: {storage.explain(error)}. Mend that, and run again.") from None


def _rgb(image: Image.Image) -> Image.Image:
    if image.width * image.height > _MAX_PIXELS:
        raise SlideError(_TOO_LARGE)
    if image.mode.startswith(("I", "F")):  # Pillow would clip it to white
        raise SlideError("It is one channel of more than 8 bits, not a colour image. Save it as 8-bit RGB.")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _square(image: Image.Image, transform: Transform) -> Pixels:
    """As torchvision does it: the shorter side is resized, and the longer is then cut about the middle."""
    shorter, side = min(image.size), transform.resize
    # The far ends of a strip would be cut off anyway, and resizing them could take any amount of memory.
    across, down = (max(0, length - _LONGEST * shorter) // 2 for length in image.size)
    image = image.crop((across, down, image.width - across, image.height - down))
    width, height = (side * length // shorter for length in image.size)
    resized = np.asarray(image.resize((width, height), Image.Resampling[transform.interpolation.upper()]))
    top, left = (round((length - transform.crop) / 2) - transform.window.start for length in (height, width))
    return resized[top : top + side, left : left + side].copy()

"""Letting the readers run on a host where slidelake, and its JPEG decoder, are not installed."""

import io
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from PIL import Image


def _decode_jpeg(data, *, buffer, **_):
    """Slower, and blind to damage, so it is for timing only."""
    image = Image.open(io.BytesIO(data))
    image.draft("RGB", buffer.shape[1::-1])
    return np.asarray(image)


sys.path.append(str(Path(__file__).parents[2] / "platform"))
DECODER = "simplejpeg" if find_spec("simplejpeg") else "Pillow, in place of simplejpeg,"
if DECODER != "simplejpeg":
    sys.modules["simplejpeg"] = SimpleNamespace(decode_jpeg=_decode_jpeg)

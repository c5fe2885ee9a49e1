"""Figures for pages. Each is an SVG image in a data URI, where users' text can be nothing but text."""

import base64
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

from slidelake.reports.terminal import printable

# Okabe and Ito's colours, which the colour-blind tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#8c8c3a")
FAINT = "#9aa3af"

_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "slidelake",
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_LONGEST_NAME = 24


@dataclass
class Picture:
    title: str
    caption: str
    uri: str = ""


@contextmanager
def styled() -> Iterator[None]:
    with rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the browser has the fonts
        yield


@contextmanager
def drawing(picture: Picture, width: float = 4.0, height: float = 3.6) -> Iterator[Any]:
    """Gives axes. On leaving, `picture` holds what was drawn on them."""
    with styled():
        figure = Figure((width, height))
        yield figure.subplots()
        figure.savefig(image := io.BytesIO(), format="svg", bbox_inches="tight", metadata={"Date": None})
    picture.uri = data_uri("svg+xml", image.getvalue())


def data_uri(kind: str, image: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(image).decode()}"


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def short(name: str, longest: int = _LONGEST_NAME) -> str:
    """As a label. A leading space keeps a legend from hiding a name that starts with _."""
    text = printable(name).replace("\n", " ")
    return " " * text.startswith("_") + (text if len(text) <= longest else text[: longest - 1] + "…")

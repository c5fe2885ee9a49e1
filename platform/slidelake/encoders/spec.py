"""The record that describes an encoder. A package that adds one gives such a record to an entry point."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from slidelake.pixels import Interpolation

Precision = Literal["int8", "float16", "bfloat16", "float32"]
Pooling = Literal["default", "class-token", "class-token-and-mean", "attention", "mean", "layer3-mean", "projection"]


def built_by(module: str) -> str:
    """The `builder` for one of slidelake's own architectures."""
    return f"slidelake.encoders.architectures.{module}:build"


@dataclass(frozen=True)
class Transform:
    """An encoder's published preprocessing: resize, centre crop, scale to [0, 1], normalise."""

    resize: int = 224
    crop: int = 224
    interpolation: Interpolation = "bilinear"
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)

    @property
    def window(self) -> slice:
        """The rows, and the columns, that the centre crop keeps."""
        margin = round((self.resize - self.crop) / 2)
        return slice(margin, margin + self.crop)


@dataclass(frozen=True)
class EncoderSpec:
    """Where an encoder's weights are, which network takes them, and how to feed it."""

    name: str
    _: KW_ONLY
    licence: str
    dimension: int | None = None
    """None if only the weights can tell."""

    repository: str | None = None
    """On Hugging Face."""
    files: tuple[str, ...] = ("model.safetensors", "pytorch_model.bin")
    """The names that the weights go by. The first one found is used."""
    config: str | None = None
    """A JSON file beside the weights, whose contents become `arguments`."""
    gated: bool = False
    page: str | None = None
    """Where the weights are had, if not from `repository`."""
    path: str | None = field(default=None, repr=False)
    """A local file or folder to use instead."""

    builder: str = built_by("timm_models")
    """`module:function`. Given this record and the weights' path, it returns a PyTorch module that takes
    normalised [B, 3, crop, crop] to [B, D]."""
    architecture: str = ""
    arguments: Mapping[str, Any] = field(default_factory=dict)
    pooling: Pooling = "default"
    remote_code: bool = False
    """Whether the user lets the repository's own Python run."""

    transform: Transform = Transform()
    mpp: float = 0.5
    tile: int = 256
    precision: Precision = "float32"
    """What its authors infer in."""

    @property
    def source(self) -> str | None:
        """The page to send a user to."""
        return self.page or (self.repository and f"https://huggingface.co/{self.repository}")

"""The encoders that slidelake knows, one record of data each."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from slidelake.errors import RefusedError, suggest
from slidelake.pixels import Interpolation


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
    """Where an encoder's weights are, which timm architecture takes them, and how to feed it."""

    name: str
    repository: str
    architecture: str
    licence: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    file: str = "model.safetensors"
    layout: Literal["timm", "transformers-dinov2"] = "timm"
    pooling: Literal["default", "class-token", "layer3-mean"] = "default"
    transform: Transform = Transform()
    mpp: float = 0.5
    tile: int = 256


CATALOGUE = {
    spec.name: spec
    for spec in (
        EncoderSpec(
            name="dinov2-small",
            repository="facebook/dinov2-small",
            architecture="vit_small_patch14_dinov2",
            arguments={"img_size": 224},
            layout="transformers-dinov2",
            pooling="class-token",
            licence="Apache-2.0",
        ),
        EncoderSpec(
            name="resnet50",
            repository="timm/resnet50.tv_in1k",
            architecture="resnet50.tv_in1k",
            pooling="layer3-mean",
            licence="BSD-3-Clause",
        ),
    )
}


def find_encoder(name: str) -> EncoderSpec:
    """The record for a catalogue name, or for `timm:NAME`."""
    if name.startswith("timm:"):
        return _timm_encoder(name.removeprefix("timm:"))
    if name.lower() not in CATALOGUE:
        raise RefusedError(
            f"There is no encoder {name!r}.{suggest(name, CATALOGUE)} Choose {', '.join(CATALOGUE)} or timm:NAME."
        )
    return CATALOGUE[name.lower()]


def _timm_encoder(name: str) -> EncoderSpec:
    import timm

    try:
        config = timm.models.get_pretrained_cfg(name)
    except RuntimeError:  # a known architecture with an unknown tag
        config = None
    if config is None or not config.hf_hub_id:
        nearest = suggest(name, timm.list_pretrained())
        raise RefusedError(f"timm has no pretrained model {name!r}.{nearest}")
    channels, height, width = config.input_size
    if channels != 3 or height != width or config.interpolation not in ("bilinear", "bicubic"):
        raise RefusedError(f"timm:{name} does not take square RGB images. Choose another model.")
    tagged = f"{config.architecture}.{config.tag}" if config.tag else str(config.architecture)
    return EncoderSpec(
        name=f"timm:{tagged}",
        repository=config.hf_hub_id,
        architecture=tagged,
        licence=config.license or "see the model card",
        transform=Transform(
            resize=max(height, int(height / config.crop_pct)),
            crop=height,
            interpolation="bicubic" if config.interpolation == "bicubic" else "bilinear",
            mean=tuple(config.mean),
            std=tuple(config.std),
        ),
    )

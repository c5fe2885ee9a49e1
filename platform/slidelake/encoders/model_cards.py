"""Records for models outside the catalogue, made from what timm or their repository says of them."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from slidelake.encoders import hub
from slidelake.encoders.spec import EncoderSpec, Transform, built_by
from slidelake.encoders.weights import read_json
from slidelake.errors import RefusedError, suggest
from slidelake.pixels import resize

_UNKNOWN_LICENCE = "see the model card"
_SHARDED = ("model.safetensors.index.json",)


def timm_encoder(name: str) -> EncoderSpec:
    import timm

    try:
        card = timm.models.get_pretrained_cfg(name)
    except RuntimeError:  # a known architecture with an unknown tag
        card = None
    if card is None:
        raise RefusedError(f"timm has no pretrained model {name!r}.{suggest(name, timm.list_pretrained())}")
    tagged = f"{card.architecture}.{card.tag}" if card.tag else str(card.architecture)
    return EncoderSpec(
        f"timm:{tagged}",
        licence=card.license or _UNKNOWN_LICENCE,
        repository=card.hf_hub_id,
        files=(card.hf_hub_filename,) if card.hf_hub_filename else EncoderSpec.files,
        architecture=tagged,
        transform=_timm_transform(f"timm:{name}", vars(card)),
    )


def hub_encoder(repository: str, path: str | None, *, remote_code: bool) -> EncoderSpec:
    """A timm or transformers model on Hugging Face, or in a folder laid out like one there."""
    from huggingface_hub.utils import validate_repo_id  # type: ignore[attr-defined]

    try:
        validate_repo_id(repository)
    except ValueError:
        raise RefusedError(f"hf:{repository} is not hf:OWNER/MODEL. A local folder goes in --weights.") from None
    spec = EncoderSpec(f"hf:{repository}", licence=_UNKNOWN_LICENCE, repository=repository, path=path)
    config = read_json(hub.fetch(spec, ["config.json"]))
    if "architecture" in config:
        transform = _timm_transform(spec.name, config.get("pretrained_cfg", config))
        pooling = {"global_pool": config["global_pool"]} if config.get("global_pool") else {}
        arguments = pooling | config.get("model_args", {})
        return replace(spec, architecture=config["architecture"], arguments=arguments, transform=transform)
    if "model_type" not in config:
        raise RefusedError(f"{spec.name} is neither a timm nor a transformers model. Export it to ONNX.")

    if "auto_map" in config and not remote_code:
        raise RefusedError(
            f"{spec.name} needs Python code from its repository. Read it at {spec.source}, and if you trust it, "
            "pass --trust-remote-code."
        )
    spec = replace(spec, config="config.json", architecture=config["model_type"], remote_code="auto_map" in config)
    spec = replace(spec, transform=_processor_transform(spec, hub.fetch(spec, ["preprocessor_config.json"])))
    if spec.remote_code or spec.architecture not in ("vit", "dinov2", "clip"):
        return replace(spec, builder=built_by("auto_model"), files=(*spec.files, *_SHARDED))
    return replace(
        spec,
        builder=built_by("transformers_vit"),
        files=(*spec.files, *_SHARDED),
        pooling="projection" if spec.architecture == "clip" else "class-token",
    )


def _timm_transform(name: str, card: Mapping[str, Any]) -> Transform:
    """Where a card is silent, timm's own defaults hold."""
    channels, height, width = card.get("input_size", (3, 224, 224))
    interpolation = card.get("interpolation", "bicubic")
    if channels != 3 or height != width or interpolation not in ("bilinear", "bicubic"):
        raise RefusedError(f"{name} does not take square RGB images. Choose another model.")
    mean, std = tuple(card.get("mean", Transform.mean)), tuple(card.get("std", Transform.std))
    return Transform(max(height, int(height / (card.get("crop_pct") or 0.875))), height, interpolation, mean, std)


def _processor_transform(spec: EncoderSpec, file: Path) -> Transform:
    """The transform that does to a tile what the model's image processor does, which is tried to be sure."""
    from transformers import AutoImageProcessor

    tile = np.array(
        Image.fromarray(np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)).resize((300,) * 2)
    )
    unusual = f"{spec.name} prepares images by more than a resize, a centre crop and a normalisation."
    try:
        processor = AutoImageProcessor.from_pretrained(file.parent, trust_remote_code=False)
        expected = processor(tile, return_tensors="np")["pixel_values"][0].transpose(1, 2, 0)
        size = processor.size.get("shortest_edge") or processor.size["height"]
        statistics = (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
        mean, std = (tuple(np.broadcast_to(values, 3).tolist()) for values in statistics)
    except Exception as error:  # each processor has its own attributes and errors
        raise RefusedError(f"{unusual} ({type(error).__name__}: {str(error)[:200]}) Export it to ONNX.") from error
    interpolation = "bicubic" if processor.resample == Image.Resampling.BICUBIC else "bilinear"
    for side in (size, int(size / (getattr(processor, "crop_pct", None) or 1))):
        transform = Transform(side, len(expected), interpolation, mean, std)  # type: ignore[arg-type]
        fitted = resize(tile, side, transform.interpolation, exact=True)[transform.window, transform.window]
        if fitted.shape == expected.shape and np.abs(255 * (expected * std + mean) - fitted).mean() < 0.5:
            return transform
    raise RefusedError(f"{unusual} Export it to ONNX.")

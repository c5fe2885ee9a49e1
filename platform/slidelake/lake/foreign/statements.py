"""What a feature file says of itself, in its attributes and in the names of TRIDENT's folders."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from posixpath import basename, dirname
from typing import Any, Literal

from slidelake.lake.foreign.encoder_names import is_known
from slidelake.slides.resolution import number

OWN_ATTRIBUTE = "slidelake"
"""JSON that `export` adds, for what the other tools have no attribute for. It overrules theirs."""
ATTRIBUTES = (
    *("encoder", "patch_size", "patch_size_level0", "target_magnification", "overlap"),  # TRIDENT
    *("patch_level", "downsample"),  # CLAM, with `patch_size`
    *("extractor", "unit", "tile_size_um", "tile_size", "tile_size_px", "feat_type"),  # STAMP
    OWN_ATTRIBUTE,
)
FEATURE_FOLDER = re.compile(r"(slide_)?features_(.+)")
NO_ENCODER = "unknown"
"""What stands for the encoder in a folder's name, where nobody stated one."""
MPP_AT_1X = 10
"""By convention: 20x is a nominal 0.5 µm/px."""

_SCALE_FOLDER = re.compile(r"([\d.]+)x_(\d+)px_(\d+)px_overlap")


@dataclass(frozen=True)
class Statement:
    """None is "not stated"."""

    encoder: str | None
    mpp: float | None
    tile: int | None
    overlap: float | None
    slide_level: bool
    scan_mpp: float | None
    tile_px: int | None
    tile_um: float | None
    unit: Literal["px", "um"] | None
    """Of the coordinates. Level-0 pixels are the rule, but STAMP has had other units, and not always said so."""


def read_statement(location: str, attributes: Mapping[str, Any]) -> Statement:
    said = _said_by_folders(location) | dict(attributes)
    in_microns = said.get("unit") == "um" or "tile_size_um" in said
    tile_um = _positive(said.get("tile_size_um", said.get("tile_size"))) if in_microns else None
    side, magnification = _positive(said.get("patch_size")), _positive(said.get("target_magnification"))
    extractor = re.sub(r"-[0-9a-f]{8}$", "", str(said.get("extractor", "")))  # STAMP may add a hash of its code
    facts: dict[str, Any] = {"encoder": extractor or said.get("encoder")}
    tile_px = _positive(said.get("patch_size_level0"))
    if "patch_level" in said:
        # CLAM does not rescale, so its tile says nothing of the scale that the encoder saw.
        downsample = _positive(said.get("downsample")) or (said["patch_level"] == 0)
        tile_px = side and side * downsample
    elif side and magnification:
        overlap = number(said.get("overlap"))
        facts |= {"mpp": MPP_AT_1X / magnification, "tile": side, "overlap": overlap and overlap / side}
    elif tile_um and (tile := _positive(said.get("tile_size_px"))):
        facts |= {"mpp": tile_um / tile, "tile": tile}
    facts |= json.loads(said.get(OWN_ATTRIBUTE, "{}"))
    overlap = number(facts.get("overlap"))
    return Statement(
        encoder=str(facts.get("encoder") or "").strip() or None,
        mpp=_positive(facts.get("mpp")),
        tile=_whole(facts.get("tile")),
        overlap=overlap if overlap is not None and 0 <= overlap < 1 else None,
        slide_level=said.get("feat_type") in ("slide", "patient"),
        scan_mpp=_positive(facts.get("scan_mpp")),
        tile_px=_whole(facts.get("tile_px", tile_px)),
        tile_um=tile_um,
        unit="um" if in_microns else None if said.get("dataset") == "feats" and not tile_px else "px",
    )


def _said_by_folders(location: str) -> dict[str, Any]:
    """TRIDENT's `.pt` files have no attributes, and its older `.h5` files no encoder."""
    folder = dirname(location)
    if not (features := FEATURE_FOLDER.fullmatch(basename(folder))):
        return {}
    said: dict[str, Any] = {"feat_type": "slide"} if features[1] else {}
    if scale := _SCALE_FOLDER.fullmatch(basename(dirname(folder))):
        said |= dict(zip(("target_magnification", "patch_size", "overlap"), scale.groups(), strict=True))
    # Outside a job's layout, `features_lung` is only a folder.
    if features[2] != NO_ENCODER and (scale or features[1] or is_known(features[2])):
        said["encoder"] = features[2]
    return said


def _positive(value: Any) -> float | None:
    found = number(value)
    return found if found and 0 < found < 1e9 else None


def _whole(value: Any) -> int | None:
    return round(_positive(value) or 0) or None

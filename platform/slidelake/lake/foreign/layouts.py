"""A slide as the files that CLAM or TRIDENT would have written, by their paths in a job's folder."""

import io
import json
from collections.abc import Callable, Mapping
from typing import Any

import h5py

from slidelake.lake.bags import Bag
from slidelake.lake.foreign.encoder_names import trident_name
from slidelake.lake.foreign.file_names import file_stems
from slidelake.lake.foreign.statements import MPP_AT_1X, NO_ENCODER, OWN_ATTRIBUTE
from slidelake.lake.recipes import Recipe, table_kind
from slidelake.lake.records import SlideRecord

Layout = Callable[[Recipe, SlideRecord, Bag, str], dict[str, memoryview]]
"""From the recipe as stated, a slide and its file's stem. The first file is the one to ingest."""


def clam_files(recipe: Recipe, record: SlideRecord, bag: Bag, stem: str) -> dict[str, memoryview]:
    import torch

    tensor = io.BytesIO()
    torch.save(torch.from_numpy(bag.embeddings), tensor)
    files = {
        f"h5_files/{stem}.h5": _h5(_own(recipe, record), features=(bag.embeddings, {}), coords=(bag.coords, {})),
        f"pt_files/{stem}.pt": tensor.getbuffer(),
    }
    if bag.coords is not None and bag.tile_px:
        files[f"patches/{stem}.h5"] = _h5({}, coords=(bag.coords, _at_level_0(record)))
    return files


def trident_files(recipe: Recipe, record: SlideRecord, bag: Bag, stem: str) -> dict[str, memoryview]:
    vector = table_kind(recipe) == "embeddings"
    encoder = recipe["encoder"] and trident_name(recipe["encoder"])
    named = {"name": record.slide_id, "encoder": encoder}
    job, tiling = "", _at_level_0(record) if bag.tile_px else {}
    if recipe["mpp"] and recipe["tile"]:
        magnification, tile = MPP_AT_1X / recipe["mpp"], recipe["tile"]
        overlap = round((recipe.get("overlap") or 0) * tile)
        job = f"{magnification:.4g}x_{tile}px_{overlap}px_overlap/"
        tiling = {
            "name": record.slide_id,
            "patch_size": tile,
            "target_magnification": _tidy(magnification),
            # TRIDENT finds a tile's side from the ratio of the two, so this one is exact rather than nominal.
            "level0_magnification": bag.tile_px and _tidy(magnification * bag.tile_px / tile),
            "overlap": None if recipe.get("overlap") is None else overlap,
            "level0_width": record.width,
            "level0_height": record.height,
        }
    tiling["patch_size_level0"] = bag.tile_px
    folder = f"{'slide_' * vector}features_{file_stems([encoder])[encoder] if encoder else NO_ENCODER}"
    features = (bag.embeddings[0] if vector else bag.embeddings, named)
    files = {f"{job}{folder}/{stem}.h5": _h5(_own(recipe, record), features=features, coords=(bag.coords, tiling))}
    if bag.coords is not None and bag.tile_px:
        files[f"{job}patches/{stem}_patches.h5"] = _h5({}, coords=(bag.coords, tiling))
    return files


LAYOUTS: dict[str, Layout] = {"clam": clam_files, "trident": trident_files}


def _at_level_0(record: SlideRecord) -> dict[str, Any]:
    """CLAM's account of a tile, which TRIDENT also takes."""
    return {"name": record.slide_id, "patch_size": record.tile_px, "patch_level": 0, "downsample": (1.0, 1.0)}


def _own(recipe: Recipe, record: SlideRecord) -> dict[str, str]:
    facts = {key: recipe.get(key) for key in ("encoder", "mpp", "tile", "overlap")}
    facts |= {"scan_mpp": record.mpp, "tile_px": record.tile_px}
    return {OWN_ATTRIBUTE: json.dumps(facts), "feat_type": recipe.get("level", "tile")}


def _tidy(magnification: float) -> float:
    return round(magnification) if magnification.is_integer() else magnification


def _h5(attributes: Mapping[str, Any], **datasets: tuple[Any, Mapping[str, Any]]) -> memoryview:
    """What is None is left out. The bytes depend on nothing else, so a rerun knows its own files."""
    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as file:
        file.attrs.update(attributes)
        for name, (values, facts) in datasets.items():
            if values is not None:
                dataset = file.create_dataset(name, data=values, track_times=False)
                dataset.attrs.update({key: value for key, value in facts.items() if value is not None})
    return buffer.getbuffer()

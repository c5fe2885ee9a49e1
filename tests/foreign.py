"""Synthetic feature files, written as other tools write them and with none of slidelake's code."""

import h5py
import numpy as np
import pyarrow as pa
import torch
from pyarrow import parquet

import slidelake

TRIDENT_JOB = "20x_256px_0px_overlap"
TRIDENT_TILING = {"patch_size": 256, "patch_size_level0": 512, "level0_magnification": 40, "target_magnification": 20}
STAMP = {"unit": "um", "tile_size_um": 256.0, "tile_size_px": 224, "extractor": "mahmood-uni2-0a1b2c3d"}


def values(rows=5, dimension=8, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).normal(size=(rows, dimension)).astype(dtype)


def corners(rows=5, step=512):
    """In no order, so that sorting would show."""
    return step * np.stack(np.divmod(np.random.default_rng(rows).permutation(rows), 3), axis=1)


def h5(path, attrs=None, **datasets):
    """Each dataset is an array, or an array and its attributes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.attrs.update(attrs or {})
        for name, given in datasets.items():
            array, facts = given if isinstance(given, tuple) else (given, {})
            file.create_dataset(name, data=array).attrs.update(facts)
    return path


def pt(path, saved, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(saved, path, **options)
    return path


def npy(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, array)
    return path


def table(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(pa.table(columns), path)
    return path


def trident(job, slide_id, features, encoder="uni_v1", folder=None, **tiling):
    coords = (corners(len(features)), TRIDENT_TILING | {"overlap": 0} | tiling)
    h5(job / TRIDENT_JOB / f"patches/{slide_id}_patches.h5", coords=coords)
    path = job / TRIDENT_JOB / (folder or f"features_{encoder}") / f"{slide_id}.h5"
    return h5(path, features=(features, {"name": slide_id, "encoder": encoder}), coords=coords)


def clam(job, slide_id, features, patch_size=256, downsample=4.0002):
    coords = corners(len(features)).astype(np.int32)
    tiling = {"patch_size": patch_size, "patch_level": 1, "downsample": (downsample, downsample)}
    h5(job / f"patches/{slide_id}.h5", coords=(coords, tiling))
    h5(job / f"h5_files/{slide_id}.h5", features=features, coords=coords)
    pt(job / f"pt_files/{slide_id}.pt", torch.from_numpy(features))


def ingest(files, lake, name="s", **options):
    return slidelake.ingest(files, name=name, lake=lake, **options)


def bag(lake, slide_id="a", name="s"):
    return slidelake.read_bag(name, slide_id, lake=lake)

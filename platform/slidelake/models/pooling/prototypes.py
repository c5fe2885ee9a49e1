"""Prototypes: the centres that k-means finds in a sample of tiles."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from slidelake.arrays import Floats
from slidelake.errors import RefusedError

# Of the prototypes' spread. Two that are nearer than this differ by rounding.
_SAME = 1e-5
_FEW_CENTRES = 64
_PRODUCTS_PER_THREAD = 1 << 28


def find_prototypes(tiles: Floats, count: int, steps: int, restarts: int, seed: int) -> Floats:
    """[T, D] to [count, D], by FAISS, on all the GPUs that it reports."""
    import faiss

    origin = tiles.mean(axis=0, dtype=np.float64)
    if not np.isfinite(origin).all():
        raise RefusedError("The tiles hold NaN or infinite values, so they have no prototypes. Make them again.")
    if (distinct := _count_distinct(tiles, count)) < count:
        raise RefusedError(
            f"{count} prototypes need as many distinct tiles, and the sample has {distinct}. "
            "Use more slides, or fewer prototypes with --set prototypes=N."
        )
    means = faiss.Kmeans(
        tiles.shape[1],
        count,
        niter=steps,
        nredo=restarts,
        seed=int(np.random.default_rng(seed).integers(1 << 30)),  # FAISS takes a C int, and adds to it
        init_method=faiss.ClusteringInitMethod_KMEANS_PLUS_PLUS,
        min_points_per_centroid=1,
        max_points_per_centroid=len(tiles),
        gpu=faiss.get_num_gpus() > 0,
    )
    origin = origin.astype(np.float32)
    with _tuned(faiss, tiles.size, count):
        means.train(tiles - origin)  # its distances can be differences of squares, in single precision
    prototypes: Floats = means.centroids + origin
    check_prototypes(prototypes, "k-means", "Check the features, or ask for fewer with --set prototypes=N.")
    return prototypes


@contextmanager
def _tuned(faiss: Any, values: int, count: int) -> Iterator[None]:
    """With few centres FAISS's direct distances beat its BLAS, and short steps keep its threads waiting."""
    threads, threshold = faiss.omp_get_max_threads(), faiss.cvar.distance_compute_blas_threshold
    faiss.omp_set_num_threads(max(1, min(threads, values * count // _PRODUCTS_PER_THREAD)))
    faiss.cvar.distance_compute_blas_threshold = 2**31 - 1 if count <= _FEW_CENTRES else threshold
    try:
        yield
    finally:
        faiss.omp_set_num_threads(threads)
        faiss.cvar.distance_compute_blas_threshold = threshold


def check_prototypes(prototypes: Floats, source: str, fix: str) -> None:
    """Refuse prototypes, [C, D], that would give every slide the same dead or repeated values."""
    if not np.isfinite(prototypes).all():
        raise RefusedError(f"The prototypes from {source} hold NaN or infinite values. {fix}")
    values = prototypes.astype(np.float64)
    near = _SAME * np.abs(values - values.mean(axis=0)).max()
    for index, prototype in enumerate(values):
        if np.abs(prototype).max() <= near:
            raise RefusedError(f"Prototype {index} from {source} is all zeros, as blank features give. {fix}")
        if (twins := np.flatnonzero(np.abs(values[:index] - prototype).max(axis=1) <= near)).size:
            raise RefusedError(f"Prototypes {twins[0]} and {index} from {source} are the same. {fix}")


def _count_distinct(tiles: Floats, enough: int) -> int:
    seen = set()
    for tile in tiles:
        seen.add((tile + 0.0).tobytes())  # -0.0 is 0.0
        if len(seen) == enough:
            break
    return len(seen)

"""PANTHER's step beside a direct PyTorch transcription, and `embed` as a whole command. Large bags are synthetic."""

import math
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import torch
from threadpoolctl import threadpool_limits

from slidelake.cluster.resources import allowed_cores
from slidelake.lake.bags import TILE_SCHEMA, Bag, write_bag
from slidelake.lake.records import SlideRecord
from slidelake.models.pooling.panther import Panther
from slidelake.reports.terminal import table
from tests.bags import feature_set
from tests.benchmarks.commands import slidelake
from tests.commands import Running
from tests.data import DATA
from tests.formulas import mixture

TILES, DIMENSION = 15_000, 1024
COHORTS = (16, 128, 300, 900)  # the first two are pooled in one process, and the others on Ray


def direct(x, m, tau=0.001, epsilon=0.1):
    """One step in float32, with the squared distances expanded into matrix products, as the authors have it."""
    pi, mu, sigma = torch.full((len(m),), 1 / len(m), device=m.device), m, torch.full_like(m, epsilon)
    distances = x**2 @ (1 / sigma).T - 2 * (x @ (mu / sigma).T) + (mu**2 / sigma).sum(1)
    q = (pi.log() - 0.5 * (x.shape[1] * math.log(2 * math.pi) + sigma.log().sum(1) + distances)).softmax(1)
    n = q.sum(0)[:, None] + tau
    mu = (q.T @ x + tau * m) / n
    sigma = (q.T @ x**2 + tau * (epsilon + m**2)) / n - mu**2
    return torch.cat([(n / n.sum()).ravel(), mu.ravel(), sigma.ravel()])


def run():
    step()
    with tempfile.TemporaryDirectory() as scratch:
        commands(Path(scratch))


def step():
    bag, prototypes = mixture(TILES, DIMENSION)
    x, m, ours = torch.from_numpy(bag), torch.from_numpy(prototypes), Panther(prototypes)
    np.testing.assert_allclose(ours(bag), direct(x, m), rtol=2e-4, atol=2e-4)
    cores, square = allowed_cores(), bag[:DIMENSION]
    with threadpool_limits(1, "blas"):
        torch.set_num_threads(1)
        alone, theirs = best(lambda: ours(bag)), best(lambda: direct(x, m))
        reading = best(lambda: bag @ prototypes[0])
        # Three products of N x D x C, at the rate of a large square one.
        products = best(lambda: square @ square) * 3 * TILES * len(prototypes) / DIMENSION**2
        copies = [bag.copy() for _ in range(cores)]
        with ThreadPoolExecutor(cores) as pool:
            each = best(lambda: list(pool.map(ours, copies))) / cores
    torch.set_num_threads(cores)
    lone, threaded = best(lambda: ours(bag)), best(lambda: direct(x, m))
    rows = [
        ("one core", alone, theirs),
        (f"{cores} cores, a bag on each thread", each, threaded),
        (f"{cores} cores, a lone bag", lone, threaded),
    ]
    header = ("a bag of 15,000 x 1,024", "ms", "direct ms", "times as fast")
    print(table(header, [(name, round(a, 1), round(b, 1), round(b / a, 2)) for name, a, b in rows]))
    print(
        f"\nOn one core, reading the bag takes {reading:.1f} ms and its products {products:.1f} ms: "
        f"the step takes {alone / max(reading, products):.1f} times that bound.\n",
        flush=True,
    )


def best(work, repeats=15):
    """Milliseconds."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(1000 * (time.perf_counter() - started))
    return min(times)


def commands(scratch):
    lake = scratch / "lake"
    slidelake("ingest", DATA / "tcga/bags", "--name", "hipt", "--lake", lake)
    seconds, _ = slidelake("pretrain", "panther", "--features", "hipt", "--name", "small", "--lake", lake)
    print(f"`pretrain panther` on the 1,919 real HIPT bags: {seconds:.1f} s\n", flush=True)
    rows = [("real HIPT bags", pool, *embed(lake, "hipt", pool, pool)) for pool in ("mean", "small")]
    for slides in COHORTS:
        grow(lake, slides)
        if slides == COHORTS[0]:
            slidelake("pretrain", "panther", "--features", "s", "--name", "large", "--lake", lake)
        rows.append(("15,000 x 1,024", "large", *embed(lake, "s", "large", f"of_{slides}")))
    rows = [(bags, pool if pool == "mean" else "PANTHER", *figures) for bags, pool, *figures in rows]
    print(table(("embed", "pool", "slides", "s", "slides/s", "peak MB"), rows))


def grow(lake, slides):
    """Sixteen bags are written, and the rest are links to them, which spares the disk and leaves it out of the time."""
    features = feature_set(lake)
    files = list(features.files_of().values())
    if not files:
        bags = (Bag(mixture(TILES, DIMENSION, seed=0)[0], None, None) for _ in range(slides))
        records = (SlideRecord(f"{number:04}", "done", n_tiles=TILES) for number in range(slides))
        features.commit(
            [write_bag(features.tiles.location, TILE_SCHEMA, *pair) for pair in zip(records, bags, strict=True)]
        )
        return
    folder, links = Path(features.tiles.location), []
    for number in range(len(files), slides):
        original, name = files[number % COHORTS[0]], f"{number:04}"
        (folder / f"{name}.parquet").hardlink_to(folder / original.path)
        links.append(replace(original, path=f"{name}.parquet", first_id=name, last_id=name))
    features.tiles.commit(links, [])


def embed(lake, features, pool, name):
    """Slides, seconds, their ratio, and the peak memory of all the command's processes together."""
    started, peak = time.perf_counter(), 0
    command = Running("embed", "--features", features, "--pool", pool, "--name", name, "--lake", lake)
    while command.process.poll() is None:
        with suppress(psutil.Error):
            family = [psutil.Process(command.process.pid), *command.family()]
            peak = max(peak, sum(process.memory_full_info().pss for process in family))
        time.sleep(0.2)
    seconds = time.perf_counter() - started
    assert command.finish().code == 0, command.stderr
    return command.value["done"], round(seconds, 1), round(command.value["done"] / seconds, 1), peak // 10**6

"""An epoch of ABMIL on large synthetic bags, beside the usual loop: one HDF5 file and one float32 bag a step.

Run by itself, `python -m tests.benchmarks.epochs [BAGS]`, on a GPU if there is one.
"""

import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
import torch
from torch import nn

from slidelake.evaluation.truth import Labels
from slidelake.lake.bag_cache import cached_bags
from slidelake.lake.bags import TILE_SCHEMA, Bag, write_bag
from slidelake.lake.records import SlideRecord
from slidelake.models.mil import abmil
from slidelake.models.mil.loop import Loop
from slidelake.models.mil.plan import LoopSettings, Plan
from slidelake.models.team import Team
from slidelake.reports.terminal import table

TILES, DIMENSION = 10_000, 1024
DISTINCT = 8  # the other files repeat these, which keeps them all in the page cache, as our own cache is
LAYOUTS = {"a chunk for each tile, as CLAM and TRIDENT write": (1, DIMENSION), "contiguous": None}
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class Usual(nn.Module):
    """The same network, of PyTorch's own layers."""

    def __init__(self, sizes):
        super().__init__()
        self.tiles = nn.Sequential(nn.Linear(DIMENSION, sizes.hidden), nn.ReLU(), nn.Dropout(sizes.dropout))
        self.a, self.b = (nn.Linear(sizes.hidden, sizes.attention) for _ in range(2))
        self.c, self.classifier = nn.Linear(sizes.attention, 1), nn.Linear(sizes.hidden, 2)

    def forward(self, bag):
        tiles = self.tiles(bag)
        return self.classifier(self.c(self.a(tiles).tanh() * self.b(tiles).sigmoid()).T.softmax(1) @ tiles)


class Files(list):
    def __getitem__(self, index):
        with h5py.File(super().__getitem__(index)) as file:
            return torch.from_numpy(file["features"][:]), torch.tensor([index % 2])


def timed(work):
    started = time.perf_counter()
    work()
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - started


def usual_epoch(paths, workers):
    model = Usual(abmil.Settings()).to(DEVICE)
    optimiser = torch.optim.AdamW(model.parameters())
    for bag, label in torch.utils.data.DataLoader(Files(paths), None, True, num_workers=workers):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(bag.to(DEVICE)), label.to(DEVICE)).backward()
        optimiser.step()


def run(count=200):
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        stored = []
        for number in range(DISTINCT):
            bag = random.standard_normal((TILES, DIMENSION), np.float32)
            stored.append(write_bag(scratch, TILE_SCHEMA, SlideRecord(str(number), "done"), Bag(bag, None, None)).file)
            for layout, chunks in enumerate(LAYOUTS.values()):
                with h5py.File(Path(scratch, f"{number}-{layout}.h5"), "w") as file:
                    file.create_dataset("features", data=bag, chunks=chunks)

        rows, nobody = np.arange(count), np.zeros(0, int)
        truths = [Labels("y", ["a", "b"], rows % 2)]
        plan = Plan("abmil", abmil.Settings(), LoopSettings(), 0, rows, nobody, nobody, truths, np.zeros((count, 0)))
        with cached_bags(scratch, [[stored[row % DISTINCT]] for row in rows], DIMENSION, "benchmark") as bags:
            decoding = timed(lambda: [bags[row] for row in rows])
            loop = Loop(plan, bags, Team(), DEVICE)
            ours = min(timed(loop.run_epoch) for _ in range(2))
        lines = [("ours", ours), ("decoding into the cache, once", decoding)]
        for layout, name in enumerate(LAYOUTS):
            paths = [Path(scratch, f"{row % DISTINCT}-{layout}.h5") for row in rows]
            choices = (0, 4, 8) if DEVICE == "cuda" else (0, 1)
            workers = min(choices, key=lambda workers: timed(lambda: usual_epoch(paths[:16], workers)))  # noqa: B023
            lines.append((f"usual, {name}, {workers} workers", timed(lambda: usual_epoch(paths, workers))))  # noqa: B023

    square, sizes = torch.randn(4096, 4096, device=DEVICE), abmil.Settings()
    operations = count * TILES * sizes.hidden * (4 * DIMENSION + 12 * sizes.attention)
    lines.append(
        ("its products in float32", min(timed(lambda: square @ square) for _ in range(3)) * operations / 4096**3 / 2)
    )
    header = (f"{count} bags of {TILES:,} x {DIMENSION:,} on {DEVICE}", "s", "to ours")
    print(table(header, [(name, round(seconds, 2), round(seconds / ours, 2)) for name, seconds in lines]))


if __name__ == "__main__":
    run(*map(int, sys.argv[1:]))

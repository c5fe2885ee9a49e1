"""`ingest` and `export` as whole commands, beside the plain way. The large bags are synthetic."""

import resource
import shutil
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
import torch

from slidelake.reports.terminal import table
from tests.benchmarks.commands import slidelake, timed
from tests.data import DATA
from tests.foreign import corners, h5, npy, pt, values

LARGE_BAGS, ROWS, DIMENSION = 16, 20_000, 1024

# It checks nothing, cannot resume, and makes one commit, so a crash loses all. One commit a file is far slower.
PLAIN = """
import sys, pathlib, numpy as np, pyarrow as pa
from deltalake import write_deltalake

def load(path):
    if path.suffix == ".h5":
        import h5py
        with h5py.File(path) as file:
            return file["features"][:]
    if path.suffix == ".npy":
        return np.load(path)
    import torch
    return np.asarray(torch.load(path, weights_only=False))

def batch(path):
    bag = load(path).astype(np.float32, copy=False)
    vectors = pa.FixedSizeListArray.from_arrays(bag.ravel(), bag.shape[1]).cast(pa.list_(pa.float32()))
    return pa.record_batch([pa.repeat(path.stem, len(bag)), vectors], schema=schema)

schema = pa.schema({"slide_id": pa.string(), "embedding": pa.list_(pa.float32())})
paths = sorted(pathlib.Path(sys.argv[1]).iterdir())
write_deltalake(sys.argv[2], pa.RecordBatchReader.from_batches(schema, map(batch, paths)))
print("done")
"""


def as_clam_chunks_it(path, bag):
    with h5py.File(path, "w") as file:
        file.create_dataset("features", data=bag, chunks=(1, DIMENSION), maxshape=(None, DIMENSION))
        file.create_dataset("coords", data=corners(ROWS), chunks=(1, 2), maxshape=(None, 2))


WRITERS = {
    ".h5, a chunk a row": lambda path, bag: as_clam_chunks_it(path.with_suffix(".h5"), bag),
    ".h5, float16": lambda path, bag: h5(path.with_suffix(".h5"), features=bag.astype(np.float16)),
    ".pt, tensor": lambda path, bag: pt(path.with_suffix(".pt"), torch.from_numpy(bag)),
    ".pt, NumPy": lambda path, bag: pt(path.with_suffix(".pt"), bag),
    ".npy": lambda path, bag: npy(path.with_suffix(".npy"), bag),
}


def run():
    with tempfile.TemporaryDirectory() as scratch:
        folder, lake = Path(scratch) / "bags", Path(scratch) / "lake"
        rows = [compare("1,919 real HIPT bags, .pt", DATA / "tcga/bags", lake)]
        for name, write in WRITERS.items():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            for number in range(LARGE_BAGS):
                write(folder / str(number), values(ROWS, DIMENSION, seed=number))
            rows.append(compare(f"{LARGE_BAGS} large bags, {name}", folder, lake))
        header = ("ingest", "MB", "s", "CPU s", "MB a CPU s", "plain s", "plain CPU s", "times as fast", "by CPU")
        print(table(header, rows), end="\n\n", flush=True)

        rows = []
        for layout in ("trident", "clam"):
            shutil.rmtree(folder)
            seconds, cpu, summary = measured(slidelake, "export", "s", folder, "--format", layout, "--lake", lake)
            megabytes = summary["disk_bytes"] / 1e6
            rows.append((layout, round(megabytes), round(seconds, 1), round(cpu, 1), round(megabytes / cpu)))
        print(table(("export", "MB", "s", "CPU s", "MB a CPU s"), rows))


def compare(name, folder, lake):
    """Megabytes are those of the files, which for float16 are half of what is written."""
    shutil.rmtree(lake, ignore_errors=True)
    plain, plain_cpu, _ = measured(timed, sys.executable, "-c", PLAIN, folder, lake)
    shutil.rmtree(lake)
    seconds, cpu, summary = measured(slidelake, "ingest", folder, "--name", "s", "--lake", lake)
    sizes = [path.stat().st_size / 1e6 for path in folder.iterdir()]
    assert summary["done"] == len(sizes)
    figures = (seconds, cpu, round(sum(sizes) / cpu), plain, plain_cpu)
    return (
        name,
        round(sum(sizes)),
        *(round(f, 1) for f in figures),
        round(plain / seconds, 2),
        round(plain_cpu / cpu, 2),
    )


def measured(command, *arguments):
    """Wall seconds, CPU seconds of the command and its helpers, and its result."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    seconds, result = command(*arguments)
    return seconds, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before, result

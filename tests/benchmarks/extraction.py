"""`extract` beside LazySlide and a plain loop, on one 40x slide of over 4,000 tiles."""

import json
import os
import sys
import tempfile
import time
from itertools import product
from pathlib import Path
from statistics import mean, median

import numpy as np

from slidelake import read_bag
from slidelake.cluster.resources import usable_cores
from slidelake.encoders.loading import load_runtime
from slidelake.encoders.lookup import find_encoder
from slidelake.encoders.weights import Encoder
from slidelake.reports.terminal import table
from tests import plain
from tests.benchmarks.commands import slidelake, timed
from tests.benchmarks.slides import FOLDER, MAIN, slide

PEER_PYTHON = os.environ.get("LAZYSLIDE_PYTHON") or FOLDER / "lazyslide" / "bin" / "python"
ENCODER_SECONDS = 15


def run():
    path = slide(MAIN)
    runtime = load_runtime(Encoder.resolve(find_encoder("dinov2-small")), "cpu", usable_cores())
    tiles = np.stack(plain.read_tiles(path, [(4096 + 512 * n, 4096) for n in range(60)], 512))
    runtime.encode(tiles, runtime.precisions[0])

    def encoder_alone():
        started, count = time.perf_counter(), 0
        while (seconds := time.perf_counter() - started) < ENCODER_SECONDS:
            count += len(runtime.encode(tiles, runtime.precisions[0]))
        return count / seconds

    with tempfile.TemporaryDirectory() as scratch:
        lake, boxes = Path(scratch) / "lake", Path(scratch) / "boxes.npy"
        ours = []

        def extract():
            """A shared machine's speed drifts, so our runs alternate with the peers' and the encoder's."""
            before, name = encoder_alone(), f"run{len(ours)}"
            arguments = ("extract", path, "--encoder", "dinov2-small", "--device", "cpu", "--lake", lake)
            seconds, summary = slidelake(*arguments, "--name", name)
            ours.append((summary["tiles_per_second"], seconds, mean([before, encoder_alone()]), summary["tiles"]))
            print(f"slidelake: {ours[-1]}", file=sys.stderr)
            return arguments

        def peer(name, *settings):
            script = Path(__file__).with_name("peers.py")
            seconds, output = timed(PEER_PYTHON, script, name, path, "--boxes", boxes, *settings)
            print(f"{name} {settings}: {seconds:.1f} s {output}", file=sys.stderr)
            return json.loads(output) | {"seconds": seconds, "settings": " ".join(map(str, settings))}

        def at_its_best(name):
            # Where the processor lacks bfloat16, autocast only slows PyTorch down.
            precision = ("--bfloat16",) if "bfloat16" in runtime.precisions else ()
            grid = [(*precision, "--batch", b, "--workers", w) for b, w in product((2, 4, 8), (0, 1))]
            return peer(name, *max(grid, key=lambda s: peer(name, *s, "--limit", 240)["tiles_per_second"]))

        extract()
        bag = read_bag("run0", path.stem, lake=lake)
        np.save(boxes, np.column_stack([bag.coords, np.full(len(bag.coords), bag.tile_px)]))
        peers = {"LazySlide, tuned": at_its_best("lazyslide")}
        extract()
        peers["Plain loop, tuned"] = at_its_best("plain_loop")
        arguments = extract()
        peers["LazySlide, defaults"] = peer("lazyslide")
        quick = {
            "--help": lambda: timed(sys.executable, "-m", "slidelake", "--help"),
            "sql": lambda: slidelake("sql", "SELECT slide_id, count(*) FROM tiles.run0 GROUP BY 1", "--lake", lake),
            "status": lambda: slidelake("status", "--lake", lake),
            "extract, with nothing to do": lambda: slidelake(*arguments, "--name", "run0"),
        }
        latencies = [(name, round(median(command()[0] for _ in range(5)), 2)) for name, command in quick.items()]
    similarity = plain.compare("dinov2-small", path, bag, most=500)

    rate, seconds, alone, count = map(median, zip(*ours, strict=True))
    rows = [("slidelake (median of 3)", count, round(rate, 1), round(seconds), "")]
    rows += [
        (n, p["tiles"], round(p["tiles_per_second"], 1), round(p["seconds"]), p["settings"]) for n, p in peers.items()
    ]
    rows += [(f"Encoder alone, {runtime.precisions[0]}", None, round(alone, 1), None, "")]
    print(table(("", "tiles", "steady tiles/s", "whole command, s", "settings"), rows), end="\n\n")
    ratios = [
        ("steady rate / the better tuned peer's", rate / max(p["tiles_per_second"] for p in peers.values()), 2),
        ("LazySlide's default time / ours", peers["LazySlide, defaults"]["seconds"] / seconds, 4),
        ("steady rate / the encoder's alone", median(run[0] / run[2] for run in ours), 0.9),
        ("mean cosine to the plain pipeline", float(similarity.mean()), 0.997),
        ("least cosine to the plain pipeline", float(similarity.min()), 0.98),
    ]
    print(
        table(("", "measured", "target"), [(name, round(value, 4), target) for name, value, target in ratios]),
        end="\n\n",
    )
    print(table(("command", "seconds"), latencies))

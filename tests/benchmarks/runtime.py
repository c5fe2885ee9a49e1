"""Reader plus runtime, beside the plain loop and the matrix-product bound, from 40x slide files.

Run by itself, `python -m tests.benchmarks.runtime --help`, it needs no Ray, Delta, OpenSlide or real data.
"""

import argparse
import os
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import timm
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from tests.benchmarks import bare_host  # isort: skip (it prepares the imports below)

from slidelake.encoders.loading import load_runtime
from slidelake.encoders.lookup import find_encoder
from slidelake.encoders.network import Network
from slidelake.encoders.runtime import cosines
from slidelake.encoders.weights import Encoder, is_at_hand
from slidelake.reports.terminal import table
from slidelake.slides.discovery import find_slides
from slidelake.slides.fidelity import Group, choose_paths, read_sample
from slidelake.slides.plan import evenly_spread, plan_slide
from slidelake.slides.readers.opening import open_slide
from slidelake.slides.settings import TileSettings
from slidelake.slides.tiles import Route, read_tiles
from tests.benchmarks.peers import Tiles
from tests.benchmarks.slides import FOLDER, Layout, slide
from tests.data import CMU
from tests.encoders.published import PUBLISHED

CORES = len(os.sched_getaffinity(0))


class Parcels(torch.utils.data.Dataset):
    """Blocks of neighbouring tiles, read as `extract` reads them, round and round the slides."""

    def __init__(self, plans, decoding, size):
        self.pieces = [(p, p.corners[at : at + size]) for p in plans for at in range(0, len(p.corners), size)]
        self.decoding, self.readers = decoding, {}

    def __len__(self):
        return 10**6

    def __getitem__(self, index):
        plan, corners = self.pieces[index % len(self.pieces)]
        route = next(route for route in plan.routes if route.decoding == self.decoding[plan.kind])
        if plan.source not in self.readers:
            self.readers[plan.source] = open_slide(plan.source, route.reader)
        tiles, readable = read_tiles(self.readers[plan.source], route, plan.tiling, corners)
        return torch.from_numpy(tiles if readable.all() else tiles[readable])


def steady_rate(batches, work, seconds, threads=1, warm_up=2):
    """Tiles a second, counted from the end of the batches that warm up, or that were read ahead."""
    batches, taking, ends = iter(batches), threading.Lock(), []

    def loop(_):
        while len(ends) < warm_up + 2 or ends[-1][0] - ends[warm_up - 1][0] < seconds:
            with taking:
                batch = next(batches)
            work(batch)
            ends.append((time.perf_counter(), len(batch)))

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(loop, range(threads)))
    return sum(count for _, count in ends[warm_up:]) / (ends[-1][0] - ends[warm_up - 1][0])


def loader(dataset, workers, **settings):
    return torch.utils.data.DataLoader(dataset, num_workers=workers, **settings)


def plain_loop(plan, network, transform, device, precisions, seconds):
    """OpenSlide and a DataLoader into the eager network under autocast: its best rate, and the settings for it."""
    boxes = [(x, y, plan.tiling.tile_px) for x, y in sorted(plan.corners.tolist(), key=lambda at: at[::-1])]
    tiles = Tiles(plan.source.location, boxes * 200, plan.tiling.tile, transform)
    model = network.cast(device, torch.float32).backbone
    precision = next(precision for precision in precisions if precision != "int8")

    def rate(batch, workers, layout, seconds):
        @torch.inference_mode()
        def work(images):
            with torch.autocast(device, getattr(torch, precision), enabled=precision != "float32"):
                model(images.to(device, non_blocking=True, memory_format=layout)).cpu()

        model.to(memory_format=layout)
        batches = loader(tiles, workers, batch_size=batch, pin_memory=device == "cuda")
        return steady_rate(batches, work, seconds, warm_up=2 * workers + 1)

    torch.set_num_threads(CORES)
    layouts = (torch.contiguous_format, torch.channels_last)
    grid = [(64, CORES, layouts[0])] if device == "cuda" else list(product((2, 8), (0, 1), layouts))
    batch, workers, layout = max(grid, key=lambda settings: rate(*settings, seconds / 4)) if grid[1:] else grid[0]
    return rate(batch, workers, layout, seconds), f"{precision}, batch {batch}, {workers} workers, {str(layout)[6:]}"


def product_bound(network, side, device, precision):
    """Tiles a second, if the network's products ran at the rate that one large product keeps up."""
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        network.pruned()(torch.zeros(1, 3, side, side))
    size = 8192 if device == "cuda" else 2048
    matrix = (torch.randn(size, size, device=device) * (30 if precision == "int8" else 1)).to(getattr(torch, precision))
    multiply = torch._int_mm if precision == "int8" else torch.mm
    torch.set_num_threads(CORES)
    rate = steady_rate(
        iter(lambda: range(8), 0), lambda ten: [multiply(matrix, matrix.T) for _ in ten][-1][0, 0].item(), 4
    )
    return rate * 2 * size**3 / counter.get_total_flops(), rate * 2 * size**3


def measure(name, weights, slides, device, seconds):
    spec = find_encoder(name, weights)
    made_up = not weights and not is_at_hand(spec) and spec.name != "resnet50"
    if made_up:  # values do not change the work; they are kept, and with them the converted graph
        folder = FOLDER / f"random-{spec.name}"
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=FOLDER) as draft:
                PUBLISHED[spec.name].write(Path(draft), None)
                Path(draft).rename(folder)
        spec = find_encoder(name, folder)
    encoder, on_gpu = Encoder.resolve(spec), device == "cuda"
    plans = [plan_slide(source, TileSettings(spec.mpp, spec.tile)) for source in find_slides(slides).slides]

    started = time.perf_counter()
    runtime = load_runtime(encoder, device, 1 if on_gpu else CORES)
    samples = {Group(plan.kind, (name,)): [read_sample(plan, 16)] for plan in plans}
    precision, verdicts = choose_paths({name: runtime}, samples, exact=False)[name]
    prepared = time.perf_counter() - started
    decoding = {group.kind: verdict.decoding for group, verdict in verdicts.items()}
    parcels = Parcels(plans, decoding, 2 * runtime.batch if on_gpu else 32)
    workers = CORES - 1 if on_gpu else 0

    def encode(tiles):
        return runtime.encode(tiles.numpy(), precision)

    def read():
        return loader(parcels, workers, batch_size=None)

    first = parcels[0]
    ours = steady_rate(read(), encode, seconds, threads=2, warm_up=2 * workers + 2)
    alone = steady_rate(iter(lambda: first, None), encode, seconds / 2, threads=2)
    reading = steady_rate(read(), len, seconds / 3, warm_up=2 * workers + 2)
    network = Network(encoder.spec, encoder.weights())
    bound, operations = product_bound(network, spec.transform.crop, device, precision)
    rows = [
        ("reader plus runtime", ours, f"{runtime.name} {precision}, {', '.join(set(decoding.values()))} decoding"),
        ("runtime alone", alone, f"{prepared:.0f} s to load, compile and check"),
        ("readers alone", reading, f"{bare_host.DECODER} on {max(1, workers)} of {CORES} cores"),
        ("matrix-product bound", bound, f"{operations / 1e12:.3g} x 10^12 operations a second"),
    ]
    plan = plans[0]
    if find_spec("openslide"):
        published = PUBLISHED.get(spec.name)
        transform = published.prepare if published else timm.data.create_transform(spec.transform.crop)
        rows.append(("plain loop", *plain_loop(plan, network, transform, device, runtime.precisions, seconds)))

    corners = evenly_spread(plan.corners, 500 if on_gpu else 64)
    route = next(route for route in plan.routes if route.decoding == decoding[plan.kind])
    reference = "openslide" if find_spec("openslide") else route.reader
    with open_slide(plan.source, route.reader) as fast, open_slide(plan.source, reference) as plain:
        similarity = cosines(
            runtime.encode(read_tiles(fast, route, plan.tiling, corners)[0], precision),
            runtime.encode_plain(read_tiles(plain, Route(reference, "exact"), plan.tiling, corners)[0]),
        )
    hardware = torch.cuda.get_device_name() if on_gpu else "the CPU"
    print(f"{spec.name}{', with random weights,' * made_up} on {hardware}")
    shown = [(what, round(rate, 1), round(ours / rate, 2), note) for what, rate, note in rows]
    print(table(("", "tiles/s", "ours / this", ""), shown))
    print(f"Cosine to the plain pipeline on {len(corners)} tiles:", end=" ")
    print(f"mean {similarity.mean():.4f}, least {similarity.min():.4f}\n")


def run(arguments=()):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slides", nargs="*", help="default: a 40x JPEG slide that is written for the purpose")
    parser.add_argument("--encoder", action="append", help="default: uni (ViT-L/16), and on a CPU resnet50 too")
    parser.add_argument("--weights", help="default: those at hand, or else random ones")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--seconds", type=float, default=20, help="how long each rate is measured for")
    options = parser.parse_args(arguments)
    FOLDER.mkdir(exist_ok=True)
    tissue = "cmu" if CMU.exists() else "synthetic"
    slides = options.slides or [slide(Layout(f"40x-jpeg-{tissue}-48", tiles=48, tissue=tissue))]
    for name in options.encoder or (["uni"] if options.device == "cuda" else ["resnet50", "uni"]):
        measure(name, options.weights, slides, options.device, options.seconds)


if __name__ == "__main__":
    run(sys.argv[1:])

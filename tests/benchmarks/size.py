"""Very large slides, very many slides, and memory over a long run. The slides are synthetic."""

import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

from slidelake.reports.terminal import table
from tests.benchmarks.commands import slidelake
from tests.commands import Running, extracting, title
from tests.files import small_slide
from tests.giant import measure, write_giant

FIRST, ALL = 2_000, 10_000


def run():
    with tempfile.TemporaryDirectory() as scratch:
        giants(Path(scratch))
        crowd(Path(scratch))


def giants(folder):
    rows = []
    for pyramid in (True, False):
        result = measure(write_giant(folder / "giant.svs", pyramid=pyramid), parcels=100)
        figures = (round(result[key], 1) for key in ("read", "seconds", "peak_mb", "growth_mb"))
        rows.append((f"100,000 px square, {'with' if pyramid else 'no'} pyramid", *figures))
    (folder / "giant.svs").unlink()
    print(table(("", "tiles read", "planning, s", "peak MB", "growth MB"), rows), end="\n\n", flush=True)


def crowd(folder):
    """Slides of one tile: 2,000, then 8,000 more while memory is watched, then nothing more to do."""
    tiny = small_slide(folder / "tiny.svs", tiles=(1, 1)).read_bytes()
    (folder / "slides").mkdir()
    arguments = extracting(folder / "slides", folder / "lake")

    def add_slides(numbers):
        for number in numbers:
            (folder / f"slides/{number:05}.svs").write_bytes(tiny + number.to_bytes(2))

    add_slides(range(FIRST))
    seconds, summary = slidelake(*arguments)
    assert summary["done"] == FIRST
    beyond = (seconds - summary["seconds"]["encoding"]) / FIRST
    add_slides(range(FIRST, ALL))
    memory = _memory_until_done(Running(*arguments))
    resuming, summary = slidelake(*arguments)
    assert summary["skipped"] == ALL
    rows = [
        ("seconds a slide beyond encoding, over 2,000", round(beyond, 3)),
        ("seconds to resume 10,000", round(resuming, 1)),
    ]
    rows += [
        (f"peak MB of all processes, quarter {n + 1} of 8,000", round(max(q)))
        for n, q in enumerate(np.array_split(memory, 4))
    ]
    print(table(("", "measured"), rows))


def _memory_until_done(command):
    """Every two seconds, in MB, with shared pages counted once."""
    samples = []
    while command.process.poll() is None:
        try:
            processes = [psutil.Process(command.process.pid), *filter(title, command.family())]
            samples.append(sum(process.memory_full_info().pss for process in processes) / 1e6)
        except psutil.Error:  # one has just ended
            continue
        time.sleep(2)
    assert command.finish().code == 0, command.stderr
    return samples

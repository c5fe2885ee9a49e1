"""Registering and loading a model of PANTHER's size, each in a new process. The median of three, in seconds."""

import tempfile
from pathlib import Path
from statistics import median

from slidelake.reports.terminal import table
from tests.registered import python, result

_CODE = """
import sys, time
import numpy as np
from tests.registered import *
model = SlideModel(RECIPE, 1024, Panther(np.ones((16, 1024), np.float32)), Seen.of())
seconds = []
for _ in range(2):
    began = time.perf_counter()
    Registry(sys.argv[1]).load("m") if sys.argv[2] == "load" else register(sys.argv[1], model=model)
    seconds.append(time.perf_counter() - began)
print(seconds)
"""
_CASES = (
    ("the machine's first model", "a", "register"),
    ("another lake's first model", "b", "register"),
    ("a later version", "b", "register"),
    ("loading", "b", "load"),
)


def run():
    rounds = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as scratch:
            processes = (python(_CODE, Path(scratch, lake), task, XDG_CACHE_HOME=scratch) for _, lake, task in _CASES)
            rounds.append([result(process) for process in processes])
    rows = [
        (case, *(round(median(times[place][call] for times in rounds), 2) for call in (0, 1)))
        for place, (case, _, _) in enumerate(_CASES)
    ]
    print(table(("", "first call", "again in that process"), rows))

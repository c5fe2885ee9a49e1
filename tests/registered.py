"""Small models in a registry, and Python processes that use them."""

import json
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np

from slidelake.models.heads.linear import Linear
from slidelake.models.inputs import Inputs
from slidelake.models.outcomes import Classes
from slidelake.models.pooling.mean import Mean
from slidelake.models.pooling.panther import Panther
from slidelake.models.predictor import Predictor
from slidelake.models.seen import Seen
from slidelake.models.slide_model import SlideModel
from slidelake.registry.registry import Registry

RECIPE = {"encoder": "uni", "mpp": 0.5, "tile": 256, "tissue": {"least": 0.25}}
TILES = np.arange(12, dtype=np.float32).reshape(3, 4) / 8


def pooler(dimension=4):
    return SlideModel(RECIPE, dimension, Mean(), Seen.of())


def classifier():
    """PANTHER, and a linear head that also takes a number and a category."""
    rng = np.random.default_rng(0)
    panther = Panther(rng.random((2, 4), np.float32))
    vectors = np.stack([panther(rng.random((5, 4), np.float32)) for _ in range(4)])
    inputs = Inputs.fit(vectors, {"age": [40, 50, 60, 70], "T stage": ["I", "II", "I", "II"]}, each_feature=True)
    head = Linear(rng.normal(size=(vectors.shape[1] + 3, 2)).astype(np.float32), np.zeros(2, np.float32), 1.0)
    return SlideModel(RECIPE, 4, panther, Seen.of(), Predictor(inputs, [head], [Classes("type", ["a", "b"], 0.5)]))


def start(lake, name="m", **options):
    inputs = {"tiles.s": 3, "cohorts.c": 0}
    return Registry(str(lake)).run(name, verb="train", kind="linear", options=options, inputs=inputs, recipe=RECIPE)


def register(lake, name="m", model=None, headline="auc 0.931"):
    Registry(str(lake)).check_can_register(name)
    with start(lake, name) as run:
        run.log_file("report.html", b"<p>report")
        return run.register(model or pooler(), headline=headline)


def client(lake):
    """Plain MLflow's."""
    from mlflow import MlflowClient

    store = Registry(str(lake)).store
    return MlflowClient(store.tracking, store.registry)


def contents(folder):
    return {path: path.read_bytes() if path.is_file() else None for path in folder.rglob("*")}


def python(code, *arguments, program=(sys.executable,), cwd=None, **environment):
    """A process that runs `code`. Pass it to `result`. A variable that is None is unset."""
    roots = os.pathsep.join(str(Path(__file__).parents[1] / part) for part in ("platform", ""))
    variables = {name: value for name, value in (os.environ | {"PYTHONPATH": roots} | environment).items() if value}
    command = [*map(str, program), "-c", code, *map(str, arguments)]
    return subprocess.Popen(command, env=variables, cwd=cwd, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def result(process):
    """The JSON value that it printed, and nothing else."""
    out, err = process.communicate()
    assert process.returncode == 0, err
    return json.loads(out)


def environment_without_slidelake(folder):
    """The `bin` of an environment with our libraries, less slidelake."""
    venv.create(folder, symlinks=True)
    [libraries] = folder.glob("lib/python*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "slidelake" not in entry.name:
            (libraries / entry.name).symlink_to(entry)
    for name in ("mlflow", "uvicorn"):
        script = folder / "bin" / name
        script.write_text(f'#!/bin/sh\nexec "{folder}/bin/python" -m {name} "$@"\n')
        script.chmod(0o755)
    return folder / "bin"

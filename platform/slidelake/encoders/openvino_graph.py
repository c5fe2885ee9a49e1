"""Converting an encoder to an OpenVINO graph, once per machine."""

import hashlib
import os
import sys
import tempfile
import warnings
from importlib.metadata import version
from pathlib import Path
from types import ModuleType

import numpy as np
from filelock import FileLock

from slidelake.encoders.openvino_int8 import round_weights
from slidelake.encoders.runtime import cosines
from slidelake.encoders.weights import Encoder

_GRAPH = "graph.xml"
INT8_GRAPH = "int8.xml"  # beside it, for the models that gain


def import_openvino() -> ModuleType:
    """OpenVINO with its usage reporting off. Import it no other way.

    It reports on import, and has no switch but a file in the user's home. It does fall back to
    a silent stub when its telemetry package cannot be imported.
    """
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    module: ModuleType = openvino
    return module


def converted_graph(encoder: Encoder) -> Path | None:
    """The cached graph of `encoder`, or None if OpenVINO cannot reproduce that model."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "slidelake" / "openvino"
    folder = cache / _cache_key(encoder)
    if not folder.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not folder.exists():
                # The folder appears whole or not at all. An empty one records a model that does not convert.
                with tempfile.TemporaryDirectory(dir=cache) as scratch:
                    draft = Path(scratch) / "draft"
                    draft.mkdir()
                    _convert(encoder, draft / _GRAPH)
                    draft.rename(folder)
    return folder / _GRAPH if (folder / _GRAPH).exists() else None


def _cache_key(encoder: Encoder) -> str:
    code = [
        Path(__file__).with_name(name).read_text() for name in ("network.py", "openvino_graph.py", "openvino_int8.py")
    ]
    facts = (encoder, version("openvino"), version("timm"), code)
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:24]


def _convert(encoder: Encoder, target: Path) -> None:
    """Save a graph from uint8 [B, crop, crop, 3] to [B, D], if in float32 it equals eager PyTorch.

    That proof lets later runs use the float32 graph as the plain pipeline, and never import PyTorch.
    """
    import torch

    from slidelake.encoders.network import Network

    openvino = import_openvino()
    network = Network(encoder.spec, encoder.weights())
    side = encoder.spec.transform.crop
    traced, unseen = np.random.default_rng(0).integers(0, 256, (2, 2, 3, side, side), dtype=np.uint8)
    expected = network(torch.from_numpy(unseen)).numpy()
    try:
        with warnings.catch_warnings(action="ignore"):  # tracing warns of every shape that it fixes
            graph = openvino.convert_model(
                network.pruned(), example_input=torch.from_numpy(traced), input=[-1, 3, side, side]
            )
        steps = openvino.preprocess.PrePostProcessor(graph)
        steps.input().tensor().set_layout(openvino.Layout("NHWC"))
        steps.input().model().set_layout(openvino.Layout("NCHW"))
        graph = steps.build()
        compiled = openvino.Core().compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
        result = compiled(np.ascontiguousarray(unseen.transpose(0, 2, 3, 1)))[0]
    except MemoryError:
        raise
    except Exception:  # an operation that OpenVINO lacks; its errors share no base
        return
    if cosines(result, expected).min() >= 0.99999:
        openvino.save_model(graph, target, compress_to_fp16=False)
        if round_weights(graph, openvino.opset13):
            openvino.save_model(graph, target.with_name(INT8_GRAPH), compress_to_fp16=False)

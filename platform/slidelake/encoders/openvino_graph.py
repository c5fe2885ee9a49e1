"""Converting an encoder to an OpenVINO graph, once per machine."""

import hashlib
import tempfile
import warnings
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from slidelake.encoders.graph_files import read_graph
from slidelake.encoders.openvino_import import import_openvino
from slidelake.encoders.openvino_int8 import round_weights
from slidelake.encoders.runtime import Embeddings, cosines
from slidelake.encoders.weights import Encoder, cache_folder
from slidelake.errors import RefusedError
from slidelake.pixels import Pixels

_GRAPH = "graph.xml"
INT8_GRAPH = "int8.xml"  # beside it, for the models that gain


def converted_graph(encoder: Encoder) -> Path | None:
    """The cached graph of `encoder`, or None if OpenVINO cannot reproduce that model."""
    cache = cache_folder() / "openvino"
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
    here = Path(__file__).parent
    code = [here / f"{name}.py" for name in ("network", "graph_files", "openvino_graph", "openvino_int8")]
    code += sorted(here.glob("architectures/*.py"))
    if (builder := find_spec(encoder.spec.builder.partition(":")[0])) and builder.origin:  # perhaps a plug-in's
        code.append(Path(builder.origin))
    if encoder.spec.remote_code:
        code += sorted(encoder.weights().parent.glob("*.py"))
    facts = (encoder, version("openvino"), version("timm"), [file.read_bytes() for file in code])
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:24]


def _convert(encoder: Encoder, target: Path) -> None:
    """Save a graph from uint8 [B, crop, crop, 3] to [B, D], if there is one that is right."""
    side = encoder.spec.transform.crop
    tiles = np.random.default_rng(0).integers(0, 256, (2, side, side, 3), dtype=np.uint8)
    if graph := _from_file(encoder, tiles) if encoder.is_graph else _from_pytorch(encoder, tiles):
        openvino = import_openvino()
        openvino.save_model(graph, target, compress_to_fp16=False)
        if round_weights(graph, openvino.opset13):
            openvino.save_model(graph, target.with_name(INT8_GRAPH), compress_to_fp16=False)


def _from_file(encoder: Encoder, tiles: Pixels) -> Any:
    """A graph that was exported for a batch of one may run on two, and mix them up."""
    path = encoder.weights()
    graph = read_graph(encoder.spec, path)
    try:
        together, alone = _run(graph, tiles), _run(graph, tiles[1:])
        if together.shape == (2, alone.shape[-1]) and cosines(together[1:], alone)[0] >= 0.99999:
            return graph
    except RuntimeError:
        pass
    raise RefusedError(
        f"{path} does not give one vector for each image of a batch. Export it with a dynamic batch size."
    )


def _from_pytorch(encoder: Encoder, tiles: Pixels) -> Any:
    """None unless in float32 it equals eager PyTorch.

    That proof lets later runs use the float32 graph as the plain pipeline, and never import PyTorch.
    """
    import torch

    from slidelake.encoders.network import Network

    openvino = import_openvino()
    network = Network(encoder.spec, encoder.weights())
    pixels = torch.from_numpy(tiles).permute(0, 3, 1, 2).contiguous()
    expected = network(pixels).numpy()
    try:
        with warnings.catch_warnings(action="ignore"):  # tracing warns of every shape that it fixes
            graph = openvino.convert_model(network.pruned(), example_input=255 - pixels, input=[-1, *pixels.shape[1:]])
        steps = openvino.preprocess.PrePostProcessor(graph)
        steps.input().tensor().set_layout(openvino.Layout("NHWC"))
        steps.input().model().set_layout(openvino.Layout("NCHW"))
        graph = steps.build()
        result = _run(graph, tiles)
    except MemoryError:
        raise
    except Exception:  # an operation that OpenVINO lacks; its errors share no base
        return None
    return graph if cosines(result, expected).min() >= 0.99999 else None


def _run(graph: Any, tiles: Pixels) -> Embeddings:
    compiled = import_openvino().Core().compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    return np.array(compiled(tiles)[0], np.float32)

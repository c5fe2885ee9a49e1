"""The CPU runtime: OpenVINO, with one stream of small batches on each core."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from slidelake.encoders.openvino_graph import INT8_GRAPH
from slidelake.encoders.openvino_import import import_openvino
from slidelake.encoders.openvino_int8 import ACTIVATION_GROUP, has_vnni
from slidelake.encoders.runtime import Embeddings, Runtime
from slidelake.encoders.spec import Precision, Transform
from slidelake.pixels import Pixels

# Two tiles' activations stay in a core's cache, and larger batches are no faster.
# The shape is fixed, so a tile's embedding does not depend on what it is batched with.
_BATCH = 2


def cpu_precisions() -> tuple[Precision, ...]:
    """What this processor computes natively, fastest first."""
    capabilities = import_openvino().Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    if "BF16" in capabilities:
        return ("bfloat16", "float32")
    return ("int8", "float32") if has_vnni() else ("float32",)


class OpenVinoRuntime(Runtime):
    """The streams share one copy of the weights, and each resizes its own tiles."""

    name = "openvino"

    def __init__(self, graph: Path, transform: Transform, threads: int) -> None:
        super().__init__(transform)
        self._graphs = {p: graph.with_name(INT8_GRAPH) if p == "int8" else graph for p in cpu_precisions()}
        self.precisions = tuple(precision for precision, path in self._graphs.items() if path.exists())
        self._threads = threads
        self._streams = ThreadPoolExecutor(threads, thread_name_prefix="encode")
        self._compiled: dict[Precision, Any] = {}
        self._preparing = threading.Lock()
        self._requests = threading.local()

    def encode_plain(self, tiles: Pixels) -> Embeddings:
        return self._encode(tiles, "float32", exact=True)

    def _encode(self, tiles: Pixels, precision: Precision, exact: bool) -> Embeddings:
        batches = [tiles[start : start + _BATCH] for start in range(0, len(tiles), _BATCH)]
        return np.concatenate(list(self._streams.map(lambda b: self._infer(b, precision, exact), batches)))

    def _infer(self, tiles: Pixels, precision: Precision, exact: bool) -> Embeddings:
        requests = vars(self._requests)
        if precision not in requests:
            # One thread at a time: two that take OpenVINO's first NumPy view together can deadlock on the GIL.
            with self._preparing:
                request = self._model(precision).create_infer_request()
                requests[precision] = request, request.get_input_tensor().data
        request, inputs = requests[precision]
        for row, tile in enumerate(tiles):
            inputs[row] = self._fit(tile, exact)
        request.start_async()
        request.wait()
        return np.array(request.get_output_tensor().data[: len(tiles)], dtype=np.float32)

    def _model(self, precision: Precision) -> Any:
        if precision not in self._compiled:
            core = import_openvino().Core()
            graph = core.read_model(self._graphs[precision])
            graph.reshape([_BATCH, self.transform.crop, self.transform.crop, 3])
            settings = {
                "INFERENCE_PRECISION_HINT": "bf16" if precision == "bfloat16" else "f32",
                "DYNAMIC_QUANTIZATION_GROUP_SIZE": ACTIVATION_GROUP if precision == "int8" else 0,
                "NUM_STREAMS": self._threads,
                "INFERENCE_NUM_THREADS": self._threads,
                "ENABLE_HYPER_THREADING": True,
                "ENABLE_CPU_PINNING": False,  # every actor on a node would pin to the same cores
            }
            self._compiled[precision] = core.compile_model(graph, "CPU", settings)
        return self._compiled[precision]

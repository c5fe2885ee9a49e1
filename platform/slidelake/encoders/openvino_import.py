"""Importing OpenVINO without its usage reporting, and without the cache that corrupts its streams."""

import os
import sys
import threading
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

_KERNEL_CACHE = "ONEDNN_PRIMITIVE_CACHE_CAPACITY"
_STARTING = threading.Lock()


def import_openvino() -> ModuleType:
    """OpenVINO with its usage reporting and its kernel cache off. Import it no other way.

    It reports on import, and has no switch but a file in the user's home. It does fall back to
    a silent stub when its telemetry package cannot be imported.
    """
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    module: ModuleType = openvino
    with _STARTING:
        _start_without_kernel_cache(module)
    return module


@cache
def _start_without_kernel_cache(openvino: ModuleType) -> Any:
    """Returns the core, so that the CPU plugin and its setting stay loaded.

    Streams that compile side by side can choose different layouts for one layer's weights. oneDNN's cache
    ignores the layout, and would give the second stream the first one's kernel, which misreads its weights.

    The plugin reads the variable once, for its first kernel. It is then put back, since PyTorch's oneDNN reads it too.
    """
    operations = openvino.opset13
    image = operations.parameter([1, 16, 8, 8], np.float32)
    convolution = operations.convolution(image, np.ones((16, 16, 3, 3), np.float32), [1, 1], [0, 0], [0, 0], [1, 1])
    core = openvino.Core()
    before = os.environ.get(_KERNEL_CACHE)
    os.environ[_KERNEL_CACHE] = "0"
    try:
        settings = {"INFERENCE_NUM_THREADS": 1, "ENABLE_CPU_PINNING": False}
        core.compile_model(openvino.Model([convolution], [image]), "CPU", settings)
    finally:
        if before is None:
            del os.environ[_KERNEL_CACHE]
        else:
            os.environ[_KERNEL_CACHE] = before
    return core

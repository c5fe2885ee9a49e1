"""Choosing the runtime for an encoder and a device."""

from slidelake.encoders.runtime import Device, Runtime
from slidelake.encoders.weights import Encoder


def load_runtime(encoder: Encoder, device: Device, threads: int) -> Runtime:
    """OpenVINO on the CPU, unless it cannot reproduce the model; PyTorch otherwise."""
    if device == "cpu" or encoder.is_graph:
        from slidelake.encoders.openvino_graph import converted_graph
        from slidelake.encoders.openvino_runtime import OpenVinoRuntime

        if graph := converted_graph(encoder):
            return OpenVinoRuntime(graph, encoder.spec.transform, threads)

    from slidelake.encoders.torch_runtime import TorchRuntime

    return TorchRuntime(encoder, device, threads)

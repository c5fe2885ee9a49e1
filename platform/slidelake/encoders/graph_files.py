"""Encoders that come as a graph: an ONNX file, or a TensorFlow SavedModel. OpenVINO reads both."""

import mmap
from pathlib import Path
from typing import Any

import numpy as np

from slidelake.encoders.openvino_import import import_openvino
from slidelake.encoders.spec import EncoderSpec, Transform
from slidelake.errors import RefusedError


def onnx_encoder(path: str) -> EncoderSpec:
    """The file states its input's size, at most. The normalisation is ImageNet's until the user gives another."""
    shape = _read(Path(path)).input().get_partial_shape()
    side = shape[2].get_length() if shape[2].is_static else Transform.crop
    return EncoderSpec(f"onnx:{Path(path).stem}", licence="the file's own", path=path, transform=Transform(side, side))


def external_data(path: Path) -> list[Path]:
    """The files beside an ONNX file that hold its tensors. Each is named in it, by one protobuf field."""
    if not path.stat().st_size:
        return []
    names = set()
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        key, at = b"\x0a\x08location\x12", 0
        while (at := data.find(key, at) + len(key)) >= len(key):
            names.add(data[at + 1 : at + 1 + data[at]].decode(errors="replace"))
    return [path.parent / name for name in sorted(names) if (path.parent / name).is_file()]


def read_graph(spec: EncoderSpec, path: Path) -> Any:
    """An OpenVINO graph from uint8 [B, crop, crop, 3] to [B, D]."""
    openvino = import_openvino()
    graph, side = _read(path), spec.transform.crop
    channels_last = graph.input().get_partial_shape()[3] == openvino.Dimension(3)
    try:
        graph.reshape([-1, side, side, 3] if channels_last else [-1, 3, side, side])
    except RuntimeError as error:
        raise RefusedError(
            f"{path} does not take batches of {side} px RGB images. Export it with a dynamic batch size."
        ) from error
    pooled = _pool(graph.output(0).get_node().input_value(0), channels_last)
    width = pooled.get_partial_shape()[-1]
    if spec.dimension and width != openvino.Dimension(spec.dimension):
        raise RefusedError(f"{path} gives {width} values for a tile, and {spec.name} has {spec.dimension}.")

    steps = openvino.preprocess.PrePostProcessor(openvino.Model([pooled], graph.get_parameters()))
    steps.input().tensor().set_element_type(openvino.Type.u8).set_layout(openvino.Layout("NHWC"))
    steps.input().model().set_layout(openvino.Layout("NHWC" if channels_last else "NCHW"))
    mean, std = ([255.0 * value for value in values] for values in (spec.transform.mean, spec.transform.std))
    steps.input().preprocess().convert_element_type(openvino.Type.f32).mean(mean).scale(std)
    return steps.build()


def _read(path: Path) -> Any:
    try:
        graph = import_openvino().Core().read_model(path.parent if path.suffix == ".pb" else path)
    except Exception as error:  # OpenVINO's front ends share no error type
        reason = [line for line in str(error).splitlines() if line.strip()][-1:]
        raise RefusedError(
            f"{path} is damaged, or has operations that OpenVINO lacks: {''.join(reason)[:300]}"
        ) from error
    shapes = [port.get_partial_shape() for port in graph.inputs]
    if len(shapes) != 1 or shapes[0].rank.is_dynamic or len(shapes[0]) != 4 or not graph.input().element_type.is_real():
        raise RefusedError(
            f"{path} must take one batch of images as floats, and it takes {', '.join(map(str, shapes)) or 'nothing'}. "
            "Export the image tower alone; a SavedModel needs a serving signature."
        )
    return graph


def _pool(output: Any, channels_last: bool) -> Any:
    """A vector stays as it is, tokens give the first, and a map gives its mean."""
    operations = import_openvino().opset13
    rank = len(output.get_partial_shape())
    if rank == 3:
        return operations.gather(output, np.int64(0), np.int64(1)).output(0)
    if rank == 4:
        return operations.reduce_mean(output, np.array([1, 2] if channels_last else [2, 3])).output(0)
    return output

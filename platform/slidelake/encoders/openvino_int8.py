"""A transformer's matrix products in 8 bits, for processors that have VNNI and no bfloat16.

Weights are rounded here, row by row. OpenVINO rounds activations as they come, in small groups, so nothing is
calibrated on data and a few huge activations spoil only their own group.
"""

from pathlib import Path
from typing import Any

import numpy as np

ACTIVATION_GROUP = 128
# Every later block amplifies the first one's errors. Sparing it cuts the worst tile's error to a third.
_SPARED_PRODUCTS = 4


def has_vnni() -> bool:
    """Without these instructions OpenVINO would expand the weights again, and gain nothing."""
    features = Path("/proc/cpuinfo")
    return features.exists() and "vnni" in features.read_text()


def round_weights(graph: Any, operations: Any) -> bool:
    """Change `graph` in place. False if matrix products are not the bulk of it, as in a ResNet."""
    nodes = graph.get_ordered_ops()
    products = [
        node
        for node in nodes
        if node.get_type_name() == "MatMul"
        and node.get_attributes()["transpose_b"]
        and node.input_value(1).get_node().get_type_name() == "Constant"
    ][_SPARED_PRODUCTS:]
    matrices = [product.input_value(1).get_node().data for product in products]
    constant_bytes = sum(node.get_byte_size() for node in nodes if node.get_type_name() == "Constant")
    if 2 * sum(matrix.nbytes for matrix in matrices) < constant_bytes:
        return False

    def as_bytes(values: np.ndarray) -> Any:
        return operations.convert(operations.constant(values.clip(0, 255).astype(np.uint8)), np.float32)

    for product, matrix in zip(products, matrices, strict=True):
        low, high = matrix.min(axis=-1, keepdims=True, initial=0), matrix.max(axis=-1, keepdims=True, initial=0)
        step = np.maximum(high - low, np.float32(1e-12)) / 255
        zero = np.round(-low / step)
        levels = operations.subtract(as_bytes(np.round(matrix / step) + zero), as_bytes(zero))
        product.input(1).replace_source_output(operations.multiply(levels, operations.constant(step)).output(0))
    return True

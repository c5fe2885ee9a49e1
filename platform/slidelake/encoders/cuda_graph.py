"""A network recorded once as a CUDA graph, and replayed without Python between its kernels."""

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from slidelake.encoders.network import Network

_ATTENTION = [SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class Replay:
    """Up to `batch` images of `side` px at a time. A short batch is padded, so the kernels are always the same."""

    def __init__(self, network: Network, batch: int, side: int) -> None:
        self._network = network  # the graph points into its weights
        self._pixels = torch.zeros(batch, 3, side, side, dtype=torch.float16, device="cuda")
        self._graph = torch.cuda.CUDAGraph()
        # cuBLAS's workspace belongs to a stream, and is freed with any graph that was recorded on it.
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream), sdpa_kernel(_ATTENTION, set_priority=True):
            network(self._pixels)  # compiling and choosing kernels cannot be recorded
            # Other threads may be uploading meanwhile.
            with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
                self._embeddings: Tensor = network(self._pixels)

    def __call__(self, pixels: Tensor) -> Tensor:
        self._pixels[: len(pixels)] = pixels
        self._graph.replay()
        return self._embeddings[: len(pixels)].clone()

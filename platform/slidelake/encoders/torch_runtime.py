"""The GPU runtime. It also serves, on the CPU, the models that OpenVINO cannot reproduce."""

import gc
import threading
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from slidelake.encoders.device_resize import fit_on_device
from slidelake.encoders.network import Network
from slidelake.encoders.runtime import Device, Embeddings, Runtime, most_tiles
from slidelake.encoders.spec import Precision
from slidelake.encoders.weights import Encoder
from slidelake.errors import RefusedError
from slidelake.pixels import Pixels

_SMALL_BATCH = 8
_QUEUEING = threading.Lock()  # for all encoders: a process can record only one graph at a time


class TorchRuntime(Runtime):
    """Tiles cross to the device as pinned uint8, and are resized and normalised there.

    They cross on a stream of their own, so one thread's copy overlaps the compute that another has queued.
    """

    name = "pytorch"

    def __init__(self, encoder: Encoder, device: Device, threads: int) -> None:
        super().__init__(encoder.spec.transform)
        self._on_gpu = device == "cuda"
        if self._on_gpu and not torch.cuda.is_available():
            raise RefusedError(
                "This machine has a GPU, but PyTorch cannot use it. Install a PyTorch build that suits "
                "its driver, or pass --device cpu."
            )
        torch.set_num_threads(threads)
        torch.backends.cudnn.allow_tf32 = False  # on by default, and float32 must mean float32
        self.precisions = _precisions(device, encoder.spec.precision)
        self.batch = (128 if self.transform.crop <= 256 else 32) if self._on_gpu else _SMALL_BATCH
        self._encoder, self._device = encoder, device
        self._network = Network(encoder.spec, encoder.weights())
        self._models: dict[tuple[Precision, int], Callable[[Tensor], Tensor]] = {}
        self._uploads = torch.cuda.Stream() if self._on_gpu else None

    def encode_plain(self, tiles: Pixels) -> Embeddings:
        def encode() -> Embeddings:
            network = self._network.cast(self._device, torch.float32)
            batches = pixels.split(min(self.batch, _SMALL_BATCH))
            return torch.cat([network(batch.to(self._device)) for batch in batches]).cpu().numpy()

        pixels = torch.from_numpy(self._fit_exactly(tiles)).permute(0, 3, 1, 2)
        return self._within_memory(encode)

    def _encode(self, tiles: Pixels, precision: Precision, exact: bool) -> Embeddings:
        def encode() -> Embeddings:
            uploaded = self._upload(tiles)
            with _QUEUEING:
                size = min(self.batch, most)
                model = self._model(precision, size)
                results = [
                    model(batch.permute(0, 3, 1, 2) if exact else fit_on_device(batch, self.transform, resizing))
                    for batch in uploaded.split(size)
                ]
                embeddings = torch.cat(results).to("cpu", non_blocking=True)
                arrived = torch.cuda.Event(blocking=True) if self._on_gpu else None  # it waits without spinning
                if arrived:
                    arrived.record()
            if arrived:
                arrived.synchronize()
            return embeddings.numpy().copy()  # out of the pinned memory

        most = most_tiles(tiles.shape[1])
        if exact:  # the device's resize rounds a few pixels the other way
            tiles = self._fit_exactly(tiles)
        resizing = torch.float16 if self._on_gpu and precision != "float32" else torch.float32
        return self._within_memory(encode)

    def _fit_exactly(self, tiles: Pixels) -> Pixels:
        return np.stack([self._fit(tile, exact=True) for tile in tiles])

    def _upload(self, tiles: Pixels) -> Tensor:
        staged = torch.empty(tiles.shape, dtype=torch.uint8, pin_memory=self._on_gpu)
        staged.numpy()[:] = tiles
        if not self._uploads:
            return staged
        with torch.cuda.stream(self._uploads):
            return staged.to(self._device)  # it waits for this stream alone

    def _model(self, precision: Precision, batch: int) -> Callable[[Tensor], Tensor]:
        if (precision, batch) not in self._models:
            network = self._network.pruned().cast(self._device, getattr(torch, precision))
            tuned = self._on_gpu and precision != "float32"
            self._models[precision, batch] = _tune(network, batch, self.transform.crop) if tuned else network
        return self._models[precision, batch]

    def _within_memory(self, encode: Callable[[], Embeddings]) -> Embeddings:
        """Halve the batch for good, as often as the device's memory runs out."""
        while True:
            tried = self.batch
            try:
                with torch.no_grad():
                    return encode()
            except torch.OutOfMemoryError:
                if tried == 1:
                    raise RefusedError(
                        f"The GPU has too little free memory for {self._encoder.spec.name}, even one tile at a time. "
                        "Stop what else is using it, or pass --device cpu."
                    ) from None
            with _QUEUEING:
                if self._on_gpu:
                    torch.cuda.synchronize()  # another thread's batch may still be using a graph
                self.batch = min(self.batch, tried // 2)
                self._models.clear()
                gc.collect()
                torch.cuda.empty_cache()


def _tune(network: Network, batch: int, side: int) -> Callable[[Tensor], Tensor]:
    from slidelake.encoders.cuda_graph import Replay
    from slidelake.encoders.fused_blocks import fuse_blocks

    if not fuse_blocks(network):  # other networks may do what a graph cannot record
        return network
    try:
        return Replay(network, batch, side)
    except torch.OutOfMemoryError:
        raise
    except RuntimeError:  # so may a plug-in's layers, or a driver's attention
        return network


def _precisions(device: Device, published: Precision) -> tuple[Precision, ...]:
    if device == "cpu":
        return ("bfloat16", "float32") if torch.cpu._is_avx512_bf16_supported() else ("float32",)
    if not torch.cuda.is_bf16_supported(including_emulation=False):
        return ("float16", "float32")
    # float16 has three more bits. Authors who chose bfloat16 may need its range.
    return ("bfloat16", "float16", "float32") if published == "bfloat16" else ("float16", "bfloat16", "float32")

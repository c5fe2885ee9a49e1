"""The CUDA runtime. It also serves, on the CPU, the models that OpenVINO cannot reproduce."""

import threading
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from slidelake.encoders.network import Network
from slidelake.encoders.runtime import Device, Embeddings, Precision, Runtime
from slidelake.encoders.weights import Encoder
from slidelake.errors import RefusedError
from slidelake.pixels import Pixels


class TorchRuntime(Runtime):
    """Tiles cross to the device as uint8 and are resized and normalised there.

    Each calling thread has its own CUDA stream, so one call's copies overlap another's compute.
    """

    name = "pytorch"

    def __init__(self, encoder: Encoder, device: Device, threads: int) -> None:
        super().__init__(encoder.spec.transform)
        if device == "cuda" and not torch.cuda.is_available():
            raise RefusedError(
                "This machine has a GPU, but PyTorch cannot use it. Install a PyTorch build that suits "
                "its driver, or pass --device cpu."
            )
        torch.set_num_threads(threads)
        torch.backends.cudnn.allow_tf32 = False  # on by default, and float32 must mean float32
        self._device = device
        self._batch = 128 if device == "cuda" else 8
        self.precisions = ("float16", "bfloat16", "float32") if device == "cuda" else ("bfloat16", "float32")
        if device == "cuda":
            native_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            native_bfloat16 = torch.cpu._is_avx512_bf16_supported()
        if not native_bfloat16:
            self.precisions = tuple(precision for precision in self.precisions if precision != "bfloat16")
        self._plain = Network(encoder.spec, encoder.weights()).to(device)
        self._pruned = self._plain.pruned()
        self._local = threading.local()

    def encode_plain(self, tiles: Pixels) -> Embeddings:
        fitted = np.stack([self._fit(tile, exact=True) for tile in tiles])
        with torch.inference_mode():
            batches = torch.from_numpy(fitted).permute(0, 3, 1, 2).split(self._batch)
            return torch.cat([self._plain(batch.to(self._device)) for batch in batches]).cpu().numpy()

    def _encode(self, tiles: Pixels, precision: Precision, exact: bool) -> Embeddings:
        if exact:  # the device's resize rounds a few pixels the other way
            tiles = np.stack([self._fit(tile, exact=True) for tile in tiles])
        on_gpu = self._device == "cuda"
        staged = torch.empty(tiles.shape, dtype=torch.uint8, pin_memory=on_gpu)
        staged.numpy()[:] = tiles
        autocast = torch.autocast(self._device, getattr(torch, precision), enabled=precision != "float32")
        with torch.inference_mode(), self._stream():
            results = []
            for batch in staged.to(self._device, non_blocking=True).split(self._batch):
                fitted = batch.permute(0, 3, 1, 2) if exact else self._fit_on_device(batch)
                with autocast:
                    results.append(self._pruned(fitted).float())
            return torch.cat(results).cpu().numpy()

    def _fit_on_device(self, tiles: Tensor) -> Tensor:
        """uint8 [B, T, T, 3] to float [B, 3, crop, crop], as Pillow does it: across, round, down, round."""
        transform = self.transform
        pixels = tiles.permute(0, 3, 1, 2).float()
        if tiles.shape[1] != transform.resize:
            for size in ((tiles.shape[1], transform.resize), (transform.resize, transform.resize)):
                pixels = functional.interpolate(pixels, size, mode=transform.interpolation, antialias=True)
                pixels = pixels.add_(0.5).floor_().clamp_(0, 255)
        return pixels[:, :, transform.window, transform.window]

    def _stream(self) -> AbstractContextManager[object]:
        if self._device != "cuda":
            return nullcontext()
        if not hasattr(self._local, "stream"):
            self._local.stream = torch.cuda.Stream()
            self._local.stream.wait_stream(torch.cuda.default_stream())  # where the weights were copied
        return torch.cuda.stream(self._local.stream)

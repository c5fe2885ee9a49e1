"""Encoding tile images. A worker reads its own files, so only embeddings travel."""

import shutil
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from itertools import chain, islice

import numpy as np

from slidelake.cluster.embedding import Changes, clear_stale, save_rows
from slidelake.cluster.resources import Node, allowed_cores, cluster_nodes, plan_resources, threads_per_gpu
from slidelake.cluster.spreading import on_threads, thread_count
from slidelake.encoders.loading import load_runtime
from slidelake.encoders.runtime import Device, most_tiles
from slidelake.encoders.spec import Transform
from slidelake.encoders.weights import Encoder
from slidelake.errors import SlideError, StoppedError
from slidelake.lake.embedding_table import EmbeddingTable, Row
from slidelake.pixels import Pixels
from slidelake.reports.tally import tally
from slidelake.slides.fidelity import Group, Sample, choose_paths
from slidelake.slides.tile_images import is_unchanged, read_image
from slidelake.storage import File, is_remote

# One process gets through fewer before a cluster's workers have made up for their start.
RAY_FROM_IMAGES = 2000
_RAY_BATCH = 128  # it fills a GPU
_LOCAL_BATCH = 16  # Ctrl-C waits for those that have begun
_SAMPLE_IMAGES = 16

_Batch = list[tuple[str, File]]
_Results = list[tuple[str, Row | SlideError]]


def embed_images(table: EmbeddingTable, images: Mapping[str, File], encoder: Encoder, exact: bool) -> Changes:
    present = table.fingerprints()
    current = {key: old for key, old in present.items() if key in images and is_unchanged(images[key], old)}
    pending, changes = clear_stale(table, {key: current.get(key) for key in images})
    if pending:
        save_rows(table, _encode([(key, images[key]) for key in pending], encoder, exact), changes)
    return changes


class _Worker:
    """An encoder at the fastest precision that keeps `sample`, [N, T, T, 3], true to the plain pipeline."""

    def __init__(self, encoder: Encoder, exact: bool, sample: Pixels, device: Device, threads: int) -> None:
        self._runtime = load_runtime(encoder, device, threads)
        samples = {Group("image", ("images",)): [Sample(sample, {"exact": sample})]}
        with _stopping():
            self._precision, _ = choose_paths({"images": self._runtime}, samples, exact=exact)["images"]

    def __call__(self, batch: _Batch) -> _Results:
        results: _Results = []
        read = {}
        for image_id, file in batch:
            try:
                read[image_id] = read_image(file, self._runtime.transform)
            except SlideError as error:
                results.append((image_id, SlideError(str(error))))
        if not read:
            return results
        with _stopping():
            embeddings = self._runtime.encode(np.stack([pixels for pixels, _ in read.values()]), self._precision)
        for (image_id, (_, fingerprint)), embedding in zip(read.items(), embeddings, strict=True):
            row = Row(image_id, embedding, fingerprint, self._precision)
            results.append((image_id, row if np.isfinite(embedding).all() else SlideError("The encoder gave NaN.")))
        return results


@contextmanager
def _stopping() -> Iterator[None]:
    """All images reach the encoder in one shape, so its failure is none of theirs."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        raise StoppedError(f"The encoder failed: {error}"[:500]) from error


def _encode(images: _Batch, encoder: Encoder, exact: bool) -> Generator[tuple[str, Row | SlideError]]:
    transform = encoder.spec.transform
    unreadable: dict[str, SlideError] = {}
    sample = list(islice(_readable(images, transform, unreadable), _SAMPLE_IMAGES))
    yield from unreadable.items()
    if not (images := [image for image in images if image[0] not in unreadable]):
        return
    run, size = (_on_ray, _RAY_BATCH) if len(images) >= RAY_FROM_IMAGES else (_in_process, _LOCAL_BATCH)
    size = min(size, most_tiles(transform.resize))
    batches = [images[start : start + size] for start in range(0, len(images), size)]
    start = partial(_Worker, encoder, exact, np.stack(sample))
    with tally("encoding", len(images), "images") as advance, closing(run(start, batches, encoder.is_graph)) as results:
        for batch, answers in results:
            for answer in [(key, answers) for key, _ in batch] if isinstance(answers, SlideError) else answers:
                advance()
                yield answer


def _readable(images: _Batch, transform: Transform, unreadable: dict[str, SlideError]) -> Iterator[Pixels]:
    """The first few come from all over the folder, and so from all of its classes."""
    stride = max(1, len(images) // _SAMPLE_IMAGES)
    for image_id, file in chain.from_iterable(images[first::stride] for first in range(stride)):
        try:
            yield read_image(file, transform)[0]
        except SlideError as error:
            unreadable[image_id] = SlideError(str(error))


def _in_process(
    start: partial[_Worker], batches: Sequence[_Batch], cpu_only: bool
) -> Generator[tuple[_Batch, _Results | SlideError]]:
    device: Device = "cpu"
    if not cpu_only and shutil.which("nvidia-smi"):  # asking PyTorch takes seconds
        import torch

        device = "cuda" if torch.cuda.is_available() else "cpu"
    worker = start(device, plan_resources([Node(allowed_cores())]).encoder_threads)
    yield from on_threads(worker, batches, thread_count(is_remote(batches[0][0][1].location)), queued=1)


def _on_ray(
    start: partial[_Worker], batches: Sequence[_Batch], cpu_only: bool
) -> Generator[tuple[_Batch, _Results | SlideError]]:
    from slidelake.cluster.session import ray_session

    with ray_session():
        from slidelake.cluster.actors import map_on_actors

        nodes = cluster_nodes()
        plan = plan_resources(nodes, "cpu" if cpu_only else "auto")
        # On the CPU, one call reads while another encodes.
        calls = threads_per_gpu(nodes) if plan.device == "cuda" else 2
        on_node = partial(start, plan.device, plan.encoder_threads)
        yield from map_on_actors(on_node, batches, plan.encoders, calls, plan.encoder_resources)

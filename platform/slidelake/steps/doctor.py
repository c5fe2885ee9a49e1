"""`doctor`: what works on this machine, what `extract` would use, and how to fix the rest."""

import os
import platform
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from slidelake.errors import RefusedError, SlidelakeError
from slidelake.reports.terminal import count, printable, size
from slidelake.steps.verb import Help, LakeOptions, verb

if TYPE_CHECKING:
    from slidelake.slides.source import Source

_PACKAGES = ("slidelake", "ray", "torch", "timm", "openvino", "deltalake", "duckdb", "pyarrow", "tifffile")
_REINSTALL = "Reinstall: `pip install -c constraints.txt .` in the checkout."
_LEAST_FREE_BYTES = 1e9


@dataclass(frozen=True)
class DoctorOptions(LakeOptions):
    slides: Annotated[Sequence[str | Path] | str | Path, Help("slides to try planning, at 0.5 µm/px", "SLIDE")] = ()


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    detail: str


@dataclass(frozen=True)
class Diagnosis:
    checks: list[Check]

    @property
    def exit_code(self) -> int:
        return int(not all(check.ok for check in self.checks))

    def __str__(self) -> str:
        return "\n".join(printable(f"{'ok' if c.ok else 'PROBLEM':8}{c.name:9} {c.detail}") for c in self.checks)


@verb(DoctorOptions)
def doctor(options: DoctorOptions) -> Diagnosis:
    """Check the installation, the devices, the lake and Ray."""
    checks = [
        _run("packages", _packages),
        _run("readers", _readers),
        _run("devices", _devices),
        _run("weights", _weights),
        _run("lake", partial(_lake, options.lake)),
        _run("ray", _ray),
    ]
    if options.slides:
        from slidelake.slides.discovery import find_slides

        sources = find_slides(options.slides).slides
        checks += [_run(source.slide_id, partial(_slide, source)) for source in sources]
    return Diagnosis(checks)


def _run(name: str, check: Callable[[], str]) -> Check:
    try:
        return Check(name, True, check())
    except SlidelakeError as error:
        return Check(name, False, str(error))
    except Exception as error:  # a broken installation fails in any way at all
        return Check(name, False, f"{type(error).__name__}: {error}. {_REINSTALL}")


def _packages() -> str:
    from importlib.metadata import version

    return ", ".join([f"Python {platform.python_version()}", *(f"{name} {version(name)}" for name in _PACKAGES)])


def _readers() -> str:
    from importlib.util import find_spec

    import openslide

    from slidelake.slides.readers import dicom, tiff

    cucim = "cucim on request" if find_spec("cucim") else 'no cucim (optional: `pip install ".[cucim]"`)'
    return (
        f"{tiff.TiffReader.name} for TIFF, SVS and OME-TIFF; openslide {openslide.__library_version__} for other "
        f"makers' formats; {dicom.DicomReader.name} for DICOM that it refuses; {cucim}"
    )


def _devices() -> str:
    import timm  # noqa: F401 (it fails on a torchvision that does not match torch)
    import torch

    from slidelake.cluster.resources import usable_cores
    from slidelake.encoders.openvino_runtime import cpu_precisions

    cores = count(usable_cores(), "core")
    if gpus := [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]:
        return f"{cores}, {', '.join(gpus)}: encoders run on pytorch in float16"
    if Path("/dev/nvidia0").exists() and "CUDA_VISIBLE_DEVICES" not in os.environ:
        raise RefusedError(
            "There is an NVIDIA GPU that PyTorch cannot use. Install a PyTorch build that suits its driver."
        )
    return f"{cores}, no GPU: encoders run on openvino in {' or '.join(cpu_precisions())}"


def _weights() -> str:
    from slidelake.encoders.catalogue import CATALOGUE
    from slidelake.encoders.weights import is_at_hand

    here = [name for name, spec in CATALOGUE.items() if is_at_hand(spec)]
    return f"at hand: {', '.join(here) or 'none yet'}; `slidelake encoders` lists the rest"


def _lake(given: str | Path | None) -> str:
    from slidelake import storage
    from slidelake.lake.lake import Lake

    lake = Lake(given)
    remote = storage.is_remote(lake.location)
    folder = (
        lake.location
        if remote
        else str(next(p for p in [Path(lake.location), *Path(lake.location).parents] if p.exists()))
    )
    probe = f"{folder}/_doctor-{os.urandom(4).hex()}"
    try:
        storage.write_bytes(probe, b"probe")
        system, path = storage.filesystem(probe)
        system.delete_file(path)
    except OSError as error:
        fix = (
            "Check the bucket's name and the credentials in the environment."
            if remote
            else "Choose another with --lake."
        )
        raise RefusedError(f"Cannot write to {lake.location}: {error}. {fix}") from error
    state = f"has {count(len(lake.names('tiles')), 'feature set')}" if lake.exists else "will be created"
    if remote:
        return f"{lake.location} is writable and {state}"
    free = shutil.disk_usage(folder).free
    if free < _LEAST_FREE_BYTES:
        raise RefusedError(f"{lake.location} has only {size(free)} free. Free some, or choose another with --lake.")
    return f"{lake.location} is writable and {state}; {size(free)} free"


def _ray() -> str:
    from slidelake.cluster.resources import cluster_nodes, plan_resources
    from slidelake.cluster.session import ray_session

    with ray_session():
        nodes = cluster_nodes()
        plan = plan_resources(nodes)
    where = (
        f"{address}, {count(len(nodes), 'node')}"
        if (address := os.environ.get("RAY_ADDRESS"))
        else "embedded, on loopback"
    )
    return f"{where}: {count(plan.encoders, 'encoder')} on {plan.describe()}, fed by {count(plan.readers, 'reader')}"


def _slide(source: "Source") -> str:
    from slidelake.cluster.workers import attempt
    from slidelake.slides.plan import plan_slide
    from slidelake.slides.settings import TileSettings

    plan = attempt(plan_slide, source, TileSettings(mpp=0.5, tile=256))
    if isinstance(plan, SlidelakeError):
        raise plan
    (width, height), tiles = plan.size, count(len(plan.corners), "tile")
    return f"reader {plan.routes[0].reader}, {width:,} x {height:,} px at {plan.mpp:.4g} µm/px, {tiles}"

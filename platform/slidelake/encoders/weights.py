"""Finding an encoder's weights, and knowing them by their hash."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from slidelake.encoders.catalogue import EncoderSpec
from slidelake.errors import RefusedError


@dataclass(frozen=True)
class Encoder:
    """An encoder tied to particular weights. It holds no path, so it means the same on every node."""

    spec: EncoderSpec
    sha256: str

    @classmethod
    def resolve(cls, spec: EncoderSpec) -> "Encoder":
        """Fetch and check the weights now, so that a run cannot fail on them later."""
        return cls(spec, _sha256(_fetch(spec)))

    def weights(self) -> Path:
        """This node's copy of the weights."""
        path = _fetch(self.spec)
        if _sha256(path) != self.sha256:
            raise RefusedError(
                f"{path} is not the {self.spec.name} weights that the run began with. "
                "Give every node the same Hugging Face cache."
            )
        return path


def cached_weights(spec: EncoderSpec) -> Path | None:
    """The weights file, if this machine has it."""
    from huggingface_hub import try_to_load_from_cache

    found = try_to_load_from_cache(spec.repository, spec.file)
    return Path(found) if isinstance(found, str) else None


def _fetch(spec: EncoderSpec) -> Path:
    from safetensors import SafetensorError, safe_open

    # The cache comes first: the hub is asked nothing once the weights are here.
    path = cached_weights(spec) or _download(spec)
    try:
        safe_open(path, framework="numpy")
    except (SafetensorError, OSError) as error:
        raise RefusedError(
            f"The {spec.name} weights at {path.resolve()} are damaged ({error}). "
            "Delete that file and run again to download them."
        ) from error
    return path


def _download(spec: EncoderSpec) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(spec.repository, spec.file))
    except Exception as error:  # the hub's, its HTTP client's and the disk's errors share no base
        raise RefusedError(
            f"The {spec.name} weights are not on this machine and could not be downloaded from "
            f"https://huggingface.co/{spec.repository} ({type(error).__name__}). Run "
            f"`hf download {spec.repository} {spec.file}` where there is internet, and point HF_HOME "
            "at a copy of that cache."
        ) from error


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()

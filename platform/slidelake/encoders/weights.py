"""Finding an encoder's weights, and knowing them by their hash."""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from slidelake import storage
from slidelake.encoders import hub
from slidelake.encoders.spec import EncoderSpec
from slidelake.errors import RefusedError

# A file this large takes longer to hash than a rerun with nothing to do, so its hash is remembered.
_REMEMBERED_BYTES = 256 << 20


@dataclass(frozen=True)
class Encoder:
    """An encoder tied to particular weights. It means the same on every node."""

    spec: EncoderSpec
    sha256: str
    is_graph: bool = False
    """An ONNX file or a SavedModel, which OpenVINO runs on the CPU."""

    @classmethod
    def resolve(cls, spec: EncoderSpec) -> "Encoder":
        """Fetch the weights now, so that a run cannot lack them later."""
        path = _fetch(spec)
        is_graph = path.suffix.lower() in (".onnx", ".pb")
        if spec.config and not is_graph:
            spec = replace(spec, arguments=read_json(hub.fetch(spec, [spec.config])))
        return cls(replace(spec, files=(path.name,)), _sha256(path), is_graph)

    def weights(self) -> Path:
        """This node's copy of the weights."""
        spec = self.spec
        if spec.path and not Path(spec.path).exists():
            raise RefusedError(f"A node of the cluster has no {spec.path}. Put the weights where every node sees them.")
        path = _fetch(spec)
        if _sha256(path) != self.sha256:
            raise RefusedError(
                f"{path} is not the {spec.name} weights that the run began with. "
                "Give every node the same file, or the same Hugging Face cache."
            )
        return path

    def check_loads(self) -> None:
        """Refuse a file that is damaged or not this encoder's, before a set records its hash.

        The hub's cache names a file by its published hash, and one that still has it needs no trial.
        """
        if self.is_graph:
            from slidelake.encoders.openvino_graph import converted_graph

            converted_graph(self)
        elif self.spec.path or self.weights().resolve().name != self.sha256:
            from slidelake.encoders.network import Network

            Network(self.spec, self.weights())


def is_at_hand(spec: EncoderSpec) -> bool:
    """Whether the encoder can be used with no download."""
    own_file = spec.path and Path(spec.path).is_file()
    return bool((own_file or hub.at_hand(spec, spec.files)) and (not spec.config or hub.at_hand(spec, [spec.config])))


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "slidelake"


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise RefusedError(f"{path} is not a JSON object ({error}). Download it again.") from error


def _fetch(spec: EncoderSpec) -> Path:
    if spec.config and not spec.path:
        hub.fetch(spec, [spec.config])  # the small file first: it shows at once whether access is granted
    path = Path(spec.path) if spec.path and Path(spec.path).is_file() else hub.fetch(spec, spec.files)
    for part in shards(path):
        hub.fetch(spec, [part.name])
    if spec.remote_code and not spec.path:
        hub.fetch_code(spec, path.parent)
    with path.open("rb") as file:
        if storage.is_lfs_pointer(file):
            raise RefusedError(f"{path} is a Git LFS pointer, not the weights. Run `git lfs pull`, or download them.")
    return path


def shards(path: Path) -> list[Path]:
    if not path.name.endswith(".index.json"):
        return []
    return sorted({path.with_name(Path(name).name) for name in read_json(path).get("weight_map", {}).values()})


def _sha256(path: Path) -> str:
    """One file's own hash or, for a model in several files, the hash of theirs."""
    parts = [path, *shards(path)]
    if path.suffix.lower() == ".pb":
        parts += sorted(path.parent.glob("variables/variables.*"))
    elif path.suffix.lower() == ".onnx":
        from slidelake.encoders.graph_files import external_data

        parts += external_data(path)
    digests = [_file_sha256(part) for part in parts]
    return digests[0] if len(parts) == 1 else hashlib.sha256("".join(digests).encode()).hexdigest()


def _file_sha256(path: Path) -> str:
    facts = path.stat()
    identity = (path.resolve(), facts.st_ino, facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns)
    note = cache_folder() / "hashes" / hashlib.sha256(repr(identity).encode()).hexdigest()
    with suppress(OSError):
        if len(digest := note.read_text()) == 64:
            return digest
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if facts.st_size >= _REMEMBERED_BYTES:
        with suppress(OSError):
            note.parent.mkdir(parents=True, exist_ok=True)
            note.write_text(digest)
    return digest

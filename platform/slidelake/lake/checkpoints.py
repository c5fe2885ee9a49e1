"""Where a training run keeps what it resumes from: in the lake, which every node reaches. Nothing is pickled."""

from collections.abc import Mapping
from dataclasses import dataclass
from posixpath import basename

from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from slidelake import storage

_DONE = "done"


@dataclass(frozen=True)
class Checkpoints:
    """A run is several fits, each with its latest state and then its result."""

    location: str

    def state(self, fit: int) -> dict[str, Tensor] | None:
        return self._read(f"{fit}.state")

    def result(self, fit: int) -> dict[str, Tensor] | None:
        return self._read(f"{fit}.{_DONE}")

    def keep_state(self, fit: int, state: Mapping[str, Tensor], epochs: int) -> None:
        storage.write_bytes(f"{self.location}/{fit}.state", save(dict(state)))
        storage.write_bytes(f"{self.location}/{fit}.epochs", str(epochs).encode())

    def keep_result(self, fit: int, result: Mapping[str, Tensor]) -> None:
        storage.write_bytes(f"{self.location}/{fit}.{_DONE}", save(dict(result)))

    @property
    def failure(self) -> str:
        """Why a worker gave up, if one has."""
        location = f"{self.location}/failure"
        return storage.read_bytes(location).decode() if storage.find_file(location) else ""

    def keep_failure(self, message: str) -> None:
        storage.write_bytes(f"{self.location}/failure", message.encode())

    def progress(self) -> tuple[int, list[int]]:
        """The number of finished fits, and the epochs of each that is under way."""
        files = storage.list_files(self.location) if storage.is_folder(self.location) else []
        names = {tuple(basename(file.location).split(".")) for file in files}
        done = {name[0] for name in names if name[1:] == (_DONE,)}
        running = sorted(name[0] for name in names if name[1:] == ("epochs",) and name[0] not in done)
        return len(done), [int(storage.read_bytes(f"{self.location}/{fit}.epochs")) for fit in running]

    def _read(self, name: str) -> dict[str, Tensor] | None:
        """A damaged file only means that its work is done again."""
        try:
            return load(storage.read_bytes(f"{self.location}/{name}"))
        except (FileNotFoundError, SafetensorError):
            return None

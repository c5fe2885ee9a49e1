"""A lake: a folder or an object-store prefix that holds Delta tables at `<kind>/<name>`."""

import json
import os
import re
from posixpath import basename

from slidelake import storage
from slidelake.errors import RefusedError, suggest

FORMAT_VERSION = 1
KINDS = ("tiles", "slides", "embeddings", "cohorts", "predictions")

_MARKER = "slidelake.json"
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,99}")


class Lake:
    def __init__(self, given: str | os.PathLike[str] | None = None) -> None:
        """Nothing is created until something is written."""
        self.location = storage.locate(given or os.environ.get("SLIDELAKE_LAKE") or "lake")
        try:
            if storage.find_file(self.location):
                raise RefusedError(f"The lake {self.location} is a file. Give a folder with --lake.")
            self.exists = storage.find_file(f"{self.location}/{_MARKER}") is not None
            version = json.loads(storage.read_bytes(f"{self.location}/{_MARKER}"))["format"] if self.exists else 0
        except OSError as error:
            raise RefusedError(f"Cannot open the lake {self.location}: {storage.explain(error)}") from error
        except (ValueError, LookupError) as error:
            raise RefusedError(f"Cannot open the lake {self.location}: {error}") from error
        if version > FORMAT_VERSION:
            raise RefusedError(
                f"The lake {self.location} has format {version}, and this slidelake reads up to "
                f"{FORMAT_VERSION}. Upgrade slidelake."
            )

    def create(self) -> None:
        if not self.exists:
            try:
                storage.write_bytes(f"{self.location}/{_MARKER}", json.dumps({"format": FORMAT_VERSION}).encode())
            except OSError as error:
                raise RefusedError(f"Cannot write to the lake {self.location}: {error}") from error
            self.exists = True

    def require(self) -> "Lake":
        if not self.exists:
            raise RefusedError(
                f"There is no lake at {self.location}. Name one with --lake or SLIDELAKE_LAKE, "
                "or make one with `slidelake extract` or `slidelake ingest`."
            )
        return self

    def table(self, kind: str, name: str) -> str:
        """Where the table `kind.name` is, or would be."""
        if not _NAME.fullmatch(name):
            raise RefusedError(
                f"{name!r} cannot name a table. Use up to 100 letters, digits, _ and -, starting with a "
                "letter or a digit."
            )
        return f"{self.location}/{kind}/{name}"

    def reports(self, model: str) -> str:
        return self.table("reports", model)

    def checkpoints(self, model: str) -> str:
        return self.table("_checkpoints", model)

    def check_new_name(self, kind: str, name: str) -> None:
        """SQL ignores letter case, and so do some disks."""
        self.table(kind, name)
        if twins := [other for other in self.names(kind) if other != name and other.lower() == name.lower()]:
            raise RefusedError(f"The lake has {kind}.{twins[0]}, which differs from {name!r} only in case. Use that.")

    def names(self, kind: str) -> list[str]:
        from pyarrow.fs import FileSelector

        system, path = storage.filesystem(f"{self.location}/{kind}")
        entries = system.get_file_info(FileSelector(path, allow_not_found=True))
        names = (basename(entry.path) for entry in entries if not entry.is_file)
        return sorted(name for name in names if _NAME.fullmatch(name))

    def set_names(self) -> list[str]:
        """The names that may be feature sets: of tiles, or of slide-level vectors."""
        return sorted({*self.names("tiles"), *self.names("embeddings")})

    def missing(self, name: str, names: list[str]) -> RefusedError:
        """The error for a feature set that is not among the lake's `names`."""
        known = suggest(name, names) or f" It has: {', '.join(names) or 'none'}."
        return RefusedError(f"The lake {self.location} has no feature set {name!r}.{known}")

"""What a run read and was asked for, in the keys and lengths that MLflow takes."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from typing import TYPE_CHECKING, Any

from slidelake.registry.quiet import without_credentials

if TYPE_CHECKING:
    from mlflow import MlflowClient

MODEL, KIND, HEADLINE = "slidelake.model", "slidelake.kind", "slidelake.headline"

_MAX_KEY, _MAX_VALUE = 250, 5000
_MAIN_FACTS = ("encoder", "mpp", "tile")


@dataclass(frozen=True)
class Lineage:
    name: str
    verb: str
    kind: str
    lake: str
    options: Mapping[str, Any]
    inputs: Mapping[str, int]
    recipe: Mapping[str, Any]

    @property
    def tags(self) -> dict[str, str]:
        """For the run, and for the version."""
        facts = {MODEL: self.name, KIND: self.kind, "slidelake.verb": self.verb, "slidelake.version": _own_version()}
        facts |= {f"delta.{table}": str(number) for table, number in self.inputs.items()}
        return _entries(facts | {f"recipe.{key}": self.recipe[key] for key in _MAIN_FACTS if key in self.recipe})

    def log(self, client: "MlflowClient", run_id: str) -> None:
        from mlflow.entities import Dataset, DatasetInput, Param

        params = _entries({**self.options, "recipe": self.recipe})
        client.log_batch(run_id, params=[Param(*entry) for entry in params.items()], synchronous=True)
        datasets = []
        for table, number in self.inputs.items():
            source = json.dumps({"path": f"{self.lake}/{table.replace('.', '/', 1)}", "delta_table_version": number})
            # MLflow takes datasets with one name and digest for the same, and several lakes can share a server.
            datasets.append(DatasetInput(Dataset(table, f"v{number}-{_digest(source)}", "delta_table", source), []))
        client.log_inputs(run_id, datasets)
        whole = {"options": self.options, "inputs": self.inputs, "recipe": self.recipe}  # params may have been cut
        client.log_text(run_id, json.dumps(_plain(whole), indent=1), "lineage.json")


def legal_key(key: str) -> str:
    """A key that has to change gets a hash of what it was, so `auc/a+` and `auc/a*` stay apart in every run."""
    parts = re.sub(r"[^\w./ -]", "_", key).split("/")
    legal = "/".join(part if part.strip(".") and not part.startswith("..") else "_" for part in parts)
    return key if legal == key and len(key) <= _MAX_KEY else f"{legal[: _MAX_KEY - 9]}-{_digest(key)}"


def legal_value(value: Any) -> str:
    plain = _plain(value)
    text = plain if isinstance(plain, str) else json.dumps(plain, ensure_ascii=False)
    return text if len(text) <= _MAX_VALUE else f"{text[: _MAX_VALUE - 3]}..."


def _entries(values: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    """Nested mappings get dotted keys. What was not given is left out."""
    entries: dict[str, str] = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            entries |= _entries(value, f"{prefix}{key}.")
        elif _plain(value) not in (None, []):
            entries[legal_key(f"{prefix}{key}")] = legal_value(value)
    return entries


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if value is None or isinstance(value, int | float):
        return value
    return without_credentials(value).encode(errors="replace").decode()  # a file's name need not be UTF-8


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:8]


def _own_version() -> str:
    try:
        return version("slidelake")
    except PackageNotFoundError:  # run from a copy of the source
        return "unknown"

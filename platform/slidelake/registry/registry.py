"""A lake's models. MLflow is imported only once a method needs it."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from slidelake.errors import RefusedError
from slidelake.models import saving
from slidelake.models.slide_model import SlideModel
from slidelake.registry import package, versions
from slidelake.registry.lineage import KIND, MODEL, Lineage
from slidelake.registry.names import Reference, check_alias, check_name
from slidelake.registry.run import EXPERIMENT, Run
from slidelake.registry.store import Store
from slidelake.registry.versions import Version

__all__ = ["Registered", "Registry", "Run", "Version"]


@dataclass(frozen=True)
class Registered:
    name: str
    version: int
    model: SlideModel
    run_id: str
    """A deleted model's name and versions can be used again, and this cannot."""

    @property
    def uri(self) -> str:
        return f"models:/{self.name}/{self.version}"


class Registry:
    def __init__(self, lake_location: str) -> None:
        self._lake = lake_location

    @cached_property
    def store(self) -> Store:
        return Store(self._lake)

    def check_can_register(self, name: str) -> None:
        """Refuse now what would fail once the work is done. It creates nothing."""
        check_name(name)
        self.store.check_writable()
        if self.store.exists:
            with self.store.client() as client:
                if self.store.tracking != self.store.registry:
                    client.get_experiment_by_name(EXPERIMENT)
                versions.check_no_namesake(client, name)

    @contextmanager
    def run(
        self,
        name: str,
        *,
        verb: str,
        kind: str,
        options: Mapping[str, Any],
        inputs: Mapping[str, int],
        recipe: Mapping[str, Any],
    ) -> Iterator[Run]:
        """`inputs` maps each table, as SQL names it, to the Delta version read. A run that raises ends FAILED."""
        check_name(name)
        with Run(self.store, Lineage(name, verb, kind, self._lake, options, inputs, recipe)) as run:
            yield run

    def load(self, reference: str) -> Registered:
        """`reference` is NAME, NAME@ALIAS or a models:/ URI. The code stored with the model is never run."""
        wanted = Reference.parse(reference)
        self._require(wanted.name)
        with tempfile.TemporaryDirectory(prefix="slidelake-") as scratch:
            with self.store.client() as client:
                found = versions.find_version(client, wanted)
                called = f"Version {found.version} of the model {found.name!r}"
                if KIND not in found.tags:
                    raise RefusedError(f"{called} was not made by slidelake. Load it with mlflow.pyfunc.load_model.")
                source = client.get_model_version_download_uri(found.name, found.version)
                folder = self.store.fetch(f"{source}/{package.DATA}", Path(scratch))
            try:
                return Registered(found.name, int(found.version), saving.load(folder), found.run_id or "")
            except (OSError, ValueError, LookupError, TypeError, SafetensorError) as error:
                raise RefusedError(
                    f"{called} is damaged, or from a newer slidelake: {error}. Restore its files from a copy, "
                    "upgrade slidelake, or train it again."
                ) from error

    def versions(self, name: str | None = None) -> list[Version]:
        """One model's versions, newest first. With no name, each model's latest and those with an alias."""
        if name is None and not self.store.exists:
            return []
        self._require(name or "")
        with self.store.client() as client:
            return list(versions.overview(client)) if name is None else versions.history(client, name)

    def set_alias(self, name: str, alias: str, version: int | None = None) -> int:
        """Gives the version, which is the latest unless given. An alias that is in use moves."""
        check_alias(alias)
        self._require(name)
        with self.store.client(writing=True) as client:
            found = versions.find_version(client, Reference(name, version=version))
            client.set_registered_model_alias(name, alias, found.version)
        return int(found.version)

    def delete(self, name: str) -> None:
        """Delete every version, and every run made under this name with its files, failed runs included."""
        check_name(name)
        self._require(name)
        with self.store.client(writing=True) as client:
            from mlflow.entities import ViewType

            runs = []
            if experiment := client.get_experiment_by_name(EXPERIMENT):
                mine = f"tags.`{MODEL}` = '{name}'"
                runs = list(versions.pages(partial(client.search_runs, [experiment.experiment_id], mine, ViewType.ALL)))
            known = [model.name for model in versions.pages(client.search_registered_models)]
            registered = name in known
            if not registered and not any(run.info.lifecycle_stage == "active" for run in runs):
                raise versions.no_model(name, known)
            if registered and any(version.kind is None for version in versions.history(client, name)):
                raise RefusedError(f"The model {name!r} has versions that slidelake did not make. Delete it in MLflow.")
            # The model goes last, so that an interrupted deletion still shows and can be run again.
            for run in runs:
                self.store.erase(run.info.artifact_uri)
                if run.info.lifecycle_stage == "active":
                    client.delete_run(run.info.run_id)
            if registered:
                client.delete_registered_model(name)

    def _require(self, name: str) -> None:
        if not self.store.exists:
            raise versions.no_model(name, [])

"""One MLflow run: its lineage, metrics and files, and the model version that it ends with."""

import math
import tempfile
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from slidelake.errors import SlidelakeError, StoppedError
from slidelake.models.slide_model import SlideModel
from slidelake.registry import package
from slidelake.registry.lineage import HEADLINE, Lineage, legal_key, legal_value
from slidelake.registry.store import Store
from slidelake.registry.versions import check_no_namesake

if TYPE_CHECKING:
    from mlflow import MlflowClient

EXPERIMENT = "slidelake"


class Run:
    def __init__(self, store: Store, lineage: Lineage) -> None:
        self._store, self._lineage = store, lineage
        with self._client() as client:
            run = client.create_run(_experiment(client, store.files), tags=lineage.tags, run_name=lineage.name)
        self.id: str = run.info.run_id
        self._files = run.info.artifact_uri

    def __enter__(self) -> "Run":
        try:
            with self._client() as client:
                self._lineage.log(client, self.id)
        except BaseException as error:
            self.__exit__(type(error))
            raise
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if not failure:
            with self._client() as client:
                client.set_terminated(self.id)
            return
        # The first error is the one to tell, and without a long wait for a server that may be its cause.
        with suppress(SlidelakeError), self._store.client(writing=True) as client:
            client.set_terminated(self.id, "FAILED")

    def log_metrics(self, metrics: Mapping[str, float], step: int = 0) -> None:
        """Any text can be a key. NaN is left out."""
        with self._client() as client:
            from mlflow import get_active_model_id
            from mlflow.entities import Metric

            now = int(time.time() * 1000)
            known = {legal_key(key): float(value) for key, value in metrics.items() if not math.isnan(value)}
            batch = [Metric(*entry, now, int(step)) for entry in known.items()]
            if not get_active_model_id():
                client.log_batch(self.id, batch, synchronous=True)
                return
            # MLflow would tie the metrics to the calling program's active model, which is that of this thread.
            with ThreadPoolExecutor(1) as other_thread:
                other_thread.submit(client.log_batch, self.id, batch, synchronous=True).result()

    def log_file(self, name: str, data: bytes) -> None:
        with self._client() as client, tempfile.TemporaryDirectory(prefix="slidelake-") as scratch:
            folder, _, base = name.rpartition("/")
            (path := Path(scratch, base)).write_bytes(data)
            client.log_artifact(self.id, str(path), folder or None)

    def register(self, model: SlideModel, *, headline: str) -> int:
        """Gives the new version. `headline`, such as "auc 0.931", is for the list of models."""
        name, tags = self._lineage.name, self._lineage.tags | {HEADLINE: legal_value(headline)}
        with self._client() as client, tempfile.TemporaryDirectory(prefix="slidelake-") as scratch:
            from mlflow.exceptions import MlflowException

            package.write(model, folder := Path(scratch, "model"), self.id)
            client.log_artifacts(self.id, str(folder), folder.name)
            with self._store.lock():
                check_no_namesake(client, name)
                try:
                    client.create_registered_model(name)
                except MlflowException as error:
                    if error.error_code != "RESOURCE_ALREADY_EXISTS":
                        raise
                return int(client.create_model_version(name, f"{self._files}/{folder.name}", self.id, tags).version)

    def _client(self) -> AbstractContextManager["MlflowClient"]:
        return self._store.client(writing=True, failure=StoppedError)


def _experiment(client: "MlflowClient", files: str | None) -> str:
    from mlflow.exceptions import MlflowException

    if not (experiment := client.get_experiment_by_name(EXPERIMENT)):
        try:
            return client.create_experiment(EXPERIMENT, files and f"{files}/{EXPERIMENT}")
        except MlflowException:  # another command may have been first
            if not (experiment := client.get_experiment_by_name(EXPERIMENT)):
                raise
    if experiment.lifecycle_stage != "active":  # deleted in the UI, where it still holds its name
        client.restore_experiment(experiment.experiment_id)
    return str(experiment.experiment_id)

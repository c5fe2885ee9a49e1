"""A real `mlflow server` and a real `mlflow models serve`, on loopback."""

import os
import shlex
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import pytest
import requests

import slidelake
from slidelake.registry.registry import Registry
from tests.commands import run
from tests.registered import TILES, classifier, client, contents, environment_without_slidelake, register, start

pytestmark = pytest.mark.service
_PRIVATE = {"MLFLOW_MODEL_CATALOG_URI": "", "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}


@contextmanager
def listening(command, folder, **environment):
    """Run a shell command with a free --port, and give its address."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    address, variables = f"http://127.0.0.1:{port}", os.environ | _PRIVATE | environment
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(
            f"{command} --port {port}", shell=True, cwd=folder, env=variables, stdout=log, stderr=log, process_group=0
        )
    try:
        while not _is_healthy(address):
            assert server.poll() is None, (folder / "log").read_text()
            time.sleep(0.2)
        yield address
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def _is_healthy(address):
    with suppress(requests.ConnectionError):
        return requests.get(f"{address}/health", timeout=60).ok


def test_a_tracking_server_holds_the_runs_the_models_and_their_files(tmp_path, lake, monkeypatch, capfd):
    import mlflow

    register(home := tmp_path / "server", "seed")  # a ready database saves the server making one
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--workers", "1"]
    command += ["--backend-store-uri", f"sqlite:///{home}/mlflow/mlflow.db", "--artifacts-destination", f"{home}/files"]
    client(home).rename_experiment("1", "seed")
    with listening(shlex.join(command), home) as address:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", address.replace("//", "//me:hunter2@"))
        registry, remote = Registry(str(lake)), "s3://bucket/lake"
        assert (register(lake, model=classifier()), register(remote)) == (1, 2)
        with pytest.raises(KeyError), start(lake, where="x" * 20_000) as failed:
            failed.log_metrics({"auc/ER+": 0.5, "loss": float("inf")})
            raise KeyError
        with pytest.raises(slidelake.RefusedError, match="only in case"):
            registry.check_can_register("M")
        listing = run("models", "m", "--alias", "champion", "--version", "1", "--lake", lake)
        assert [(row["version"], row["aliases"]) for row in listing.value["models"]] == [(2, []), (1, ["champion"])]
        assert (listing.value["ui"], listing.stderr, "hunter2" in listing.stdout) == (address, "", False)
        covariates = {"age": "55", "T stage": "II"}
        expected = classifier().answer(TILES, covariates)
        assert registry.load("m@champion").model.answer(TILES, covariates) == expected
        with pytest.raises(slidelake.RefusedError, match="Did you mean 'seed'"):
            registry.load("seeds")
        assert capfd.readouterr() == ("", "")

        assert client(lake).get_run(failed.id).info.status == "FAILED"
        assert mlflow.pyfunc.load_model("models:/m@champion").predict(TILES, covariates).to_dict("list") == expected
        assert len(list((home / "files").rglob("MLmodel"))) == 2
        registry.delete("m")
        assert register(lake) == 1
        registry.delete("m")
        assert [version.name for version in registry.versions()] == ["seed"]
    assert (any(contents(home / "files").values()), lake.exists()) == (False, False)


def test_the_printed_command_opens_the_ui_on_a_moved_lake(tmp_path, lake):
    register(lake)
    new = lake.rename(tmp_path / "my lake's #2?")
    listing = slidelake.list_models(lake=new)
    with listening(str(listing).splitlines()[-1], tmp_path) as address:
        wanted = {"run_uuid": listing.models[0].run_id, "path": "report.html"}
        assert requests.get(f"{address}/get-artifact", wanted, timeout=60).content == b"<p>report"
        assert "MLflow" in requests.get(address, timeout=60).text
    assert {path.name for path in tmp_path.iterdir()} == {new.name, "log"}


def test_a_version_is_served_where_there_is_no_slidelake(tmp_path, lake):
    register(lake, model=classifier())
    environment = {
        "PATH": f"{environment_without_slidelake(tmp_path / 'plain')}{os.pathsep}{os.defpath}",
        "PYTHONPATH": "",
        "MLFLOW_TRACKING_URI": Registry(str(lake)).store.tracking,
        "MLFLOW_ALLOW_PICKLE_DESERIALIZATION": "false",
    }
    command = "mlflow models serve -m models:/m/1 --env-manager local --host 127.0.0.1"
    with listening(command, tmp_path, **environment) as address:
        as_text, as_numbers, refused = (
            requests.post(f"{address}/invocations", json={"inputs": TILES.tolist(), "params": params}, timeout=60)
            for params in ({"age": "55", "T stage": ""}, {"covariates": {"age": 55, "T stage": None}}, {"age": "55"})
        )
    expected = {name: value for name, [value] in classifier().answer(TILES, {"age": "55", "T stage": None}).items()}
    assert as_text.json() == as_numbers.json() == {"predictions": [expected]}
    assert refused.status_code == 400
    assert "This model also needs: T stage" in refused.json()["message"]

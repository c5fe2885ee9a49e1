"""What using the registry leaves alone: the terminal, the network, the current folder and the caller's MLflow."""

from tests.registered import contents, python, result


def test_nothing_is_printed_sent_or_left_behind(tmp_path, lake):
    (here := tmp_path / "here").mkdir()
    code = """
import os, sys
calls = []
def forbid(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        calls.append((event, arguments))
        raise OSError
from slidelake.registry.registry import Registry
from tests.registered import register
registry = Registry(sys.argv[1])
registry.check_can_register("m")
assert "mlflow" not in sys.modules
sys.addaudithook(forbid)
register(sys.argv[1])
registry.load("m")
from mlflow.telemetry import get_telemetry_client
assert not get_telemetry_client()
assert not calls, calls
assert not [name for name in os.environ if name.startswith("MLFLOW_")]
"""
    # MLflow turns its telemetry off by itself under pytest and in CI.
    unset = dict.fromkeys(["MLFLOW_DISABLE_TELEMETRY", "DO_NOT_TRACK", "PYTEST_CURRENT_TEST", "CI", "GITHUB_ACTIONS"])
    process = python(code, lake, cwd=here, XDG_CACHE_HOME=str(tmp_path / "cache"), **unset)
    assert (*process.communicate(), process.returncode, contents(here)) == ("", "", 0, {})


def test_the_callers_own_mlflow_is_as_it_was(tmp_path, lake):
    code = """
import json, logging, os, sys
import mlflow
from tests.registered import client, pooler, register, start
register(sys.argv[2])
mlflow.set_tracking_uri(f"sqlite:///{sys.argv[2]}/mlflow/mlflow.db")
del os.environ["MLFLOW_TRACKING_URI"]
mlflow.set_experiment("mine")
mlflow.start_run()
mlflow.set_active_model(name="mine")
def state():
    run, level = mlflow.active_run().info, logging.getLogger("mlflow").level
    uris = mlflow.get_tracking_uri(), mlflow.get_registry_uri()
    return [uris, run.run_id, run.experiment_id, mlflow.get_active_model_id(), level, dict(os.environ)]
before = state()
with start(sys.argv[1]) as run:
    run.log_metrics({"auc": 0.5})
    run.register(pooler(), headline="")
metrics = [client(sys.argv[1]).get_run(run.id).data.metrics, mlflow.get_run(before[1]).data.metrics]
print(json.dumps([state() == before, *metrics]))
"""
    assert result(python(code, lake, tmp_path / "theirs", cwd=tmp_path)) == [True, {"auc": 0.5}, {}]

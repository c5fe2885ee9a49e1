import os

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=50,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")

# No test may reach the developer's own lake, cluster, MLflow or cloud account.
for name in [name for name in os.environ if name.startswith(("SLIDELAKE_LAKE", "RAY_ADDRESS", "AWS_", "MLFLOW_"))]:
    del os.environ[name]
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # for the tests that call MLflow themselves
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a GPU")


@pytest.fixture
def lake(tmp_path):
    return tmp_path / "lake"


@pytest.fixture(scope="module")
def cluster():
    """One embedded Ray for a module's tests, which saves starting it for each."""
    from slidelake.cluster.session import ray_session

    with ray_session():
        yield

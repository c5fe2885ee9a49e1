"""Calling MLflow with its telemetry off and its logs off the terminal, and leaving the process as it was."""

import logging
import os
import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_SETTINGS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_DISABLE_AGENT_HINT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ACTIVE_MODEL_ID": None,
    "_MLFLOW_ACTIVE_MODEL_ID": None,
    # MLflow keeps an engine for good, and a pooled connection would follow its file when the lake is moved.
    "MLFLOW_SQLALCHEMYSTORE_POOLCLASS": "NullPool",
    # These are for a pool, and an error without one.
    "MLFLOW_SQLALCHEMYSTORE_POOL_SIZE": None,
    "MLFLOW_SQLALCHEMYSTORE_MAX_OVERFLOW": None,
}
_SECRETS = re.compile(
    r"(?<=://)(?:[^/\s:]*:\S*|[^/\s]*)@|(?i:(?<=[?&;])(?:password|pwd|token|secret|sig|[\w-]*signature)=[^&;\s]*)"
)
# MLflow takes its settings from the environment alone, which threads share.
_lock = threading.RLock()


@contextmanager
def quiet_mlflow(**settings: str) -> Iterator[None]:
    """Round every use of MLflow, its import included. `settings` are more environment variables."""
    with _lock, ExitStack() as stack:
        for name, value in (_SETTINGS | settings).items():
            stack.callback(_set, name, os.environ.get(name))
            _set(name, value)
        import mlflow  # noqa: F401 (it sets its loggers up on import)

        if not os.environ.get("SLIDELAKE_DEBUG"):
            for logger in map(logging.getLogger, ("mlflow", "alembic", "urllib3")):
                stack.callback(logger.setLevel, logger.level)
                logger.setLevel(logging.CRITICAL)
        yield


def without_credentials(text: object) -> str:
    return _SECRETS.sub("", str(text))


def _set(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value

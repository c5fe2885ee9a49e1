"""Keeping Ray's logs off the terminal. Faults reach the user as slide errors and exceptions instead."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

DEBUG_VARIABLE = "SLIDELAKE_DEBUG"


@contextmanager
def quiet_logs() -> Iterator[None]:
    import ray._private.worker
    import ray.data  # it sets its logger up on import

    with ExitStack() as stack:
        if not os.environ.get(DEBUG_VARIABLE):
            # Notices of retried tasks are printed to standard output, where they would break --json.
            stack.enter_context(patch.object(ray._private.worker, "print_to_stdstream", lambda *_, **__: None))
            for logger in map(logging.getLogger, ("ray", "ray.data")):
                stack.callback(logger.setLevel, logger.level)
                logger.setLevel(logging.CRITICAL)
        yield


@contextmanager
def silent_start() -> Iterator[None]:
    """Round `ray.init`. Ray's C++ core reads its log level then, and announces that on standard error."""
    if os.environ.get(DEBUG_VARIABLE):
        yield
        return
    sys.stderr.flush()
    saved, nowhere = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    try:
        os.dup2(nowhere, 2)
        with patch.dict(os.environ, RAY_BACKEND_LOG_LEVEL="fatal"):
            yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
        os.close(nowhere)

"""Calling a library in a helper process, because a damaged file can crash it or hold it in an endless loop.

`multiprocessing` would run a caller's unguarded script again, or fork a process that has threads.
"""

import faulthandler
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any, TypeVar, cast

from slidelake.errors import SlideError

Result = TypeVar("Result")

_idle: list["subprocess.Popen[bytes]"] = []


def isolated(function: Callable[..., Result], *arguments: Any) -> Result:
    """What the call returns or raises in a helper. A helper that lives is kept for the next call."""
    helper = _take() or _start()
    try:
        _send((function, arguments), cast(IO[bytes], helper.stdin))
        result = pickle.load(cast(IO[bytes], helper.stdout))  # the helper's own pickle, never a file's
    except (EOFError, BrokenPipeError, pickle.UnpicklingError):
        fate = "never finished" if _stop(helper) == -signal.SIGPROF else "crashed"
        raise SlideError(f"Reading it {fate}, so it is probably damaged. Copy it again, or make it again.") from None
    _idle.append(helper)
    if isinstance(result, Exception):
        raise result
    return cast(Result, result)


def allow_cpu_seconds(seconds: float) -> None:
    """Within a helper: end it after this much more work. Waiting for a slow disk does not count."""
    signal.setitimer(signal.ITIMER_PROF, seconds)


@contextmanager
def helpers() -> Iterator[None]:
    """Helpers end with this block, or else with this process."""
    try:
        yield
    finally:
        while helper := _take():
            _stop(helper)


def _take() -> "subprocess.Popen[bytes] | None":
    with suppress(IndexError):  # rather than look first, since other threads take them too
        return _idle.pop()
    return None


def _start() -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        pipesize=1 << 20,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
        start_new_session=True,  # or Ctrl-C would kill it, and its file would be blamed
    )


def _stop(helper: "subprocess.Popen[bytes]") -> int:
    helper.communicate()
    return helper.returncode


def _send(message: object, pipe: IO[bytes]) -> None:
    pickle.dump(message, pipe, protocol=5)
    pipe.flush()


def _serve() -> None:
    faulthandler.disable()
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        _send(_answer(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)


def _answer(function: Callable[..., object], arguments: tuple[Any, ...]) -> object:
    try:
        return function(*arguments)
    except Exception as error:
        return error
    finally:
        allow_cpu_seconds(0)


if __name__ == "__main__":
    _serve()

"""Timing whole commands."""

import json
import subprocess
import sys
import time


def timed(*command):
    """The seconds that a command takes, and its last line of output."""
    started = time.perf_counter()
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return time.perf_counter() - started, done.stdout.splitlines()[-1]


def slidelake(*arguments):
    """The seconds that a slidelake command takes, and its JSON value."""
    seconds, output = timed(sys.executable, "-m", "slidelake", *arguments, "--json")
    return seconds, json.loads(output)

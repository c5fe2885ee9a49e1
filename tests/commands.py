"""Running the command as a user does, and keeping track of every process that it starts."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

import psutil

COMMAND = (sys.executable, "-m", "slidelake")


class Running:
    """A command in a process group of its own, as a shell starts it."""

    def __init__(self, *arguments, before=(), **environment):
        self._files = [tempfile.TemporaryFile("w+") for _ in range(2)]  # noqa: SIM115
        self.process = subprocess.Popen(
            [*map(str, (*before, *COMMAND, *arguments)), "--json"],
            env=os.environ | {"PYTHONFAULTHANDLER": "1"} | {name: str(value) for name, value in environment.items()},
            stdout=self._files[0],
            stderr=self._files[1],
            start_new_session=True,
        )
        self.seen = set()

    def family(self):
        """Its living descendants, including those that have lost their parent."""
        with suppress(psutil.Error):
            self.seen.update(psutil.Process(self.process.pid).children(recursive=True))
        return [process for process in self.seen if title(process)]

    def wait_for(self, condition):
        """The condition's first true value, which must come before the command ends."""
        while not (value := condition()):
            assert self.process.poll() is None, self.finish().stderr
            self.family()
            time.sleep(0.1)
        return value

    def finish(self):
        try:
            while self.process.poll() is None:
                self.family()
                time.sleep(0.2)
        except BaseException:  # the test timed out: show where the command stood
            print("Its processes:", *map(title, self.family()), sep="\n")
            self.process.send_signal(signal.SIGABRT)
            self.process.wait()
            print(self.finish().stderr)
            raise
        self.code = self.process.returncode
        for file in self._files:
            file.seek(0)
        self.stdout, self.stderr = (file.read() for file in self._files)
        return self

    @property
    def value(self):
        return json.loads(self.stdout)

    def survivors(self):
        deadline = time.monotonic() + 10
        while self.family() and time.monotonic() < deadline:
            time.sleep(0.2)
        return [title(process) for process in self.family()]


def title(process):
    """Its command line, or nothing once it has ended."""
    try:
        return " ".join(process.cmdline()).strip() if process.is_running() else ""
    except psutil.Error:
        return ""


def run(*arguments, code=0, **settings):
    done = Running(*arguments, **settings).finish()
    assert done.code == code, done.stderr + done.stdout
    return done


def imported_by(*words):
    log = subprocess.run([sys.executable, "-X", "importtime", *COMMAND[1:], *words], capture_output=True, text=True)
    assert log.returncode == 0, log.stderr[-500:]
    return {line.rpartition("|")[2].strip() for line in log.stderr.splitlines()}


def extracting(slides, lake, *options):
    return ("extract", slides, "--encoder", "dinov2-small", "--name", "s", "--lake", lake, *options)

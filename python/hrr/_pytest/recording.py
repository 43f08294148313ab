"""One worker, and the `hrr capture` around it."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from multiprocessing import Pipe
from pathlib import Path

import pytest

from .._command import executable
from .worker import CHANNEL_VARIABLE, RANGE_PREFIX, Outcome, Request

# How much of the end of a worker's standard error a failure shows.
STDERR_KEPT = 4000
# A trace keeps at least this many characters of a range's name.
NAME_KEPT = 60


def _starts_in(trace: Path, item: pytest.Item) -> bool:
    dump = [str(executable()), "dump", "--json", "--function", "hostEntersRange"]
    printed = subprocess.run([*dump, trace], capture_output=True, check=False).stdout
    names = [it["args"]["name"] for it in json.loads(printed or "{}").get("calls", ())]
    tests = [it for it in names if it.startswith(RANGE_PREFIX)]
    own = RANGE_PREFIX + item.nodeid
    return len(tests) == 1 and own.startswith(tests[0][:NAME_KEPT])


class Recording:
    """Only the last test that used the GPU is in the trace, so a failure ends the recording."""

    def __init__(self, config: pytest.Config, parent: Path) -> None:
        parent.mkdir(exist_ok=True)
        self._folder = Path(tempfile.mkdtemp(prefix=".recording-", dir=parent))
        self._programs = self._folder / "programs"
        self._own = self._folder / "own"
        self._own.mkdir()
        self._stderr = self._folder / "stderr"
        self._channel, theirs = Pipe()

        window = ["--range", RANGE_PREFIX + "*", "--keep-last", "1"]
        output = ["-o", str(self._own / "trace.hrr")]
        capture = [str(executable()), "capture", "--backtraces", *window, *output, "--"]
        shows_output = config.getoption("capture") == "no"
        started = config.invocation_params
        arguments = list(started.args)
        if config.pluginmanager.has_plugin("xdist"):
            arguments.insert([*arguments, "--"].index("--"), "-n0")
        worker = [sys.executable, "-m", "pytest", *arguments]
        with theirs, self._stderr.open("wb") as stderr:
            self._process = subprocess.Popen(
                capture + worker,
                cwd=started.dir,
                env={**os.environ, CHANNEL_VARIABLE: str(theirs.fileno())},
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=None if shows_output else subprocess.DEVNULL,
                stderr=None if shows_output else stderr,
            )

    def run(self, item: pytest.Item, next_item: pytest.Item | None) -> Outcome | None:
        """Returns None if the worker ended instead."""
        shutil.rmtree(self._programs, ignore_errors=True)
        next_test = next_item.nodeid if next_item else None
        try:
            self._channel.send(Request(item.nodeid, next_test, str(self._programs)))
            # A child that the worker forked may keep the socket open.
            while not self._channel.poll(0.5):
                if self._process.poll() is not None:
                    return None
            outcome: Outcome = self._channel.recv()
        except (EOFError, ConnectionError):
            return None
        return outcome

    def finish(self) -> int:
        """Ends the worker, waits until its trace is written, and returns its exit status."""
        with contextlib.suppress(ConnectionError):
            self._channel.send(None)
        return self._process.wait()

    def stop(self) -> None:
        """Ends a worker that is still in a test. `hrr capture` passes the signal on."""
        self._process.terminate()
        self._process.wait()

    def own_traces(self, item: pytest.Item) -> list[Path]:
        """The traces of a worker that has ended, unless they are of an earlier test."""
        return [it for it in sorted(self._own.glob("*.hrr")) if _starts_in(it, item)]

    def traces_of_programs(self) -> list[Path]:
        return sorted(self._programs.glob("**/*.hrr"))

    def last_words(self) -> str:
        return self._stderr.read_bytes()[-STDERR_KEPT:].decode(errors="replace")

    def remove(self) -> None:
        self._channel.close()
        shutil.rmtree(self._folder)
        with contextlib.suppress(OSError):
            self._folder.parent.rmdir()

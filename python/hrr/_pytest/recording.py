"""One worker, and the `hrr capture` around it."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from multiprocessing import Pipe
from multiprocessing.reduction import recv_handle
from pathlib import Path

import pytest

from .._command import executable
from .worker import CHANNEL_VARIABLE, RANGE_PREFIX, CapturedOutput, Outcome, Request

# How many bytes of each kind of output the report of a crash shows.
OUTPUT_KEPT = 16000
# The lines of a crash that tell of pytest's own frames, or of the trace under its temporary name.
NOISE = re.compile(
    r"/_pytest/|/pluggy/|/\.recording-|^ +Binary file |^Extension modules:"
)
# The seconds that an interrupted worker gets to tear its fixtures down.
GRACE = 10
PR_SET_PDEATHSIG = 1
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
        self._output = self._folder / "output"
        self._output_before_test = 0
        self._captured: dict[str, int] = {}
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
        prctl = ctypes.CDLL(None).prctl
        end_with_us = functools.partial(prctl, PR_SET_PDEATHSIG, signal.SIGTERM)
        with theirs, self._output.open("wb") as log:
            self._process = subprocess.Popen(
                capture + worker,
                cwd=started.dir,
                env={**os.environ, CHANNEL_VARIABLE: str(theirs.fileno())},
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=None if shows_output else log,
                stderr=None if shows_output else log,
                preexec_fn=end_with_us,  # noqa: PLW1509
            )

    def run(self, item: pytest.Item, next_item: pytest.Item | None) -> Outcome | None:
        """Returns None if the worker ended instead."""
        shutil.rmtree(self._programs, ignore_errors=True)
        next_test = next_item.nodeid if next_item else None
        self._output_before_test = self._output.stat().st_size
        try:
            self._channel.send(Request(item.nodeid, next_test, str(self._programs)))
            while isinstance(message := self._receive(), CapturedOutput):
                self._captured[message.stream] = recv_handle(self._channel)
        except (EOFError, ConnectionError):
            return None
        return message

    def _receive(self) -> Outcome | CapturedOutput:
        # A child that the worker forked may keep the socket open.
        while not self._channel.poll(0.5):
            if self._process.poll() is not None:
                raise EOFError
        message: Outcome | CapturedOutput = self._channel.recv()
        return message

    def finish(self, timeout: float | None = None) -> int:
        """Ends the worker, waits until its trace is written, and returns its exit status."""
        with contextlib.suppress(ConnectionError):
            self._channel.send(None)
        return self._process.wait(timeout)

    def stop(self) -> None:
        """Ends a worker after Ctrl-C, which it cannot take while it waits for the GPU."""
        with contextlib.suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
            self.finish(GRACE)
        self._process.terminate()
        self._process.wait()

    def own_traces(self, item: pytest.Item) -> list[Path]:
        """The traces of a worker that has ended, unless they are of an earlier test."""
        return [it for it in sorted(self._own.glob("*.hrr")) if _starts_in(it, item)]

    def traces_of_programs(self) -> list[Path]:
        return sorted(self._programs.glob("**/*.hrr"))

    def last_words(self) -> str:
        """What Python and hrr said of a crash. The innermost frames come first."""
        output = self._output.read_bytes()[self._output_before_test :]
        lines = output.decode(errors="replace").splitlines()
        return "\n".join(it for it in lines if not NOISE.search(it))[:OUTPUT_KEPT]

    def captured_output(self) -> list[tuple[str, str]]:
        """The end of what a test that crashed had printed, as sections of its report."""
        sections = []
        for stream, descriptor in self._captured.items():
            start = max(0, os.fstat(descriptor).st_size - OUTPUT_KEPT)
            if text := os.pread(descriptor, OUTPUT_KEPT, start):
                sections.append((f"Captured {stream}", text.decode(errors="replace")))
        return sections

    def remove(self) -> None:
        self._channel.close()
        for descriptor in self._captured.values():
            os.close(descriptor)
        shutil.rmtree(self._folder)
        with contextlib.suppress(OSError):
            self._folder.parent.rmdir()

"""Runs and times programs, which take turns at their rounds (see programs/rounds.py)."""

import contextlib
import os
import queue
import signal
import statistics
import subprocess
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

Command = Sequence[str | Path]


class Failure(Exception):
    """One program could not be measured. The others still are."""


class Process:
    """A started program. Its standard error goes to `log`."""

    running: "set[Process]" = set()  # noqa: RUF012

    def __init__(
        self, command: Command, env: Mapping[str, str], log: Path, timeout: float
    ) -> None:
        self.log = log
        self.timeout = timeout
        self.output = ""
        self.rounds: list[float] = []
        self.status: int | None = None
        self.timed_out = False
        self.peak_bytes = 0
        # From start to exit, less the waits for its turn.
        self.whole = 0.0
        # From the end of the last round to exit.
        self.tail = 0.0
        self._is_ready: queue.Queue[bool] = queue.Queue()
        self._waiting_since: float | None = None
        self._start = self._stretch = time.perf_counter()
        with log.open("wb") as errors:
            self._child = subprocess.Popen(
                command,
                env={**os.environ, **env},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                bufsize=1,
                text=True,
                errors="replace",
                start_new_session=True,
            )
        self.running.add(self)
        self._reader = threading.Thread(target=self._follow, daemon=True)
        self._reader.start()

    def _follow(self) -> None:
        assert self._child.stdout
        lines = []
        last_round = self._start
        for line in self._child.stdout:
            if line == "ready\n":
                self._waiting_since = time.perf_counter()
                self._is_ready.put(True)
            elif line.startswith("round "):
                self.rounds.append(float(line.split()[1]))
                last_round = time.perf_counter()
            else:
                lines.append(line)
        _, status, usage = os.wait4(self._child.pid, 0)
        end = time.perf_counter()
        self.running.discard(self)
        self.whole, self.tail = end - self._start, end - last_round
        self.peak_bytes = usage.ru_maxrss * 1024
        self.output = "".join(lines)
        self.status = self._child.returncode = os.waitstatus_to_exitcode(status)
        self._is_ready.put(False)

    def kill(self) -> None:
        if self in self.running:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._child.pid, signal.SIGKILL)

    def settle(self) -> bool:
        """Waits until it wants a turn (true), has ended, or has run out of time."""
        left = self._stretch + self.timeout - time.perf_counter()
        try:
            is_ready = self._is_ready.get(timeout=max(left, 0))
        except queue.Empty:
            self.timed_out, is_ready = True, False
            self.kill()
            self._reader.join(5)
        self._is_ready.put(is_ready)
        return is_ready

    def take_turn(self) -> None:
        if self.settle():
            assert self._child.stdin and self._waiting_since
            self._is_ready.get()
            self._stretch = time.perf_counter()
            self._start += self._stretch - self._waiting_since
            with contextlib.suppress(BrokenPipeError):
                self._child.stdin.write("\n")

    def finish(self, statuses: Sequence[int] = (0,)) -> "Process":
        while self.settle():
            self.take_turn()
        if self.timed_out or self.status not in statuses:
            how = "ran out of time" if self.timed_out else f"exited with {self.status}"
            last = self.log.read_text(errors="replace").strip().splitlines()[-1:]
            raise Failure(": ".join([f"{self.log.stem} {how}", *last])[:400])
        return self

    @property
    def steady(self) -> float:
        return statistics.median(self.rounds)

    def figures(self) -> dict[str, object]:
        return {
            "rounds": self.rounds,
            "whole": self.whole,
            "tail": self.tail,
            "peak_bytes": self.peak_bytes,
        }


def interleave(processes: Iterable[Process], rounds: int) -> None:
    """Once all have warmed up, gives each one round at a time while the others wait."""
    order = list(processes)
    for process in order:
        process.settle()
    for _ in range(rounds):
        for process in order:
            process.take_turn()
            process.settle()

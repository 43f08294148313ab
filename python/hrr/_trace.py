"""A trace, and the tasks on all of it."""

from __future__ import annotations

import math
import os
from pathlib import Path
from typing import Literal, NamedTuple, SupportsIndex

from . import _native
from ._command import executable
from ._launch import Launch, as_text
from ._progress import Progress
from ._results import Result, as_html
from ._source import Source

Gpu = Literal["auto", "real", "soft"]


class Machine(NamedTuple):
    """Where to replay."""

    gpu: str
    runtime: Path | None
    any_gpu: bool
    timeout: int | None

    def on(self, gpu: str | None) -> Machine:
        name = self.gpu if gpu is None else gpu
        if name not in ("auto", "real", "soft"):
            raise ValueError(f'gpu is {name!r}; give "auto", "real" or "soft"')
        return self._replace(gpu=name)


def open(
    path: str | os.PathLike[str],
    *,
    gpu: Gpu = "auto",
    runtime: str | os.PathLike[str] | None = None,
    any_gpu: bool = False,
    timeout: float | None = None,
) -> Trace:
    """Opens a trace, or a set of traces. Nothing is replayed until it is needed.

    The keywords say where all later replays run, as the flags of `hrr replay` do.
    """
    if timeout is not None and not 0 < timeout < 1 << 32:
        raise ValueError(f"timeout is {timeout}; give a number of seconds, or None")
    machine = Machine(
        gpu,
        None if runtime is None else Path(runtime).absolute(),
        bool(any_gpu),
        None if timeout is None else math.ceil(timeout),
    )
    return Trace(Path(path).absolute(), machine.on(gpu))


class Trace:
    """A recorded run, which `hrr.open` gives. It prints as `hrr info` does."""

    path: Path
    info: Result
    """The fields of `hrr info --json`."""

    def __init__(self, path: Path, machine: Machine) -> None:
        self.path = path
        self._machine = machine
        self._source = Source(path)
        with Progress("opening the trace") as progress:
            self.info = Result(self._tasks.info(progress))

    @property
    def _tasks(self) -> _native.Traces:
        self._source.require_unchanged()
        return _native.Traces(executable(), self.path)

    def __repr__(self) -> str:
        return repr(self.info)

    def _repr_html_(self) -> str:
        return as_html(repr(self))

    def __fspath__(self) -> str:
        return str(self.path)

    def launches(self, kernel: str = "") -> list[Launch]:
        """The launches, in order, of the kernels that have `kernel` in their names, in any case.

        One replay reads the memory of as many of these as fit in 1 GiB.
        """
        with Progress("listing launches") as progress:
            found = self._tasks.launches(progress, self._machine, kernel)
        return [Launch(self._source, found, index) for index in range(len(found))]

    def replay(
        self,
        *,
        gpu: Gpu | None = None,
        tolerance: str | float | None = None,
        timing: bool = False,
        guard: bool = False,
        faithful: bool = False,
    ) -> Result:
        """Issues the calls again and compares every byte read back, as `hrr replay` does."""
        flags = {"timing": timing, "guard": guard, "faithful": faithful}
        return self._replay(gpu, tolerance=as_text(tolerance), **flags)

    def first_nan(self, *, gpu: Gpu | None = None) -> Result:
        """Finds the launch that made the first NaN or infinity that was read back.

        The result is that of `hrr replay --first-nan`, so its `first_nan.found` is the answer.
        """
        return self._replay(gpu, tolerance=None, first_nan=True)

    def check(
        self,
        *,
        gpu: Gpu | None = None,
        confirm: bool = False,
        strict: bool = False,
        leaks: bool = False,
        suppressions: str | os.PathLike[str] | None = None,
    ) -> Result:
        """Looks for races and memory errors, as `hrr check` does.

        With `gpu="soft"`, here or in `hrr.open`, it looks inside the kernels too.
        """
        flags = {
            "confirm": confirm,
            "strict": strict,
            "leaks": leaks,
            "suppressions": suppressions,
        }
        with Progress("checking") as progress:
            return Result(self._tasks.check(progress, self._machine.on(gpu), flags))

    def diff(self, other: str | os.PathLike[str]) -> Result:
        """Finds where another run, a `Trace` or a path, first differs, as `hrr diff` does."""
        with Progress("comparing") as progress:
            return Result(self._tasks.diff(progress, Path(other).absolute()))

    def extract(
        self,
        calls: Launch | int | range,
        output: str | os.PathLike[str],
        *,
        force: bool = False,
    ) -> Trace:
        """Cuts a launch, a call or a range of calls into a new trace, as `hrr extract` does."""
        if isinstance(calls, Launch):
            if calls._source.stamp != self._source.stamp:
                raise ValueError(
                    f"that launch is from another trace, {calls._source.path}"
                )
            calls = calls.call
        if not isinstance(calls, (range, SupportsIndex)):
            raise TypeError("calls must be one launch, one call's number, or a range")
        numbers = calls if isinstance(calls, range) else range(calls, calls + 1)
        if not (numbers and numbers.step == 1 and numbers[0] > 0):
            raise ValueError(f"calls is {calls}; give calls in a row, counted from 1")
        path, ends = Path(output).absolute(), (numbers[0], numbers[-1])
        with Progress("extracting") as progress:
            self._tasks.extract(progress, self._machine, ends, path, force)
        return Trace(path, self._machine)

    def _replay(self, gpu: Gpu | None, **flags: object) -> Result:
        with Progress("replaying") as progress:
            return Result(self._tasks.replay(progress, self._machine.on(gpu), flags))

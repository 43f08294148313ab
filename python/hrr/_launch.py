"""One launch of a kernel: its arguments, their memory, and a replay of it alone."""

from __future__ import annotations

import functools
import json
import math
import operator
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _native
from ._progress import Progress
from ._results import Fields, Result, as_html
from ._source import Source

if TYPE_CHECKING:
    from numpy.typing import NDArray

# The runtimes take each side of a grid or a block, and the shared memory, as 32 bits.
LIMIT = 1 << 32


class Buffer(NamedTuple):
    """The memory that one pointer among the arguments leads to."""

    argument: int
    pointer_at: int
    start: int
    size: int
    element: str | None
    shape: list[int] | None


def _sides(name: str, given: int | Sequence[int] | None) -> list[int] | None:
    if given is None:
        return None
    sides = [
        operator.index(it) for it in (given if isinstance(given, Iterable) else [given])
    ]
    if not (1 <= len(sides) <= 3 and all(0 < side < LIMIT for side in sides)):
        raise ValueError(
            f"{name} is {given}; give 1 to 3 sides, each from 1 to 2**32-1"
        )
    return sides + [1] * (3 - len(sides))


def as_text(tolerance: str | float | None) -> str | None:
    return None if tolerance is None else str(tolerance)


def _triple(sides: list[int] | None) -> tuple[int, int, int] | None:
    return None if sides is None else (sides[0], sides[1], sides[2])


class Launch(Fields):
    """One run of a kernel. It prints with its arguments, and what each points to."""

    call: int
    """The number of the call that launched the kernel, or its graph."""
    node: int | None
    """In a graph, the number of the call that described the kernel's node."""
    kernel: str
    symbol: str
    arguments: list[Fields]
    shared: int | None
    site: str | None
    range: str | None

    def __init__(self, source: Source, launches: _native.Launches, index: int) -> None:
        self._source = source
        self._launches = launches
        self._index = index

    # A trace may have millions of launches, so each is described only when it is looked at.
    @functools.cached_property
    def _fields(self) -> dict[str, Any]:  # type: ignore[override]
        return dict(json.loads(self._launches.describe(self._index)[0]))

    @property
    def grid(self) -> tuple[int, int, int] | None:
        """In blocks. None if earlier calls set the launch up."""
        return _triple(self["grid"])

    @property
    def block(self) -> tuple[int, int, int] | None:
        return _triple(self["block"])

    def _identity(self) -> object:
        return (self._source.stamp, self.call, self.node)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Launch) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        return self._launches.describe(self._index)[1]

    def _repr_html_(self) -> str:
        return as_html(repr(self))

    def before(
        self,
        argument: int | str,
        *,
        dtype: Any = None,
        shape: int | Sequence[int] | None = None,
        pointer_at: int | None = None,
    ) -> NDArray[Any]:
        """The memory that an argument points to, as a replay has it just before the launch.

        `argument` is a position from 0, or a name. By default the array has the type and the shape
        that the trace tells. `pointer_at` picks a pointer in a struct, by its offset in bytes.
        """
        self._source.require_unchanged()
        return self._read(self._buffer(argument, pointer_at), dtype, shape, False)

    def after(
        self,
        argument: int | str,
        *,
        dtype: Any = None,
        shape: int | Sequence[int] | None = None,
        pointer_at: int | None = None,
    ) -> NDArray[Any]:
        """The same as `before`, once the kernel has ended."""
        self._source.require_unchanged()
        return self._read(self._buffer(argument, pointer_at), dtype, shape, True)

    def replay(
        self,
        *,
        kernel: str | os.PathLike[str] | None = None,
        grid: int | Sequence[int] | None = None,
        block: int | Sequence[int] | None = None,
        shared: int | None = None,
        tolerance: str | float | None = None,
    ) -> LaunchResult:
        """Runs the launch alone on its input, compares its output with `after`, and times it.

        `kernel` is a code object with a kernel of the same name and arguments. With a `block` and no
        `grid`, the grid changes so as to keep the number of threads.
        """
        if shared is not None and not 0 <= shared < LIMIT:
            raise ValueError(f"shared is {shared}; give a number of bytes")
        flags = {
            "kernel": None if kernel is None else Path(kernel).absolute(),
            "grid": _sides("grid", grid),
            "block": _sides("block", block),
            "shared": shared,
            "tolerance": as_text(tolerance),
        }
        self._source.require_unchanged()
        with Progress("replaying a launch") as progress:
            report, changed = self._launches.replay(progress, self._index, flags)
        return LaunchResult(report, Launch(self._source, changed, 0))

    def _position(self, argument: int | str) -> int:
        names = [it.name for it in self.arguments]
        if isinstance(argument, str):
            if argument not in names:
                raise KeyError(f"no argument is called {argument!r}; they are {names}")
            return names.index(argument)
        if not -len(names) <= argument < len(names):
            raise IndexError(f"no argument {argument}; the launch is\n{self}")
        return operator.index(argument) % len(names)

    def _buffer(self, argument: int | str, pointer_at: int | None) -> Buffer:
        position = self._position(argument)
        buffers = map(Buffer._make, self._launches.buffers(self._index))
        own = [it for it in buffers if it.argument == position]
        chosen = [it for it in own if pointer_at in (None, it.pointer_at)]
        if not own:
            raise ValueError(
                f"argument {argument} is no pointer into a live buffer; the launch is\n{self}"
            )
        if len(chosen) != 1:
            offsets = [it.pointer_at for it in own]
            raise ValueError(
                f"argument {argument} has pointers at the offsets {offsets}; "
                "give one of them as pointer_at"
            )
        return chosen[0]

    def _read(
        self,
        buffer: Buffer,
        dtype: Any,
        shape: int | Sequence[int] | None,
        is_after: bool,
    ) -> NDArray[Any]:
        # NumPy starts threads, which a script that only marks a window should not get.
        import numpy

        from . import _arrays

        known = _arrays.recorded(buffer.element)
        element = known if dtype is None else _arrays.given(dtype)
        if shape is None:
            is_tensor = buffer.shape is not None and element.width == known.width
            shape = (buffer.shape or ()) if is_tensor else -1
        sides = _arrays.fit(shape, element, buffer.size)
        memory = (buffer.start, math.prod(sides) * element.width)
        with Progress("replaying to read memory") as progress:
            data = self._launches.read(
                progress, self._index, memory, is_after, element.widen
            )
        return numpy.frombuffer(data, element.dtype).reshape(sides)


class LaunchResult(Result):
    """The replay of one launch. Its verdict compares the output with the unchanged launch's."""

    seconds: float | None
    """The median of three runs on the GPU, after one to warm up. None if it did not run."""

    def __init__(self, report: tuple[str, str], changed: Launch) -> None:
        super().__init__(report)
        self._changed = changed

    def after(
        self,
        argument: int | str,
        *,
        dtype: Any = None,
        shape: int | Sequence[int] | None = None,
        pointer_at: int | None = None,
    ) -> NDArray[Any]:
        """The same as `Launch.after`, with the changed kernel and shape."""
        # It has a trace of its own, so the first one may change.
        buffer = self._changed._buffer(argument, pointer_at)
        return self._changed._read(buffer, dtype, shape, True)

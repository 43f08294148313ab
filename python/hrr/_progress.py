"""Shows what a long task is doing, in a terminal or a notebook."""

from __future__ import annotations

import sys
import time
import warnings

# The seconds until progress is first shown, and between its updates.
DELAY = 1.0
INTERVAL = 0.25

_noted: set[str] = set()


def _is_watched() -> bool:
    is_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    return is_notebook or (sys.stderr is not None and sys.stderr.isatty())


class Progress:
    """A context for one task. The compiled module calls `update` while the task runs."""

    def __init__(self, activity: str) -> None:
        self._activity = activity
        self._start = time.monotonic()
        self._next = self._start + DELAY
        self._width = 0
        self._warnings: list[str] = []

    def __enter__(self) -> Progress:  # noqa: PYI034
        return self

    def __exit__(self, *_: object) -> None:
        self._clear()
        for text in self._warnings:
            warnings.warn(text, RuntimeWarning, stacklevel=_depth_of_caller())

    def update(
        self, calls: tuple[int, int], notes: list[str], warned: list[str]
    ) -> None:
        self._warnings += warned
        for note in notes:
            if note not in _noted:
                _noted.add(note)
                self._clear()
                print(f"hrr: {note}", file=sys.stderr)
        now = time.monotonic()
        if now >= self._next and _is_watched():
            self._next = now + INTERVAL
            done, total = calls
            place = f", call {min(done, total):,} of {total:,}" if total else ""
            line = f"hrr: {self._activity}{place} ({now - self._start:.0f} s)"
            self._width = max(self._width, len(line))
            print(f"\r{line:{self._width}}", end="", file=sys.stderr, flush=True)

    def _clear(self) -> None:
        if self._width:
            print(f"\r{'':{self._width}}\r", end="", file=sys.stderr, flush=True)
            self._width = 0


def _depth_of_caller() -> int:
    """The `stacklevel` of the first frame outside this package."""
    depth = 1
    while sys._getframe(depth).f_globals.get("__package__") == __package__:
        depth += 1
    return depth

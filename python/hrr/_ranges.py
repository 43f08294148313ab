"""Marker ranges, for the capture library if that is loaded into this process."""

from __future__ import annotations

import contextlib
import ctypes
import sys
import threading
from collections.abc import Iterator

from ._native import SCRIPT_RANGE


class Capture:
    """The capture library's functions for scripts."""

    def __init__(self, process: ctypes.CDLL) -> None:
        self._begins = process.hrr_script_range_begins
        self._begins.argtypes = [ctypes.c_char_p]
        self._ends = process.hrr_script_range_ends
        self._ends.argtypes = [ctypes.c_uint64]
        self._begins.restype = self._ends.restype = ctypes.c_uint64
        process.hrr_script_imports()

    def begin(self, name: str) -> int:
        """Returns the range's id, or 0 if the script has had its one window."""
        return int(self._begins(name.encode(errors="replace")))

    def end(self, range_id: int) -> int:
        """Returns how many snapshots have been taken. A range with no GPU work takes none."""
        return int(self._ends(range_id))


_process = ctypes.CDLL(None)
capture = Capture(_process) if hasattr(_process, "hrr_script_imports") else None


class Window:
    """Blocks that nest or overlap, on any threads, make one range."""

    def __init__(self, capture: Capture) -> None:
        self._capture = capture
        self._lock = threading.Lock()
        self._open_blocks = 0
        self._id = 0
        self._has_told = False

    def __enter__(self) -> None:
        with self._lock:
            self._open_blocks += 1
            if self._open_blocks == 1:
                self._id = self._capture.begin(SCRIPT_RANGE)
            if not self._id and not self._has_told:
                self._has_told = True
                print(
                    "hrr: only the first hrr.window() is recorded; choose others with "
                    f"`hrr capture --range {SCRIPT_RANGE} --nth FIRST..LAST`",
                    file=sys.__stderr__,
                )

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._open_blocks -= 1
            if self._open_blocks == 0 and self._id:
                self._capture.end(self._id)


_window = Window(capture) if capture else contextlib.nullcontext()


@contextlib.contextmanager
def window() -> Iterator[None]:
    """Under `hrr capture`, makes this block all that the trace keeps. Otherwise does nothing."""
    with _window:
        yield

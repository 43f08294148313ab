"""Notices that a trace's file has been replaced since it was opened."""

from __future__ import annotations

from pathlib import Path

from ._native import Error


class Source:
    """Each replay opens the file anew, and the calls of another run have other meanings."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.stamp = self._current_stamp()

    def _current_stamp(self) -> tuple[int, ...] | None:
        """None for the name of a set, which is no file."""
        if not self.path.is_file():
            return None
        about = self.path.stat()
        return (about.st_dev, about.st_ino, about.st_size, about.st_mtime_ns)

    def require_unchanged(self) -> None:
        if self._current_stamp() != self.stamp:
            raise Error(f"{self.path} has changed since it was opened; open it again")

from collections.abc import Mapping
from pathlib import Path
from typing import final

from ._progress import Progress
from ._trace import Machine

__all__ = ["SCRIPT_RANGE", "VERSION", "Error", "Launches", "Traces"]

VERSION: str
SCRIPT_RANGE: str

class Error(Exception): ...

@final
class Traces:
    def __new__(cls, hrr: Path, path: Path) -> Traces: ...
    def info(self, progress: Progress) -> tuple[str, str]: ...
    def replay(
        self, progress: Progress, on: Machine, flags: Mapping[str, object]
    ) -> tuple[str, str]: ...
    def check(
        self, progress: Progress, on: Machine, flags: Mapping[str, object]
    ) -> tuple[str, str]: ...
    def diff(self, progress: Progress, other: Path) -> tuple[str, str]: ...
    def extract(
        self,
        progress: Progress,
        on: Machine,
        calls: tuple[int, int],
        output: Path,
        force: bool,
    ) -> None: ...
    def launches(self, progress: Progress, on: Machine, kernel: str) -> Launches: ...

@final
class Launches:
    def __len__(self) -> int: ...
    def describe(self, index: int) -> tuple[str, str]: ...
    def buffers(
        self, index: int
    ) -> list[tuple[int, int, int, int, str | None, list[int] | None]]: ...
    def read(
        self,
        progress: Progress,
        launch: int,
        memory: tuple[int, int],
        is_after: bool,
        widen: str | None,
    ) -> bytearray: ...
    def replay(
        self, progress: Progress, index: int, flags: Mapping[str, object]
    ) -> tuple[tuple[str, str], Launches]: ...

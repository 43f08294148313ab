"""What the benchmarks share: flags, a scratch folder, and the ways to run a program."""

import argparse
import contextlib
import functools
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from processes import Command, Failure, Process

HERE = Path(__file__).resolve().parent
TARGET = HERE.parent / "target"
WITH_ROCM_7 = HERE.parent / "setup/with-rocm7"
MIB = 1 << 20
BLOCK = 4 * MIB
TURNS = {"BENCH_TURNS": "1"}
# Leaves XLA at its defaults. Otherwise it is told to launch the same work in every run.
UNTAMED = {"XLA_FLAGS": ""}

Json = dict[str, Any]


def nvidia_gpu() -> str | None:
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        return subprocess.check_output(query, text=True, timeout=30).splitlines()[0]
    except (OSError, subprocess.SubprocessError, IndexError):
        return None


class Workbench:
    def __init__(self, args: argparse.Namespace, scratch: Path) -> None:
        self.hrr: Path = args.hrr.resolve()
        self.timeout: float = args.timeout
        self.results: Path = args.results
        self.scratch = scratch
        self.is_closed = False
        self.nvidia = nvidia_gpu()
        self.gpu = "--gpu=real" if self.nvidia else "--gpu=soft"
        device = self.nvidia or "AMD's runtime on the software GPU"
        cores = len(os.sched_getaffinity(0))
        self.machine = f"{device}; {cores} cores; Linux {os.uname().release}"

    def start(
        self, label: str, command: Command, env: Mapping[str, str] | None = None
    ) -> Process:
        if self.is_closed:
            raise Failure("interrupted")
        # Every run compiles its kernels afresh, so that none gains from an earlier one.
        caches = ["TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", "CUPY_CACHE_DIR"]
        settings = {
            **{name: str(self.scratch / label / name) for name in caches},
            "HOME": str(self.scratch),
            "XDG_CACHE_HOME": str(self.scratch),
            "TORCHINDUCTOR_COMPILE_THREADS": "1",
            "OMP_NUM_THREADS": "1",
            "OPENBLAS_NUM_THREADS": "1",
            "PYTHONUSERBASE": os.environ.get("PYTHONUSERBASE", f"{Path.home()}/.local"),
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
            "XLA_FLAGS": "--xla_gpu_autotune_level=0 --xla_gpu_exclude_nondeterministic_ops",
            **(env or {}),
        }
        try:
            return Process(
                command, settings, self.results / f"{label}.log", self.timeout
            )
        except OSError as error:
            raise Failure(f"{label} could not start: {error}") from error

    def trace(self, name: str) -> Path:
        return self.scratch / f"{name}.hrr"

    def native(
        self, label: str, command: Command, env: Mapping[str, str] | None = None
    ) -> Process:
        software = {} if self.nvidia else {"LD_PRELOAD": self.software_gpu}
        return self.start(label, command, {**TURNS, **software, **(env or {})})

    @functools.cached_property
    def software_gpu(self) -> str:
        """The library, as hrr unpacks it."""
        hrr: Command = [self.hrr, "capture", "--gpu=soft", "-o", self.trace("none")]
        shown = self.start("software_gpu", [*hrr, "printenv", "LD_PRELOAD"]).finish()
        return shown.output.strip().rsplit(":", 1)[-1]

    def capture(
        self,
        name: str,
        command: Command,
        flags: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
    ) -> Process:
        hrr: Command = [
            self.hrr,
            "capture",
            self.gpu,
            *flags,
            "-o",
            self.trace(name),
            "--",
        ]
        return self.start(
            f"{name}.captured", [*hrr, *command], {**TURNS, **(env or {})}
        )

    def replay(
        self,
        name: str,
        label: str = "replay",
        env: Mapping[str, str] | None = None,
        flags: Sequence[str] = (),
    ) -> tuple[Process, Json]:
        command: Command = [
            self.hrr,
            "replay",
            self.gpu,
            "--json",
            *flags,
            self.trace(name),
        ]
        process = self.start(f"{name}.{label}", command, env).finish((0, 1, 3))
        return process, one_trace(process)

    def info(self, name: str) -> tuple[Process, Json]:
        command: Command = [self.hrr, "info", "--json", self.trace(name)]
        process = self.start(f"{name}.info", command).finish()
        return process, one_trace(process)

    def build_counter(self) -> Path:
        """Builds cupti_counts.cpp with the CUPTI of Python's packages, or else of the toolkit."""
        toolkit = Path(shutil.which("nvcc") or "/usr/bin/nvcc").resolve().parent.parent
        wheels = [home for path in sys.path for home in Path(path).glob("nvidia/*")]
        for home in [*wheels, toolkit, toolkit / "extras/CUPTI"]:
            libraries = sorted(home.glob("lib*/libcupti.so*"))
            if libraries and (home / "include/cupti_activity.h").exists():
                counter = self.scratch / "cupti_counts.so"
                command: Command = [
                    *("c++", "-O2", "-shared", "-fPIC", "-o", counter),
                    *(f"-I{home}/include", f"-I{toolkit}/include"),
                    *(HERE / "cupti_counts.cpp", libraries[0]),
                    f"-Wl,-rpath,{libraries[0].parent}",
                ]
                self.start("cupti_counts.build", command).finish()
                return counter
        raise Failure("CUPTI was not found; pip install nvidia-cuda-cupti")

    def save(self, results: Json) -> None:
        text = json.dumps({"machine": self.machine, **results}, indent=1)
        (self.results / "results.json").write_text(text + "\n")


def one_trace(process: Process) -> Json:
    try:
        report: Json = json.loads(process.output)
    except ValueError as error:
        raise Failure(f"{process.log.stem} printed no JSON") from error
    if "members" in report:
        raise Failure(f"{process.log.stem}: several processes left traces")
    return report


def write_time(path: Path, size: int) -> float:
    block = os.urandom(BLOCK)
    start = time.perf_counter()
    with path.open("wb") as file:
        for _ in range(size // BLOCK):
            file.write(block)
    return time.perf_counter() - start


def python_program(name: str, rounds: int, *words: str) -> Command:
    return [sys.executable, HERE / "programs" / f"{name}.py", str(rounds), *words]


def print_row(cells: Iterable[object]) -> None:
    print("|", " | ".join(str(cell) for cell in cells), "|", flush=True)


def print_heading(*cells: str) -> None:
    print()
    print_row(cells)
    print("|" + "---|" * len(cells))


@contextlib.contextmanager
def open_workbench(
    task: str, known: Sequence[str], timeout: int = 100
) -> Iterator[tuple[Workbench, list[str]]]:
    """Reads the command line. Yields the names that it chose."""
    parser = argparse.ArgumentParser(f"./do {task}")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
    parser.add_argument("--hrr", type=Path, required=True, help="the binary to measure")
    parser.add_argument(
        "--timeout",
        type=float,
        default=timeout,
        help=f"seconds for any one warm-up, round or replay (default: {timeout})",
    )
    parser.add_argument(
        "--results",
        type=Path,
        default=TARGET / task,
        help=f"the folder for logs and results.json (default: target/{task})",
    )
    args = parser.parse_args()
    for name in set(args.names) - set(known):
        parser.error(f"{name} is not one of {', '.join(known)}")
    args.results.mkdir(parents=True, exist_ok=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory(prefix="hrr-bench-") as scratch:
        bench = Workbench(args, Path(scratch))
        try:
            yield bench, list(dict.fromkeys(args.names or known))
        except Failure as failure:
            parser.exit(2, f"{task}: {failure}\n")
        except KeyboardInterrupt:
            parser.exit(130)
        finally:
            bench.is_closed = True
            for process in list(Process.running):
                process.kill()

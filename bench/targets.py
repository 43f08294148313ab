"""Measures capture and replay against the project's targets. docs/reference/performance.md has the method."""

import functools
import itertools
import re
import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import debugging
import distributed
from processes import Command, Failure, Process, interleave
from table import Table
from workbench import (
    BLOCK,
    HERE,
    MIB,
    TARGET,
    WITH_ROCM_7,
    Workbench,
    open_workbench,
    print_heading,
    print_row,
    python_program,
    write_time,
)

FRAMEWORKS = {
    "training": "resnet50",
    "generation": "gpt2",
    "generation_7b": "llama_7b",
    "jax": "jax_training",
}
ROUNDS = 5


@dataclass
class Runs:
    """One program, run in every way."""

    name: str
    native: Process
    captured: Process
    vendor: Process | None


class Targets(Table):
    def __init__(self, bench: Workbench) -> None:
        super().__init__()
        self.bench = bench
        self.started: dict[str, dict[str, Process]] = {}

    def build(self, name: str) -> Path:
        nvidia = ["nvcc", "-arch=native", "-x=cu", "-lcuda"]
        compiler = nvidia if self.bench.nvidia else ["hipcc", "--offload-arch=gfx90a"]
        source, program = HERE / f"programs/{name}.hip", self.bench.scratch / name
        command: Command = [*compiler, "-std=c++17", "-O2", source, "-o", program]
        self.bench.start(f"{name}.build", command).finish()
        return program

    @functools.cached_property
    def loops(self) -> Path:
        return self.build("loops")

    @functools.cached_property
    def idle(self) -> Process:
        """The runtime's own memory, with next to no buffers."""
        self.start("idle", [self.loops, "queries", "1", "1"])
        return self.run("idle", 1).native

    def start(
        self, name: str, command: Command, vendor: dict[str, str] | None = None
    ) -> None:
        ways = self.started[name] = {
            "native": self.bench.native(f"{name}.native", command),
            "captured": self.bench.capture(name, command),
        }
        if vendor:
            ways["vendor"] = self.bench.native(f"{name}.vendor", command, vendor)

    def run(self, name: str, rounds: int) -> Runs:
        """Times a started program, once nothing else is warming up."""
        for ways in self.started.values():
            for process in ways.values():
                process.settle()
        ways = self.started.pop(name)
        interleave(ways.values(), rounds)
        for way, process in list(ways.items()):
            try:
                self.found["runs"][f"{name}.{way}"] = process.finish().figures()
            except Failure as failure:
                if way != "vendor":
                    raise
                self.found["problems"].append(str(failure))
                del ways[way]
        return Runs(name, ways["native"], ways["captured"], ways.get("vendor"))

    def replay(self, runs: Runs) -> Process:
        """Each round ends in a wait for the whole device, whose time the replay logs."""
        process, report = self.bench.replay(runs.name, env={"RUST_LOG": "info"})
        idle = re.findall(r"the device is idle at ([0-9.]+) s", process.log.read_text())
        ends = [float(seconds) for seconds in idle[-len(runs.native.rounds) - 1 :]]
        process.rounds = [end - start for start, end in itertools.pairwise(ends)]
        self.found["runs"][f"{runs.name}.replay"] = {
            **process.figures(),
            "report": report,
        }
        if report["verdict"] != "verified":
            raise Failure(
                f"the replay of {runs.name} is {report['verdict']}, so it is not timed"
            )
        return process

    def replay_cost(
        self, what: str, runs: Runs, most: float | None, base: Process
    ) -> Process:
        replay, native = self.replay(runs), runs.native
        if len(replay.rounds) == len(native.rounds):
            self.ratio(f"{what}, replayed", replay.steady, native.steady, most)
        else:
            self.found["problems"].append(
                f"the replay of {runs.name} did not log its rounds"
            )
        self.ratio(f"{what}, replayed, whole process", replay.whole, native.whole, most)
        self.memory(f"{what}, memory of replay", replay, base)
        return replay

    def size(self, runs: Runs) -> int:
        return self.bench.trace(runs.name).stat().st_size

    def capture_cost(self, what: str, runs: Runs, most: float | None) -> None:
        native, captured = runs.native, runs.captured
        self.paired(f"{what}, captured", captured, native, most)
        self.ratio(f"{what}, captured, whole process", captured.whole, native.whole)
        if runs.vendor:
            self.paired(f"{what}, vendor's tracer", runs.vendor, native)
        self.memory(f"{what}, memory added by capture", captured, native)

    def scaling(self, what: str, way: str, large: Process, small: Process) -> None:
        self.ratio(f"10× the {what}, time of {way}", large.whole, small.whole, 10)
        self.memory(f"10× the {what}, growth in memory of {way}", large, small, 64)

    def training(self) -> None:
        runs = self.run(FRAMEWORKS["training"], ROUNDS)
        self.capture_cost("training", runs, 1.05)
        self.replay_cost("training", runs, None, self.idle)

    def generation(self) -> None:
        runs = self.run(FRAMEWORKS["generation"], ROUNDS)
        self.capture_cost("generation", runs, 1.05)
        if runs.vendor:
            measure = "generation, captured, to the vendor's tracer"
            self.ratio(measure, runs.captured.steady, runs.vendor.steady, 1)
        self.replay_cost("generation", runs, 0.2, self.idle)

    def generation_7b(self) -> None:
        self.capture_cost(
            "generation with 7B weights",
            self.run(FRAMEWORKS["generation_7b"], ROUNDS),
            1.05,
        )

    def jax(self) -> None:
        self.capture_cost("JAX", self.run(FRAMEWORKS["jax"], ROUNDS), 1.15)

    def tenfold(
        self, kind: str, total: int, rounds: int, vendor: dict[str, str] | None = None
    ) -> tuple[Runs, Runs]:
        def loop(count: int) -> Command:
            return [self.loops, kind, str(count // rounds), str(rounds)]

        assert self.idle  # Its capture unpacks hrr's libraries, so these need not.
        self.start(f"{kind}-tenth", loop(total // 10))
        small = self.run(f"{kind}-tenth", rounds)
        self.start(kind, loop(total), vendor)
        return small, self.run(kind, rounds)

    def bytes_each(
        self, call: str, total: int, small: Runs, large: Runs, most: int
    ) -> None:
        grown, more = self.size(large) - self.size(small), total - total // 10
        detail = f"{grown:,} B / {more:,}"
        self.report(f"trace size per {call}", grown / more, " B", most, detail)

    def launches(self) -> None:
        total, vendor = 50_000, {"AMD_LOG_LEVEL": "3"}
        if self.bench.nvidia:
            counter = self.bench.build_counter()
            total, vendor = 1_000_000, {"CUDA_INJECTION64_PATH": str(counter)}
        small, large = self.tenfold("launches", total, 10, vendor)
        what = f"{total:,} launches"
        self.capture_cost(what, large, 1.10)
        self.bytes_each("launch", total, small, large, 32)
        self.scaling("calls", "capture", large.captured, small.captured)
        replay = self.replay_cost(what, large, 1.05, large.native)
        self.scaling("calls", "replay", replay, self.replay(small))

    def operations(self) -> None:
        total = 50_000
        self.bytes_each(
            "launch with ten queries", total, *self.tenfold("operations", total, 1), 80
        )

    def queries(self) -> None:
        total = 10_000_000
        small, large = self.tenfold("queries", total, 5)
        each = [run.steady * 5e9 / total for run in (large.captured, large.native)]
        detail = f"{each[0]:.0f} − {each[1]:.0f} ns"
        self.report("time added to a query", each[0] - each[1], " ns", None, detail)
        self.bytes_each("query", total, small, large, 8)
        self.memory(
            f"{total:,} queries, memory added by capture", large.captured, large.native
        )
        trace = self.bench.trace(large.name)
        pairs: list[tuple[float, float]] = []
        while len(pairs) < 5 and sum(info for info, _ in pairs) < 1:
            pairs.append((self.bench.info(large.name)[0].whole, read_time(trace)))
        info, read = map(statistics.median, zip(*pairs, strict=True))
        self.ratio(
            f"`hrr info` on {total:,} calls, to reading the file", info, read, 0.1
        )

    def streams(self) -> None:
        total = 1_000_000 if self.bench.nvidia else 100_000
        times: dict[tuple[str, str], list[float]] = {}
        sizes = self.tenfold("streams", total, 1)
        for _, runs, verb in itertools.product(range(3), sizes, ["check", "dump"]):
            trace = self.bench.trace(runs.name)
            command: Command = [self.bench.hrr, verb, trace]
            start = time.perf_counter()
            if subprocess.run(
                command, stdout=subprocess.DEVNULL, check=False
            ).returncode:
                raise Failure(f"hrr {verb} fails on {runs.name}")
            taken = time.perf_counter() - start
            times.setdefault((runs.name, verb), []).append(taken)
        tenth, _, check, dump = map(statistics.median, times.values())
        self.ratio(f"`hrr check` on {total:,} calls, to `hrr dump`", check, dump, 3)
        self.ratio("10× the calls, time of `hrr check`", check, tenth)

    def growth(self) -> None:
        program, bench = self.build("many"), self.bench

        def runs(kind: str, count: int) -> dict[str, Process]:
            name = f"{kind}-{count}"
            command: Command = [program, kind, str(count)]
            check: Command = [bench.hrr, "check", bench.trace(name)]
            return {
                "the program alone": bench.native(f"{name}.native", command).finish(),
                "capture": bench.capture(name, command).finish(),
                "`hrr check`": bench.start(f"{name}.check", check).finish(),
            }

        nouns = {"pinned": "pinned buffers", "streams": "streams", "nodes": "nodes"}
        for kind, noun in nouns.items():
            small, large = runs(kind, 1_000), runs(kind, 10_000)
            for way, run in large.items():
                most = None if way == "the program alone" else 12
                what, base = f"10× the {noun}", small[way]
                self.ratio(f"{what}, time of {way}", run.whole, base.whole, most)
                peaks = [it.peak_bytes / MIB for it in (run, base)]
                detail = f"{peaks[0]:,.0f} / {peaks[1]:,.0f} MiB"
                measure = f"{what}, memory of {way}"
                self.report(measure, peaks[0] / peaks[1], "×", most, detail)

    def interpreter(self) -> None:
        # The name of each kernel, and the most that it may take.
        kernels = {
            "saxpy": ("saxpy of 16M", 5),
            "stencil": ("4096×4096 five-point stencil", 5),
            "reduction": ("sums of 16M in shared memory", None),
            "divergent": ("Collatz steps of 128K numbers", None),
            "product": ("512×512 tiled matrix product", 1),
            "gemm": ("512×512 rocBLAS product", None),
        }
        commands: dict[str, Command] = {"interpreted": [self.build("interpreted")]}
        if (TARGET / "rocm/7/usr/include/rocblas").is_dir():
            rocm7: Command = [WITH_ROCM_7, "env", "PATH=/usr/bin:/bin"]
            source, gemm = HERE / "programs/rocm7_gemm.hip", self.bench.scratch / "gemm"
            hipcc: Command = ["hipcc", "--offload-arch=gfx90a", "-O2", "-lrocblas"]
            self.bench.start(
                "gemm.build", [*rocm7, *hipcc, source, "-o", gemm]
            ).finish()
            commands["gemm"] = [*rocm7, gemm]
        else:
            print("The rocBLAS product is skipped until ./do libraries has set it up.")
        for label, command in commands.items():
            run = self.bench.native(label, command).finish()
            for kernel, device, host in map(str.split, run.output.splitlines()):
                name, most = kernels[kernel]
                measure = f"{name}, software GPU to a C loop"
                self.ratio(measure, float(device), float(host), most)

    def sanitizer(self) -> None:
        bench, what = self.bench, "five kernels"
        bench.capture("interpreted", [self.build("interpreted")]).finish()

        def run(label: str, verb: str, env: dict[str, str]) -> Process:
            command: Command = [bench.hrr, verb, "--gpu=soft"]
            trace = bench.trace("interpreted")
            return bench.start(f"interpreted.{label}", [*command, trace], env).finish()

        check = run("check", "check", {})
        for cores, env in [("all cores", {}), ("one", {"HRR_SOFTGPU_THREADS": "1"})]:
            replay = run(f"replay on {cores}", "replay", env)
            measure = f"`hrr check --gpu soft` of {what}, to a replay on {cores}"
            self.ratio(measure, check.whole, replay.whole, 4)
        peaks = [it.peak_bytes / MIB for it in (check, replay)]
        detail = f"{peaks[0]:,.0f} / {peaks[1]:,.0f} MiB"
        self.report(
            "its memory, to the replay's", peaks[0] / peaks[1], "×", None, detail
        )

    def uploads(self) -> None:
        total = (1000 if self.bench.nvidia else 250) * BLOCK
        # One round, so that capture cannot catch up while it waits for a turn.
        small, large = self.tenfold("uploads", total, 1)
        native, captured = large.native, large.captured
        if self.size(large) < total:
            raise Failure(
                "the trace is smaller than the unique bytes that were uploaded"
            )
        recording = captured.steady + max(captured.tail - native.tail, 0)
        plain = self.bench.scratch / "plain"
        writing = write_time(plain, total)
        b3sum = shutil.which("b3sum") or self.bench.hrr.with_name("b3sum")
        hashing = self.bench.start("b3sum", [b3sum, plain]).finish().whole
        plain.unlink()
        share = 100 * max(writing, hashing) / recording
        rates = {
            "capture": recording,
            "write": writing,
            "BLAKE3": hashing,
            "native": native.steady,
        }
        detail = ", ".join(
            f"{way} {total / taken / 1e9:.2f}" for way, taken in rates.items()
        )
        measure = "unique payload bytes per second"
        self.row(
            measure, share, f"{share:.0f}%", ("≥ 70%", share >= 70), f"{detail} GB/s"
        )

        what = f"{total // MIB:,} MiB of uploads"
        self.memory(f"{what}, memory added by capture", captured, native)
        self.scaling("bytes", "capture", captured, small.captured)
        replay = self.replay(large)
        self.memory(f"{what}, memory of replay", replay, native)
        self.scaling("bytes", "replay", replay, self.replay(small))


def read_time(path: Path) -> float:
    buffer = bytearray(MIB)
    start = time.perf_counter()
    with path.open("rb", buffering=0) as file:
        while file.readinto(buffer):
            pass
    return time.perf_counter() - start


def main() -> int:
    loops = ["launches", "operations", "queries", "streams", "uploads"]
    software = ["interpreter", "sanitizer"]
    on_gpu = {**debugging.MEASURES, "ranks": distributed.ranks}
    others = {**on_gpu, "large_job": distributed.large_job}
    known = [*FRAMEWORKS, *others, *loops, "growth", *software]
    with open_workbench("bench", known) as (bench, names):
        targets = Targets(bench)
        print(bench.machine)
        print_heading("measure", "result", "target", "met", "from")
        # Their imports take longer than their rounds, so they start together.
        for program in [FRAMEWORKS[name] for name in names if name in FRAMEWORKS]:
            if bench.nvidia:
                profiler = (
                    {"BENCH_TORCH_PROFILER": "1"}
                    if program in ("resnet50", "gpt2")
                    else None
                )
                targets.start(program, python_program(program, ROUNDS), profiler)
        for name in names:
            if name in {*FRAMEWORKS, *on_gpu} and not bench.nvidia:
                print_row([name, "not run", "", "", "needs an NVIDIA GPU"])
                continue
            if name in (*software, "operations") and bench.nvidia:
                print_row([name, "not run", "", "", "is for a machine with no GPU"])
                continue
            try:
                if name in others:
                    others[name](bench, targets)
                else:
                    getattr(targets, name)()
            except (Failure, OSError) as failure:
                targets.found["problems"].append(f"{name}: {failure}")
            for trace in bench.scratch.glob("*.hrr"):
                if trace.stem not in targets.started:
                    trace.unlink()
            bench.save(targets.found)
        for problem in targets.found["problems"]:
            print(f"\n{problem}")
        return int(bool(targets.found["problems"]))


if __name__ == "__main__":
    sys.exit(main())

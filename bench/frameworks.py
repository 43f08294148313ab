"""Round-trips each framework's program, and checks the trace's counts against CUPTI's.

Then runs the checks of default_settings.py.
"""

import json
import shutil
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import default_settings
import trace_counts
from processes import Command, Failure, Process, interleave
from workbench import (
    MIB,
    Json,
    Workbench,
    open_workbench,
    print_heading,
    print_row,
    python_program,
)

PROGRAMS = [
    "resnet50",
    "gpt2",
    "torch_compile",
    "cuda_graphs",
    "data_loader",
    "triton_softmax",
    "cupy_fft",
    "jax_training",
]
ROUNDS = 3
DIRECT = ["kernels", "copies", "fills"]


class RoundTrip:
    """Runs one program three times at once: natively, captured, and under CUPTI."""

    def __init__(self, bench: Workbench, name: str, counter: Path) -> None:
        self.bench, self.name, self.counter = bench, name, counter
        self.found: Json = {"problems": []}
        # One round more is not timed: the program ends after it, which would disturb the others.
        command = python_program(name, ROUNDS + 1)
        self.native = bench.native(f"{name}.native", command)
        self.captured = bench.capture(name, command)
        self.profiled = bench.start(f"{name}.cupti", command, self.cupti("program"))

    def counts_file(self, run: str) -> Path:
        return self.bench.scratch / f"{self.name}.{run}.counts"

    def cupti(self, run: str) -> dict[str, str]:
        return {
            "CUDA_INJECTION64_PATH": str(self.counter),
            "BENCH_COUNTS": str(self.counts_file(run)),
        }

    def cupti_counts(self, run: str) -> Counter[str]:
        if not self.counts_file(run).exists():
            raise Failure(f"CUPTI reported nothing of the {run}")
        counts: Counter[str] = Counter()
        for line in self.counts_file(run).read_text().splitlines():
            counts.update(json.loads(line))
        if counts["dropped"]:
            raise Failure(f"CUPTI dropped records of the {run}")
        return counts

    def dump(self) -> list[str]:
        trace = self.bench.trace(self.name)
        command: Command = [self.bench.hrr, "dump", "--json", trace]
        return (
            self.bench.start(f"{self.name}.dump", command).finish().output.split("\n")
        )

    def verify(self) -> None:
        self.found["captured"] = self.captured.finish().figures()
        self.found["info"] = self.bench.info(self.name)[1]
        replay, report = self.bench.replay(self.name)
        self.found["replay"], self.found["report"] = replay.figures(), report
        if report["verdict"] != "verified":
            raise Failure(f"the replay's verdict is {report['verdict']}")

    def time(self) -> None:
        self.found["native"] = self.native.finish().figures()
        self.found["capture_ratio"] = steady(self.captured.finish()) / steady(
            self.native
        )

    def compare_counts(self) -> None:
        self.profiled.finish()
        cupti = self.found["cupti"] = self.cupti_counts("program")
        traced = self.found["traced"] = trace_counts.count(self.dump())
        if unequal := [kind for kind in DIRECT if traced[kind] != cupti[kind]]:
            raise Failure(f"the trace and CUPTI count other {' and '.join(unequal)}")

    def compare_graphs(self) -> None:
        """A trace holds a graph's launches, not its work. So CUPTI counts that in a replay."""
        if "cupti" not in self.found or not in_graphs(self.found["cupti"]):
            return
        if self.found.get("report", {}).get("verdict") != "verified":
            raise Failure("the work of its graphs was not compared")
        env = {**self.cupti("replay"), "LD_PRELOAD": str(self.counter)}
        self.bench.replay(self.name, "cupti-replay", env)
        replayed = self.found["cupti_replay"] = self.cupti_counts("replay")
        if any(
            replayed[f"graph_{k}"] != self.found["cupti"][f"graph_{k}"] for k in DIRECT
        ):
            raise Failure("its graphs do other work in the replay")

    def check(self) -> None:
        for step in (self.verify, self.time, self.compare_counts, self.compare_graphs):
            try:
                step()
            except Failure as failure:
                if str(failure) not in self.found["problems"]:
                    self.found["problems"].append(str(failure))

    def row(self) -> list[str]:
        found = self.found
        info, report = found.get("info", {}).get("counts"), found.get("report", {})
        verified = report.get("verdict") == "verified"
        tally, cupti = report.get("counts"), found.get("cupti")
        traced, replayed = found.get("traced"), found.get("cupti_replay")
        graphs = "none" if cupti and not in_graphs(cupti) else "-"
        if cupti and replayed:
            graphs = f"{in_graphs(replayed):,} / {in_graphs(cupti):,}"
        return [
            f"`{self.name}`",
            report.get("verdict", "failed"),
            f"{info['calls']:,}" if info else "-",
            f"{tally['bytes_read_back'] - tally['bytes_never_written']:,}"
            if verified
            else "-",
            f"{info['file_bytes'] / MIB:,.0f} MiB" if info else "-",
            *(
                f"{traced[k]:,} / {cupti[k]:,}" if traced and cupti else "-"
                for k in DIRECT
            ),
            graphs,
            f"{found['capture_ratio']:.2f}×" if "capture_ratio" in found else "-",
            f"{found['replay']['whole'] / self.native.whole:.2f}×"
            if verified and "native" in found
            else "-",
        ]


def steady(process: Process) -> float:
    return sorted(process.rounds[:ROUNDS])[ROUNDS // 2]


def in_graphs(counts: Counter[str]) -> int:
    return sum(counts[f"graph_{kind}"] for kind in DIRECT)


def round_trips(bench: Workbench, names: list[str]) -> list[RoundTrip]:
    counter = bench.build_counter()
    trips = [RoundTrip(bench, name, counter) for name in names]
    for trip in trips:
        trip.profiled.settle()
    timed = [run for trip in trips for run in (trip.native, trip.captured)]
    interleave(timed, ROUNDS)
    for process in timed:
        process.take_turn()

    print_heading(
        *("program", "verdict", "calls", "bytes verified", "trace"),
        *("kernels", "copies", "fills", "in graphs", "captured", "replayed"),
    )
    pool = ThreadPoolExecutor(len(trips))
    for trip, _ in zip(trips, pool.map(RoundTrip.check, trips), strict=True):
        print_row(trip.row())
    return trips


def main() -> int:
    known = [*PROGRAMS, *default_settings.CHECKS]
    with open_workbench("frameworks", known) as (bench, names):
        if not bench.nvidia:
            raise Failure("these programs need an NVIDIA GPU")
        print(bench.machine)
        programs = [name for name in names if name in PROGRAMS]
        trips = round_trips(bench, programs) if programs else []
        problems = {trip.name: trip.found["problems"] for trip in trips}
        for name in names:
            if name not in PROGRAMS:
                problems[name] = default_settings.problems(bench, name)
        bench.save(
            {
                "programs": {trip.name: trip.found for trip in trips},
                "problems": problems,
            }
        )

        failed = [name for name in problems if problems[name]]
        for name in failed:
            print(f"\n{name}: {'; '.join(problems[name])}")
            if bench.trace(name).exists():
                shutil.move(bench.trace(name), bench.results / f"{name}.hrr")
        if failed:
            print(f"\nTheir traces, logs and reports are in {bench.results}.")
        return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())

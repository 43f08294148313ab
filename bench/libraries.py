"""Round-trips ROCm's libraries on the software GPU, and measures what capture costs.

Each program holds its results against the host's. It runs with and without capture in turns, and the
faster run of each kind counts.
"""

import os
import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from processes import Command, Failure, Process
from workbench import (
    HERE,
    MIB,
    TARGET,
    WITH_ROCM_7,
    Json,
    Workbench,
    one_trace,
    open_workbench,
    print_heading,
    print_row,
)

SOURCES = HERE.parent / "fixtures/libraries"
BUILT = TARGET / "libraries"
ROUNDS = 2

COMMON = ["gfx90a", "gfx942", "gfx1100", "gfx1201"]
# Each program's chips, and what it links. Debian builds hipBLASLt and llama.cpp for fewer chips.
LIBRARIES = {
    "rocblas": (COMMON, ["-lrocblas"]),
    "hipblaslt": (["gfx90a", "gfx1100", "gfx1201"], ["-lhipblaslt"]),
    "rocfft": (COMMON, ["-lrocfft"]),
    "rocrand": (COMMON, ["-lrocrand"]),
    "rocsparse": (COMMON, ["-lrocsparse"]),
    "rocsolver": (COMMON, ["-lrocsolver", "-lrocblas"]),
    "rocthrust": (COMMON, []),
    "triton": ([*COMMON, "gfx950", "gfx1151"], []),
    "llama": (["gfx90a", "gfx1100"], []),
}


@dataclass
class Run:
    bench: Workbench
    name: str
    chip: str

    def finish(
        self, step: str, command: Command, env: Mapping[str, str] | None = None
    ) -> Process:
        settings = {"PATH": "/usr/bin:/bin", "HRR_SOFTGPU_ARCH": self.chip}
        label = f"{self.name}.{self.chip}.{step}"
        return self.bench.start(
            label, [WITH_ROCM_7, *command], {**settings, **(env or {})}
        ).finish()

    def python(self, script: str, *args: str | Path) -> None:
        """With the system's libraries, which Triton's wheel is tested on."""
        command: Command = [sys.executable, SOURCES / script, *args]
        self.bench.start(script, command, {"PYTHONPATH": f"{BUILT}/python"}).finish()

    def program(self) -> tuple[Command, str]:
        """Builds what is missing. Returns the command, and what it must print."""
        if self.name == "llama":
            model = self.bench.scratch / "model.gguf"
            self.python("small_llama.py", model)
            llama: Command = [
                *("llama-completion", "--model", model, "--prompt", "word1"),
                *("--predict", "4", "--temp", "0", "--threads", "1"),
                *("--no-warmup", "--no-display-prompt", "--no-conversation"),
            ]
            on_host = self.finish("host", [*llama, "--device", "none"]).output
            if len(on_host.split()) != 4:
                raise Failure(f"llama.cpp said {on_host!r} on the host")
            return [*llama, "--gpu-layers", "99"], on_host
        source, program = SOURCES / f"{self.name}.hip", BUILT / self.name
        chips, links = LIBRARIES[self.name]
        newest = max(
            it.stat().st_mtime for it in [source, *SOURCES.glob("*.h"), Path(__file__)]
        )
        if not program.exists() or program.stat().st_mtime < newest:
            targets = [f"--offload-arch={chip}" for chip in chips]
            hipcc = ["hipcc", "-std=c++17", "-O2", *targets]
            self.finish("build", [*hipcc, source, "-o", program, *links])
        if self.name == "triton":
            self.python("triton_kernels.py", self.chip, self.bench.scratch)
            return [program, self.bench.scratch], "ok\n"
        return [program], "ok\n"

    def measure(self) -> Json:
        (command, expected), hrr = self.program(), self.bench.hrr
        trace = self.bench.trace(self.name)
        capture: Command = [hrr, "capture", "--gpu=soft", "--force", "-o", trace, "--"]
        preload = {"LD_PRELOAD": self.bench.software_gpu}
        alone, captured = [], []
        for _ in range(ROUNDS):
            alone.append(self.finish("alone", command, preload))
            captured.append(self.finish("captured", [*capture, *command]))
        for run in alone + captured:
            if run.output != expected:
                raise Failure(f"it printed {run.output!r}, and the host {expected!r}")
        replay = self.finish("replay", [hrr, "replay", "--gpu=soft", "--json", trace])
        report = one_trace(replay)
        for step, flags in [("guess", []), ("check", ["--gpu=soft"])]:
            known = f"--suppressions={SOURCES}/suppressions.txt"
            self.finish(step, [hrr, "check", "--strict", known, *flags, trace])
        counts = one_trace(self.finish("info", [hrr, "info", "--json", trace]))[
            "counts"
        ]
        if not (report["counts"]["readbacks"] and counts["launches"]):
            raise Failure("nothing was computed on the GPU and compared")
        calls = one_trace(self.finish("dump", [hrr, "dump", "--json", trace]))["calls"]
        trace.unlink()
        launches = [it["launched"] for it in calls if "launched" in it]
        called = {it["library_function"] or "" for it in launches}
        if LIBRARIES[self.name][1] and not any(
            self.name in it.lower() for it in called
        ):
            raise Failure(f"no launch names a function of {self.name}: {called}")
        return {
            "launches": counts["launches"],
            "readbacks": report["counts"]["readbacks"],
            "alone": min(run.whole for run in alone),
            "captured": min(run.whole for run in captured),
            "trace_bytes": counts["file_bytes"],
            "used_code_bytes": used_code(calls),
            "payload_bytes": counts["bytes_uploaded"] + counts["bytes_read_back"],
        }


def used_code(calls: list[Json]) -> int:
    """The size of the code objects that kernels came from, whatever the trace has stored."""
    sizes: dict[str, int] = {}
    module_of: dict[str, str] = {}
    used = set()
    for call in calls:
        args, function = call["args"], call["function"]
        if size := re.search(r"code object of (\d+) B", str(args)):
            sizes[args.get("module", call["result"])] = int(size[1])
        elif function == "__hipRegisterFunction":
            module_of.setdefault(args["kernel"], args["module"])
        elif function == "hipModuleGetFunction" and call["status"] == 0:
            used.add(args["module"])
        elif args.get("kernel") in module_of:
            used.add(module_of[args["kernel"]])
    return sum(sizes[module] for module in used)


def missed_targets(name: str, found: Json) -> list[str]:
    missed = []
    if found["captured"] > max(1.5 * found["alone"], found["alone"] + 1):
        missed.append("capture takes over 1.5 times as long, and over 1 s more")
    needed = found["used_code_bytes"] + found["payload_bytes"]
    if name == "llama" and found["trace_bytes"] > min(1.5 * needed, 200e6):
        missed.append("the trace is over 1.5 times its code and payloads, or 200 MB")
    return missed


def main() -> int:
    results: Json = {}
    with open_workbench("libraries", list(LIBRARIES), 1200) as (bench, names):
        bench.machine = f"the software GPU; {len(os.sched_getaffinity(0))} cores"
        print_heading(
            *("library", "chip", "launches", "readbacks", "alone", "captured"),
            *("used code and payloads", "trace", "result"),
        )
        for name in names:
            for chip in LIBRARIES[name][0]:
                try:
                    found = Run(bench, name, chip).measure()
                except Failure as failure:
                    results[f"{name} {chip}"] = {"problems": [str(failure)]}
                    print_row([name, chip, *[""] * 6, f"FAILED: {failure}"])
                    continue
                found["problems"] = missed_targets(name, found)
                results[f"{name} {chip}"] = found
                needed = found["used_code_bytes"] + found["payload_bytes"]
                times = [f"{found[run]:.1f} s" for run in ("alone", "captured")]
                sizes = [f"{it / MIB:.1f} MiB" for it in (needed, found["trace_bytes"])]
                counts = [found["launches"], found["readbacks"]]
                result = "; ".join(["verified", *found["problems"]])
                print_row([name, chip, *counts, *times, *sizes, result])
        bench.save(results)
    return any(found["problems"] for found in results.values())


if __name__ == "__main__":
    sys.exit(main())

"""Measures capture under a job of two ranks, and the check of a job of many."""

import shutil
import statistics
import sys

from processes import Command
from table import Table
from workbench import HERE, Workbench

STEPS = 40
RUNS = 3
FIXTURES = HERE.parent / "fixtures/distributed"


def ranks(bench: Workbench, table: Table) -> None:
    """The three ways take turns, a whole run at a time, since each needs the GPU to itself."""
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    program = [HERE / "programs/two_ranks.py", "ddp", str(STEPS)]
    job: Command = [*launcher, "--master-addr=127.0.0.1", *map(str, program)]
    ways = {"native": None, "calls": ["--ranks=none"], "data": []}
    steps: dict[str, list[float]] = {way: [] for way in ways}
    for _ in range(RUNS):
        for way, flags in ways.items():
            run = (
                bench.native("ranks.native", job)
                if flags is None
                else bench.capture(f"ranks-{way}", job, flags)
            )
            steps[way].append(float(run.finish().output.split()[-1]))
            for trace in bench.scratch.glob("ranks-*.hrr"):
                trace.unlink()
    native, calls, data = (statistics.median(steps[way]) for way in ways)
    table.ratio("a step of two ranks, with their calls only", calls, native, 1.05)
    table.ratio("a step of two ranks, with everything", data, native)


def large_job(bench: Workbench, table: Table) -> None:
    """Checks 1,024 ranks, of which one gives another size, at two lengths of the run."""
    library, program = bench.scratch / "librccl.so", bench.scratch / "mistakes"
    shared = ["-shared", "-fPIC", "-o", str(library)]
    for command in (
        ["cc", str(FIXTURES / "silent_library.c"), *shared],
        ["cc", str(FIXTURES / "mistakes.c"), str(library), "-o", str(program)],
    ):
        bench.start("large_job.build", command).finish()
    seconds = []
    for steps in (250, 1000):
        (bench.scratch / "job").mkdir()
        job: Command = [program, "1024", str(steps), "717", "size"]
        trace = bench.scratch / "job/trace.hrr"
        capture: Command = [bench.hrr, "capture", "--ranks=none", "-o", trace, *job]
        bench.start("large_job.captured", capture).finish()
        check = bench.start("large_job.check", [bench.hrr, "check", trace])
        seconds.append(check.finish((1,)).whole)
        shutil.rmtree(trace.parent)
    label = "the check of 1,024 ranks, with 4 times the calls"
    table.ratio(label, seconds[1], seconds[0], 4.4)

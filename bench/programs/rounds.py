"""Times a program's steady state. The programs know nothing else of the benchmark, or of hrr."""

import contextlib
import os
import sys
import time
from collections.abc import Callable


def tracer() -> contextlib.AbstractContextManager[object]:
    if "BENCH_TORCH_PROFILER" not in os.environ:
        return contextlib.nullcontext()
    from torch.profiler import ProfilerActivity, profile

    profiler: contextlib.AbstractContextManager[object] = profile(
        activities=[ProfilerActivity.CUDA]
    )
    return profiler


def run(work: Callable[[], object]) -> None:
    """Warms up, then times as many rounds as the first argument says.

    `work` must end by reading a result back, so that the GPU is idle.
    """
    with tracer():
        work()
        for _ in range(int(sys.argv[1]) if len(sys.argv) > 1 else 3):
            if "BENCH_TURNS" in os.environ:
                print("ready", flush=True)
                sys.stdin.readline()
            start = time.perf_counter()
            work()
            print("round", time.perf_counter() - start, flush=True)

"""Measures what is switched on to debug a training run: backtraces, checkpoints, a replay, a window."""

import statistics

from processes import Failure, interleave
from table import Table
from workbench import MIB, UNTAMED, Workbench, python_program, write_time

ROUNDS = 5


def options(bench: Workbench, table: Table) -> None:
    command = python_program("llama_training", ROUNDS)
    native, plain = (
        bench.native("options.native", command),
        bench.capture("plain", command),
    )
    more = {
        flag: bench.capture(flag, command, [f"--{flag}"])
        for flag in ("backtraces", "checkpoints")
    }
    interleave([native, plain, *more.values()], ROUNDS)
    table.paired("a small Llama's training, captured", plain.finish(), native.finish())
    for flag, most in [("backtraces", 1.3), ("checkpoints", 3)]:
        table.paired(
            f"`--{flag}`, to a plain capture", more[flag].finish(), plain, most
        )


def jax_replay(bench: Workbench, table: Table) -> None:
    command = python_program("jax_transformer", 3)
    runs = [
        bench.native("flax.native", command, UNTAMED),
        bench.capture("flax", command, env=UNTAMED),
    ]
    native, _ = [run.finish() for run in runs]
    passes = [
        bench.replay("flax", flags=["--tolerance=1e-2"])[1] for _ in range(ROUNDS)
    ]
    if any(it["differences"] for it in passes):
        raise Failure("the replay of jax_transformer differs, so it is not timed")
    seconds = statistics.median(it["seconds"] for it in passes)
    table.ratio("one pass of JAX's replay, to the program", seconds, native.whole, 0.3)


def window(bench: Workbench, table: Table) -> None:
    command = python_program("llama_training", ROUNDS, "large")
    native = bench.native("window.native", command)
    captured = bench.capture("window", command, ["--range=step", "--nth=4"])
    interleave([native, captured], ROUNDS)
    live = int(native.finish().output.split("live")[1])
    captured.finish()
    size = bench.trace("window").stat().st_size
    detail = f"{size / MIB:,.0f} / {live / MIB:,.0f} MiB"
    table.report("one step's trace, to the live tensors", size / live, "×", 1.2, detail)
    detail = f"{captured.tail:.2f} − {native.tail:.2f} s"
    table.report(
        "hrr's work after that program ends",
        captured.tail - native.tail,
        " s",
        2,
        detail,
    )
    verdict = bench.replay("window", flags=["--tolerance=auto"])[1]["verdict"]
    if verdict not in ("verified", "within_tolerance"):
        raise Failure(f"the replay of the window is {verdict}")
    bench.trace("window").unlink()
    plain = bench.scratch / "plain"
    stall, writing = max(captured.rounds) - native.steady, write_time(plain, size)
    plain.unlink()
    table.ratio("its stall, to a plain write of those bytes", stall, writing, 1.5)


MEASURES = {"options": options, "jax_replay": jax_replay, "window": window}

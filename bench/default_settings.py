"""Checks the verdicts on training that is not deterministic, and on training that ends in a NaN."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from processes import Failure
from workbench import (
    HERE,
    UNTAMED,
    Json,
    Workbench,
    print_heading,
    print_row,
    python_program,
)

# Each program's rounds.
NOISY = {"llama_training": 2, "jax_transformer": 3, "prefetching": 2}
RUNS = 10
# How many runs share the GPU. They take turns at it, so with more each wait of theirs takes longer.
AT_ONCE = 2
MOST_SEARCH_TIME = 5


def verdicts(bench: Workbench, program: str, rounds: int, runs: int) -> list[Json]:
    """Captures a program several times, and replays each trace within its noise."""

    def round_trip(run: int) -> Json:
        name = f"{program}-{run}"
        bench.capture(name, python_program(program, rounds), env=UNTAMED).finish()
        report = bench.replay(name, flags=["--tolerance=auto"])[1]
        bench.trace(name).unlink()
        return report

    return list(ThreadPoolExecutor(AT_ONCE).map(round_trip, range(runs)))


def noise(bench: Workbench) -> Iterator[str]:
    """Yields the problems."""
    print_heading(
        "program", "passed", "readbacks that were noisy", "largest error, in spreads"
    )
    for program, rounds in NOISY.items():
        reports = verdicts(bench, program, rounds, RUNS)
        passed = sum(
            it["verdict"] in ("verified", "within_tolerance") for it in reports
        )
        close = [it for report in reports for it in report["within_tolerance"]]
        worst = max((it["largest_error"] / it["spread"] for it in close), default=0)
        total = sum(it["counts"]["readbacks"] for it in reports if it["counts"])
        print_row(
            [
                f"`{program}`",
                f"{passed} of {RUNS}",
                f"{len(close):,} of {total:,}",
                f"{worst:.1f}",
            ]
        )
        if passed < RUNS:
            yield f"{program} passed only {passed} times of {RUNS}"


def divergence(bench: Workbench) -> Iterator[str]:
    print_heading("program", "runs", "diverged", "blamed for a fault")
    reports = verdicts(bench, "experts", 3, AT_ONCE)
    kinds = [{it["kind"] for it in report["differences"]} for report in reports]
    blamed = sum(bool(own & {"fault", "death", "hang", "status"}) for own in kinds)
    print_row(
        ["`experts`", len(reports), sum("diverged" in own for own in kinds), blamed]
    )
    if blamed:
        yield "experts was blamed for a fault"


def first_nan(bench: Workbench) -> Iterator[str]:
    source = (HERE / "programs/overflow.py").read_text().splitlines()
    line = 1 + next(at for at, text in enumerate(source) if "The product that" in text)
    ways = [
        (mode, fate)
        for mode in ("eager", "graph", "compile", "scaler")
        for fate in ("bad", "good")
    ]
    started = [
        bench.capture(
            "-".join(way), python_program("overflow", 0, *way), ["--backtraces"]
        )
        for way in ways
    ]
    for process in started:
        process.finish()
    print_heading("`overflow`", "blamed", "not blamed", "time, to a plain replay")
    for way in ways:
        name = "-".join(way)
        plain = bench.replay(name)[0]
        process, report = bench.replay(name, "search", flags=["--first-nan"])
        search, blamed = report["first_nan"], "nothing"
        if search["found"]:
            by = (search["found"]["origin"] or {}).get("by", {})
            blamed = f"{by.get('site', '').rsplit('/', 1)[-1]}, in {by.get('range')}"
        reasons = ", ".join(sorted({it["reason"] for it in search["passed_over"]}))
        ratio = process.whole / plain.whole
        print_row([" ".join(way), blamed, reasons, f"{ratio:.1f}×"])
        is_right = blamed.startswith(f"overflow.py:{line} ") and blamed.endswith(
            "step #6"
        )
        if not (is_right if "bad" in way else blamed == "nothing"):
            yield f"{name} blames {blamed}"
        elif ratio > MOST_SEARCH_TIME:
            yield f"the search in {name} takes {ratio:.1f} times as long as a replay"


CHECKS = {"noise": noise, "divergence": divergence, "first_nan": first_nan}


def problems(bench: Workbench, name: str) -> list[str]:
    try:
        return list(CHECKS[name](bench))
    except Failure as failure:
        return [str(failure)]

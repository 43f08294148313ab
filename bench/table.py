"""The table of measures and their targets."""

import statistics

from processes import Process
from workbench import MIB, Json, print_row


class Table:
    def __init__(self) -> None:
        self.found: Json = {"measures": [], "runs": {}, "problems": []}

    def report(
        self, measure: str, value: float, unit: str, most: float | None, detail: str
    ) -> None:
        digits = 0 if unit == " MiB" else 2
        target = None if most is None else (f"≤ {most:g}{unit}", value <= most)
        self.row(
            measure,
            value,
            f"{round(value, digits) + 0:,.{digits}f}{unit}",
            target,
            detail,
        )

    def row(
        self,
        measure: str,
        value: float,
        shown: str,
        target: tuple[str, bool] | None,
        detail: str,
    ) -> None:
        goal, met = target or ("", None)
        print_row(
            [measure, shown, goal, {True: "yes", False: "no", None: ""}[met], detail]
        )
        self.found["measures"].append(
            {"measure": measure, "value": value, "target": goal, "met": met}
        )

    def ratio(
        self, measure: str, over: float, under: float, most: float | None = None
    ) -> None:
        self.report(measure, over / under, "×", most, f"{over:.3g} s / {under:.3g} s")

    def memory(
        self, measure: str, run: Process, base: Process, most: int = 512
    ) -> None:
        peak, own = run.peak_bytes / MIB, base.peak_bytes / MIB
        self.report(measure, peak - own, " MiB", most, f"{peak:,.0f} − {own:,.0f} MiB")

    def paired(
        self, measure: str, over: Process, under: Process, most: float | None = None
    ) -> None:
        """The median ratio of the rounds that two programs ran in turn."""
        ratios = sorted(a / b for a, b in zip(over.rounds, under.rounds, strict=True))
        detail = f"{over.steady:.3g} s / {under.steady:.3g} s; from {ratios[0]:.2f} to {ratios[-1]:.2f}"
        self.report(measure, statistics.median(ratios), "×", most, detail)

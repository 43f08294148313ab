"""The user's pytest: hands each test to a worker, and reports it with its trace."""

from __future__ import annotations

import re
import shlex
import signal
import zlib
from pathlib import Path
from typing import Any

import pytest

from .recording import Recording

FOLDER = "hrr-traces"
PROPERTY = "hrr_trace"
LONGEST_NAME = 150


def _crash_report(item: pytest.Item, recording: Recording) -> pytest.TestReport:
    status = recording.finish()
    how = f"exited with status {status}"
    if status < 0:
        how = f"was killed by signal {-status} ({signal.strsignal(-status)})"
    text = f"The process of this test {how}.\n\n{recording.last_words()}".strip()
    keywords: dict[str, Any] = dict.fromkeys(item.keywords, 1)
    return pytest.TestReport(
        item.nodeid,
        item.location,
        keywords,
        "failed",
        text,
        "call",
        recording.captured_output(),
    )


def _file_name(test: str) -> str:
    """Tests get different names without asking each other, as pytest-xdist runs them apart."""
    name = re.sub(r"\W+", "-", test.replace(".", "_"), flags=re.ASCII)
    name = name[-LONGEST_NAME:].strip("-")
    is_plain = re.fullmatch(r"[\w/]+\.py(::\w+)+", test, flags=re.ASCII)
    if is_plain and len(test) <= LONGEST_NAME:
        return name
    return f"{name}-{zlib.crc32(test.encode(errors='replace')):08x}"


def _name_traces(reports: list[pytest.TestReport], traces: list[str]) -> None:
    text = "\n".join(f"hrr replay {shlex.quote(path)}" for path in traces)
    title = "GPU trace of this test"
    for report in reports:
        report.user_properties += [(PROPERTY, path) for path in traces]
        if not report.failed:
            continue
        if add_section := getattr(report.longrepr, "addsection", None):
            add_section(title, text)
        else:
            report.longrepr = f"{report.longrepr}\n\n{title}:\n{text}"


class Controller:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._folder = config.rootpath / FOLDER
        self._recording: Recording | None = None
        self._kept: set[Path] = set()
        self._summary: dict[str, str] = {}

    def _keep(self, trace: Path, item: pytest.Item) -> str:
        name = _file_name(item.nodeid)
        path, nth = self._folder / f"{name}.hrr", 1
        while path in self._kept:
            nth += 1
            path = self._folder / f"{name}-{nth}.hrr"
        self._kept.add(path)
        return str(trace.replace(path))

    def _keep_own(self, recording: Recording, item: pytest.Item) -> list[str]:
        """Keeps the trace of a worker that has ended, and lets the next test start another."""
        self._recording = None
        traces = recording.own_traces(item) + recording.traces_of_programs()
        kept = [self._keep(it, item) for it in traces]
        recording.remove()
        return kept

    def _run(
        self, item: pytest.Item, next_item: pytest.Item | None
    ) -> tuple[list[pytest.TestReport], list[str]]:
        config, hook = self._config, self._config.hook
        recording = self._recording or Recording(config, self._folder)
        self._recording = recording
        try:
            outcome = recording.run(item, next_item)
        except KeyboardInterrupt:
            recording.stop()
            self._summary.update(
                dict.fromkeys(self._keep_own(recording, item), item.nodeid)
            )
            raise
        if outcome is None:
            return [_crash_report(item, recording)], self._keep_own(recording, item)
        if outcome.exit:
            pytest.exit(*outcome.exit)
        for warning in outcome.warned:
            where = {"when": "runtest", "nodeid": item.nodeid, "location": None}
            hook.pytest_warning_recorded.call_historic(
                kwargs={"warning_message": warning, **where}
            )
        reports = [
            hook.pytest_report_from_serializable(config=config, data=it)
            for it in outcome.reports
        ]
        if not any(report.failed for report in reports):
            return reports, []
        if not outcome.has_used_gpu:
            return reports, [
                self._keep(it, item) for it in recording.traces_of_programs()
            ]
        recording.finish()
        return reports, self._keep_own(recording, item)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> bool:
        # With pytest-timeout, the worker has its own timer.
        if cancel := getattr(self._config.hook, "pytest_timeout_cancel_timer", None):
            cancel(item=item)
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        reports, traces = self._run(item, nextitem)
        if traces:
            _name_traces(reports, traces)
        for report in reports:
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # Under pytest-xdist, the reports are all that reaches the process with the terminal.
        for name, path in report.user_properties:
            if name == PROPERTY:
                self._summary[str(path)] = report.nodeid

    def pytest_sessionfinish(self) -> None:
        if self._recording:
            self._recording.finish()
            self._recording.remove()
            self._recording = None

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._summary:
            terminalreporter.section("GPU traces")
        for path, test in self._summary.items():
            terminalreporter.line(f"{test}: {path}")

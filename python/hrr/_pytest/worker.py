"""The pytest that runs under `hrr capture`, and runs each test in a marker range."""

from __future__ import annotations

import io
import os
import sys
import warnings
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from typing import Any, NamedTuple

import pytest

from .._ranges import capture

# The number of the worker's socket.
CHANNEL_VARIABLE = "HRR_PYTEST_CHANNEL"
RANGE_PREFIX = "pytest "


class Request(NamedTuple):
    test: str
    next_test: str | None
    # Where the programs that the test starts are to write their traces.
    folder: str


class CapturedOutput(NamedTuple):
    """The file in which pytest captures a stream. Its descriptor follows this message."""

    stream: str


class Outcome(NamedTuple):
    # In the form of `pytest_report_to_serializable`.
    reports: list[dict[str, Any]]
    warned: list[warnings.WarningMessage]
    has_used_gpu: bool
    # The reason and the exit code, if the test called `pytest.exit`.
    exit: tuple[str, int | None] | None = None


class Worker:
    def __init__(self, config: pytest.Config, channel: int) -> None:
        os.set_inheritable(channel, False)
        self._channel = Connection(channel)
        self._config = config
        self._must_send_output = config.getoption("capture") == "fd"
        self._reports: list[dict[str, Any]] = []
        self._warned: list[warnings.WarningMessage] = []
        # The user's pytest writes the results, and decides when to stop.
        config.option.xmlpath = None
        config.option.maxfail = 0
        # A program that a test starts has no ranges, so it must not wait for one.
        for name in [it for it in os.environ if it.startswith("HRR_CAPTURE_")]:
            del os.environ[name]
        # With -s the tests print to the user's terminal, and this pytest's own report must not.
        if config.getoption("capture") == "no":
            sys.stdout = io.StringIO()

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self) -> None:
        if isinstance(sys.stdout, io.StringIO):
            sys.stdout = sys.__stdout__

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        plugins = self._config.pluginmanager
        for name in ("lfplugin", "nfplugin", "stepwiseplugin"):
            if plugins.has_plugin(name):
                plugins.unregister(name=name)
        if capture is None:
            raise pytest.UsageError("hrr's capture library did not load into Python")
        items = {item.nodeid: item for item in session.items}
        snapshots = 0
        while request := self._channel.recv():
            if request.test not in items:
                raise pytest.UsageError(
                    f"{request.test} was not collected the second time; "
                    "--hrr needs tests whose ids are the same in each run"
                )
            os.environ["HIP_HRR_CAPTURE_OUTPUT"] = request.folder
            self._reports, self._warned, exit = [], [], None
            marker = capture.begin(RANGE_PREFIX + request.test)
            try:
                self._config.hook.pytest_runtest_protocol(
                    item=items[request.test], nextitem=items.get(request.next_test)
                )
            except pytest.exit.Exception as request_to_exit:
                exit = (request_to_exit.msg, request_to_exit.returncode)
            before, snapshots = snapshots, capture.end(marker)
            outcome = Outcome(self._reports, self._warned, snapshots > before, exit)
            self._channel.send(outcome)
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        # A crash would take the runtime's last words with it, so the controller holds those files.
        if self._must_send_output:
            self._must_send_output = False
            for descriptor, stream in [(1, "stdout"), (2, "stderr")]:
                self._channel.send(CapturedOutput(stream))
                send_handle(self._channel, descriptor, os.getppid())

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        hook = self._config.hook.pytest_report_to_serializable
        self._reports.append(hook(config=self._config, report=report))

    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        # The other process may be unable to import the warning's own class.
        it = warning_message
        category = next(c for c in it.category.__mro__ if c.__module__ == "builtins")
        self._warned.append(
            warnings.WarningMessage(str(it.message), category, it.filename, it.lineno)
        )

"""`pytest --hrr` keeps the trace of each GPU test that fails.

Capture must be loaded before a process starts, and a GPU fault ends the process. So the tests run in
a second pytest under `hrr capture`, and the user's pytest hands them out and reports them.
"""

from __future__ import annotations

import os

import pytest

from .controller import Controller
from .worker import CHANNEL_VARIABLE, Worker


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("hrr").addoption(
        "--hrr",
        action="store_true",
        help="keep the trace of each GPU test that fails, in hrr-traces/",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    if channel := os.environ.pop(CHANNEL_VARIABLE, None):
        config.pluginmanager.register(Worker(config, int(channel)))
    elif config.getoption("hrr"):
        if config.getoption("usepdb", False) or config.getoption("trace", False):
            raise pytest.UsageError(
                "--hrr runs the tests in another process, so leave out --pdb and --trace"
            )
        config.pluginmanager.register(Controller(config))

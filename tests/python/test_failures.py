"""Crashes, hangs and Ctrl-C."""

import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import hrr
import pytest
from lab import run


def test_a_crash_of_the_runtime_is_a_result(lab):
    trace = lab.script("lib.step(5); lib.fault()", status=-signal.SIGABRT)
    good, bad = trace.launches()
    result = trace.replay()
    assert result.verdict == "different" and result.differences[0].kind == "death"
    assert f"call {bad.call}" in str(result)
    assert good.after(0)[0] == 5
    assert bad.replay().seconds is None


def test_a_runtime_that_crashes_as_it_loads_is_an_error(attention):
    Path("crash.c").write_text(
        "__attribute__((constructor)) void f() { *(int *)8 = 0; }"
    )
    run("cc", "-shared", "crash.c", "-o", "libamdhip64.so")
    with pytest.raises(hrr.Error, match="SIGSEGV"):
        hrr.open(attention, gpu="soft", runtime="libamdhip64.so").replay()


@pytest.fixture
def hung(lab):
    return lab.script("lib.step(5); lib.hang()", flags=["--timeout=5"], status=None)


def test_the_input_of_a_launch_that_hangs_can_be_read(hung):
    _, launch = hrr.open(hung, gpu="soft", timeout=3600).launches()
    assert launch.before(0, dtype="int32")[0] == 5
    with pytest.raises(hrr.Error, match="hung in call"):
        hrr.open(hung, gpu="soft", timeout=2).launches("spin")[0].after(0)


INTERRUPTED = """
import hrr, os, sys
trace = hrr.open("trace.hrr", gpu="soft", timeout=3600)
(launch,) = trace.launches("spin")
try:
    eval(sys.argv[1])
except KeyboardInterrupt:
    print("interrupted")
try:
    os.waitpid(-1, os.WNOHANG)
except ChildProcessError:
    print("no child is left")
print(trace.launches("add")[0].after(0)[0])
"""


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["notebook", "terminal"])
@pytest.mark.parametrize(
    "task", ["trace.replay()", "launch.after(0)", "trace.extract(launch, 'new.hrr')"]
)
def test_ctrl_c_stops_long_work_which_shows_progress(hung, task, send):
    terminal, its_end = pty.openpty()
    python = subprocess.Popen(
        [sys.executable, "-c", INTERRUPTED, task],
        stdout=subprocess.PIPE,
        stderr=its_end,
        text=True,
        start_new_session=True,
    )
    os.close(its_end)
    shown = b""
    while b", call " not in shown:
        shown += os.read(terminal, 1000)
    send(python.pid, signal.SIGINT)
    printed = python.communicate(timeout=100)[0]
    os.close(terminal)
    assert printed.splitlines() == ["interrupted", "no child is left", "5"]
    assert sorted(os.listdir()) == ["script.py", "trace.hrr"]

import os
import pty
import subprocess
import textwrap
from pathlib import Path
from xml.etree import ElementTree

import hrr
import pytest
from lab import amounts, run

MIXED = """
    def test_passes(): assert lib.step(1)
    def test_wrong_sum(): assert [lib.step(2)] == [-1]
    def test_no_gpu(): assert False
    @pytest.mark.xfail
    def test_expected(): assert lib.step(3) < 0
    @pytest.mark.parametrize("name", ["../a b", "../a/b"])
    def test_named(name): assert lib.step(len(name)) < 0
    def test_skipped(): pytest.skip("not today")
    def test_warns(): warnings.warn("mind the gap")
    """


def run_tests(text, *flags, status=1):
    imports = "import os, subprocess, sys, warnings, pytest\nfrom steps import lib\n"
    Path("test_it.py").write_text(imports + textwrap.dedent(text))
    return run("pytest", *flags, status=status).stdout


def kept():
    return sorted(it.removeprefix("test_it_py-") for it in os.listdir("hrr-traces"))


def trace_of(test):
    return hrr.open(f"hrr-traces/test_it_py-{test}.hrr", gpu="soft")


def counts(printed):
    return printed.splitlines()[-1].strip("= ").split(" in ")[0]


@pytest.mark.parametrize("flags", [[], ["-n2"]], ids=["plain", "xdist"])
def test_each_gpu_test_that_fails_names_its_trace(lab, flags):
    printed = run_tests(MIXED, "--hrr", "--junit-xml=junit.xml", *flags)
    assert counts(printed) == "4 failed, 2 passed, 1 skipped, 1 xfailed, 1 warning"
    assert "At index 0 diff" in printed and "mind the gap" in printed
    assert len(kept()) == 3
    trace = trace_of("test_wrong_sum")
    assert (amounts(trace), trace.replay().verdict) == ([2], "verified")
    assert "test_it.py::test_wrong_sum" in trace.launches()[0].range
    assert f"hrr replay {trace.path}" in printed
    failures = [it.text for it in ElementTree.parse("junit.xml").iter("failure")]
    assert sum("hrr replay" in text for text in failures) == 3


def test_the_trace_starts_from_what_earlier_tests_left(lab):
    run_tests(MIXED, "--hrr", "-x")
    assert trace_of("test_wrong_sum").launches()[0].before(0)[0] == 1


def test_without_the_flag_or_a_failure_nothing_is_kept(lab):
    assert "1 failed" in run_tests(MIXED, "-k", "no_gpu")
    assert "1 passed" in run_tests(MIXED, "--hrr", "-k", "passes", status=0)
    assert not Path("hrr-traces").exists()


def test_a_crash_fails_one_test_and_the_rest_run(lab):
    tests = """
        def test_faults(): print("so far", lib.step(4), flush=True); lib.fault()
        def test_passes(): assert lib.step(1) == 1
        def test_dies_with_no_gpu(): os.abort()
        def test_last(): assert lib.step(1) == 1
        """
    printed = run_tests(tests, "--hrr")
    assert counts(printed) == "2 failed, 2 passed"
    for part in ["by signal 6", "so far 4", "memory access fault", "in test_faults\n"]:
        assert part in printed
    assert ".recording-" not in printed and "pluggy/" not in printed
    assert kept() == ["test_faults.hrr"]
    assert trace_of("test_faults").replay().differences[0].kind == "death"


def test_a_failure_in_a_fixture_keeps_the_trace(lab):
    tests = """
        @pytest.fixture
        def broken():
            yield
            assert lib.step(9) < 0
        def test_torn_down(broken): pass
        """
    assert "hrr replay" in run_tests(tests, "--hrr")
    assert amounts(trace_of("test_torn_down")) == [9]


def test_a_program_that_the_test_starts_is_recorded(lab):
    tests = f"""
        def output(): return subprocess.check_output("{lab.built}/attention")
        def test_passes(): assert output()
        def test_finite(): assert b"nan" not in output()
        """
    run_tests(tests, "--hrr")
    assert kept() == ["test_finite.hrr"]
    assert trace_of("test_finite").replay().verdict == "verified"


def test_a_hang_is_kept_with_pytest_timeout(lab):
    tests = "def test_hangs(): lib.hang()\ndef test_next(): assert lib.step(1) == 1"
    printed = run_tests(tests, "--hrr", "--timeout=5", "--timeout-method=thread")
    assert counts(printed) == "1 failed, 1 passed"
    assert "+ Timeout +" in printed
    assert len(trace_of("test_hangs").launches("spin")) == 1


def test_the_last_failures_run_again(lab):
    run_tests(MIXED, "--hrr")
    assert counts(run_tests(MIXED, "--hrr", "--lf")).startswith("4 failed")
    assert len(kept()) == 3


def test_what_tests_print_is_shown_once(lab):
    tests = "def test_prints(): print('sum', lib.step(1))"
    printed = run_tests(tests, "--hrr", "-s", "--", "test_it.py", status=0)
    assert (printed.count("sum 1"), printed.count("1 passed")) == (1, 1)


WAITS = """
import pytest, time
from steps import lib

@pytest.fixture(scope="session")
def model():
    yield
    print("torn down", flush=True)

def test_waits(model):
    print("waiting", lib.step(1), flush=True)
    time.sleep(3600)
"""


def ended_by(act, *launcher):
    """What pytest prints from then on. The pipe closes only when all its processes have ended."""
    Path("test_it.py").write_text(WAITS)
    keyboard, terminal = pty.openpty()
    command = [*launcher, "pytest", "--hrr", "-s"]
    process = subprocess.Popen(
        command, stdin=terminal, stdout=subprocess.PIPE, text=True
    )
    assert any("waiting" in line for line in process.stdout)
    act(process, keyboard)
    return process.communicate(timeout=100)[0]


def test_ctrl_c_keeps_the_trace_and_tears_down(lab):
    printed = ended_by(
        lambda _, keyboard: os.write(keyboard, b"\x03"), "setsid", "--ctty"
    )
    assert "test_it.py::test_waits: " in printed and "torn down" in printed
    assert amounts(trace_of("test_waits")) == [1]


def test_the_second_pytest_ends_with_the_first(lab):
    assert "passed" not in ended_by(lambda process, _: process.kill())

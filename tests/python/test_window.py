import sys

import pytest
from lab import amounts, run

LOOP = """
    import hrr
    for n in range(1, 6):
        with hrr.window():
            lib.step(n)
    """


def test_only_the_block_is_kept_and_it_starts_from_the_memory_of_its_time(lab):
    trace = lab.script("""
        lib.step(1)
        import hrr
        lib.step(2)
        with hrr.window():
            lib.step(3)
            with hrr.window():
                lib.step(4)
            lib.step(5)
        assert lib.step(6) == 21
        """)
    assert (amounts(trace), trace.replay().verdict) == ([3, 4, 5], "verified")
    assert trace.launches()[0].before(0)[0] == 3
    assert trace.check().verdict == "clean"


def test_the_block_may_hold_the_first_gpu_call(lab):
    script = "import hrr\nwith hrr.window():\n from steps import lib\n lib.step(1)\nlib.step(2)"
    trace = lab.capture(sys.executable, "-c", script)
    assert (amounts(trace), trace.replay().verdict) == ([1], "verified")


def test_an_exception_ends_the_block(lab):
    script = """
        import atexit, hrr
        atexit.register(lib.step, 3)
        lib.step(1)
        with hrr.window():
            raise ValueError(lib.step(2))
        """
    assert amounts(lab.script(script, status=1)) == [2]


def test_a_block_with_no_gpu_call_does_not_count(lab):
    script = "import hrr\nlib.step(1)\nwith hrr.window(): pass\nlib.step(2)\n"
    assert amounts(lab.script(script)) == [1, 2]
    assert amounts(lab.script(script + "with hrr.window(): lib.step(3)")) == [3]


def test_of_several_blocks_the_first_is_kept_and_hrr_says_so(lab):
    assert amounts(lab.script(LOOP)) == [1]
    assert lab.last.stderr.count("only the first hrr.window()") == 1


@pytest.mark.parametrize(
    ("flag", "kept"), [("--nth=3..4", [3, 4]), ("--keep-last=1", [5])]
)
def test_flags_choose_among_the_blocks(lab, flag, kept):
    trace = lab.script(LOOP, flags=["--range=hrr.window", flag])
    assert (amounts(trace), trace.replay().verdict) == (kept, "verified")
    assert "only the first" not in lab.last.stderr


def test_a_fault_in_the_block_is_kept(lab):
    script = "import hrr\nlib.step(7)\nwith hrr.window(): lib.fault()"
    trace = lab.script(script, status=None)
    assert (amounts(trace), trace.replay().differences[0].kind) == ([1], "death")


def test_without_capture_it_does_nothing(tmp_path):
    script = "import hrr, sys\nwith hrr.window(): print('numpy' in sys.modules)"
    done = run(sys.executable, "-c", script, cwd=tmp_path)
    assert (done.stdout, done.stderr, list(tmp_path.iterdir())) == ("False\n", "", [])

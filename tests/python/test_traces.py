import json
import pickle
from importlib import metadata
from pathlib import Path

import hrr
import pytest
from lab import ROOT, amounts, run


def test_the_command_and_the_module_are_of_one_version():
    assert run("hrr", "--version").stdout.split() == ["hrr", hrr.__version__]
    assert metadata.version("hrr-gpu") == hrr.__version__


def test_results_have_the_commands_json_and_text(lab, attention):
    path = attention.path
    other = lab.script("lib.step(1)", name="other.hrr")
    for result, command in [
        (attention.info, ["info", path]),
        (attention.check(), ["check", "--gpu=soft", path]),
        (attention.check(gpu="auto", leaks=True), ["check", "--leaks", path]),
        (attention.diff(other), ["diff", path, other.path]),
    ]:
        printed = run("hrr", *command, "--json", status=None).stdout
        assert result.json == json.loads(printed)
        assert f"{result}\n" == run("hrr", *command, status=None).stdout


def test_a_replay_has_a_verdict_and_nested_fields(attention):
    result = attention.replay(gpu="soft", timing=True)
    printed = run("hrr", "replay", "--gpu=soft", "--timing", "--json", attention.path)
    assert result.json.keys() == json.loads(printed.stdout).keys()
    assert (result.verdict, result.timing[0].launches) == ("verified", 4)
    assert "counts" in dir(result) and "updated" not in result
    assert dict(result).keys() == result.json.keys()
    with pytest.raises(TypeError, match="compare its verdict"):
        bool(result)
    assert pickle.loads(pickle.dumps(result)).json == result.json
    with pytest.raises(AttributeError, match="no field 'verdit'.*verdict"):
        _ = result.verdit


def test_the_first_nan_is_in_the_launch_that_overflows(attention):
    origin = attention.first_nan().first_nan.found.origin
    assert origin.by.call == attention.launches()[3].call


def test_a_set_replays_as_one(lab):
    program = lab.built / "attention"
    both = lab.capture("sh", "-c", f"{program}; {program}")
    assert [it.verdict for it in both.replay().members] == ["verified"] * 2
    with pytest.raises(hrr.Error, match="is a set of traces; name one"):
        both.launches()


def test_extracted_calls_replay_alone(lab):
    trace = lab.script("for n in (1, 2, 3, 4): lib.step(n)")
    launches = trace.launches()
    one = trace.extract(launches[2], "one.hrr")
    assert (amounts(one), one.replay().verdict) == ([3], "verified")
    assert one.launches()[0].before(0)[0] == 3
    with pytest.raises(hrr.Error, match="one.hrr"):
        trace.extract(launches[0], "one.hrr")
    calls = range(launches[1].call, launches[3].call)
    assert amounts(trace.extract(calls, "one.hrr", force=True)) == [2, 3]


def test_the_golden_traces_open():
    listed, in_dumps = set(), set()
    for path in (ROOT / "tests/golden").glob("*.hrr"):
        trace = hrr.open(path)
        dumped = run("hrr", "dump", "--json", path).stdout
        calls = {it["call"] for it in json.loads(dumped)["calls"] if "launched" in it}
        listed |= {(path, it.node or it.call) for it in trace.launches() if it.symbol}
        in_dumps |= {(path, call) for call in calls}
    assert listed and listed <= in_dumps


def test_bad_input_names_its_cause(attention):
    Path("notes.txt").write_text("not a trace, though it is long enough to be one\n")
    for kind, words, attempt in [
        (hrr.Error, "no such file", lambda: hrr.open("absent.hrr")),
        (hrr.Error, "is not an hrr trace", lambda: hrr.open("notes.txt")),
        (hrr.Error, "no such file", lambda: attention.diff("absent.hrr")),
        (hrr.Error, "ends at call", lambda: attention.extract(9999, "x.hrr")),
        (ValueError, "in a row", lambda: attention.extract(range(5, 2), "x.hrr")),
        (ValueError, '"real" or "soft"', lambda: attention.replay(gpu="cuda")),
        (ValueError, "tolerance", lambda: attention.replay(tolerance="loose")),
        (ValueError, "seconds", lambda: hrr.open(attention, timeout=0)),
    ]:
        with pytest.raises(kind, match=words):
            attempt()


def test_text_from_a_trace_stays_text(lab):
    hostile = "<script>\x1b[2J"
    trace = lab.capture(lab.built / "attention", hostile)
    assert "<script>" in repr(trace) and "\x1b" not in repr(trace)
    assert "&lt;script&gt;" in trace._repr_html_()
    assert "<script>" not in trace._repr_html_()


def test_a_trace_is_found_after_a_change_of_folder(attention, monkeypatch):
    monkeypatch.chdir("/")
    assert attention.replay().verdict == "verified"

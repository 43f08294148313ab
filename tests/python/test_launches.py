import os
import shutil

import hrr
import numpy
import pytest
from lab import amounts, build
from numpy.testing import assert_allclose, assert_array_equal

RISING = numpy.arange(1, 257, dtype="float32") / 256
START = numpy.arange(64, dtype="int32")


def attend(gain):
    weights = numpy.exp(numpy.outer(gain * RISING, RISING).astype("float64"))
    return weights @ (2 * RISING) / weights.sum(axis=1)


def test_launches_are_chosen_by_a_part_of_their_name(attention):
    assert len(attention.launches(kernel="ATTEN")) == 4
    assert attention.launches("softmax") == []
    launch = attention.launches()[0]
    assert (launch.grid, launch.block, launch.shared) == ((4, 1, 1), (64, 1, 1), 0)
    assert launch.kernel.startswith("attention(") and launch.arguments[4].value == 256
    assert "f32 [256]" in repr(launch)


def test_every_way_to_launch_is_listed_and_replays_alone(lab):
    build("launches", "launches")
    trace = lab.capture("./launches")
    launches = trace.launches("mark")
    assert len(launches) == trace.info.counts.launches
    for launch in launches:
        assert launch.replay(block=launch.block).verdict == "verified"


def test_memory_is_that_of_each_launchs_own_moment(attention):
    launches = attention.launches()
    for launch, gain in zip(launches[:3], (1, 4, 16)):
        assert_array_equal(launch.before(0), gain * RISING, strict=True)
        assert_allclose(launch.after(3), attend(gain), rtol=1e-4)
    assert_array_equal(launches[2].before(3), launches[1].after(-2))


def test_many_buffers_take_one_replay(attention, monkeypatch):
    launches = attention.launches()
    launches[2].before(1)
    # From now on no replay could start.
    monkeypatch.setenv("TMPDIR", "/absent")
    for launch in launches:
        for argument in range(4):
            assert launch.before(argument).size == launch.after(argument).size == 256
    with pytest.raises(hrr.Error, match="TMPDIR"):
        attention.launches()[0].before(0)


def test_an_array_is_the_callers_own(attention):
    launch = attention.launches()[0]
    launch.before(0)[:] = 7
    assert_array_equal(launch.before(0), RISING)


def test_types_and_shapes_can_be_given(attention):
    read = attention.launches()[0].before
    assert_array_equal(read(0, shape=(2, 3)), RISING[:6].reshape(2, 3))
    assert read(0, shape=(-1, 16)).shape == (16, 16)
    assert_array_equal(read(0, dtype="uint32"), RISING.view("uint32"))
    assert_array_equal(read(0, dtype=numpy.complex64), RISING.view("complex64"))
    assert read(0, dtype="f16").dtype == numpy.float16
    assert read(0, dtype="bfloat16")[-1] == 1.0
    for kind, words, attempt in [
        (ValueError, "needs 1028 bytes", lambda: read(0, shape=257)),
        (ValueError, "negative", lambda: read(0, shape=(-1, -1))),
        (ValueError, "int8 or int64", lambda: read(0, dtype="i8")),
        (TypeError, "numeric", lambda: read(0, dtype=object)),
        (ValueError, "no pointer into a live buffer", lambda: read(4)),
        (IndexError, "no argument 5", lambda: read(5)),
        (KeyError, "no argument is called", lambda: read("query")),
    ]:
        with pytest.raises(kind, match=words):
            attempt()


def test_an_array_starts_at_the_pointer(lab):
    (launch,) = lab.script("lib.half_step(100)").launches()
    assert_array_equal(launch.before("values"), START[32:], strict=True)
    assert_array_equal(launch.after("values"), START[32:] + 100)


def test_a_pointer_in_a_struct_is_chosen_by_its_offset(lab):
    (launch,) = lab.script("lib.pass_struct()").launches()
    assert launch.before(0, pointer_at=8).tolist() == [1, 2, 3, -0.5]
    copied = launch.after("pair", pointer_at=16, dtype="float64")
    assert copied.tolist() == [0x3F80, 0x4000, 0x4040, 0xBF00]
    with pytest.raises(ValueError, match=r"offsets \[8, 16\]"):
        launch.before(0)


def test_each_run_of_a_graphs_node_is_a_launch(lab):
    trace = lab.script("assert lib.graph_steps() == 22")
    launches = trace.launches()
    assert amounts(trace) == [1, 10, 1, 10]
    assert [it.before(0)[0] for it in launches] == [0, 1, 11, 12]
    assert [it.after(0)[0] for it in launches] == [1, 11, 12, 22]
    assert launches[0].node == launches[2].node < launches[0].call < launches[2].call
    with pytest.raises(hrr.Error, match="inside a graph"):
        launches[0].replay()


def test_a_launch_replays_alone_in_other_shapes(lab):
    launch = lab.script("lib.step(1); lib.step(2)").launches()[1]
    same, split = launch.replay(), launch.replay(block=16)
    assert (same.verdict, split.verdict) == ("verified", "verified")
    assert (split.grid, split.block) == ([4, 1, 1], [16, 1, 1])
    assert same.seconds > 0
    half = launch.replay(grid=1, block=numpy.array([32, 1, 1]))
    assert half.verdict == "different"
    assert_array_equal(half.after(0), START + numpy.repeat([3, 1], 32))
    refused = launch.replay(block=2048)
    assert (refused.verdict, refused.seconds) == ("different", None)
    with pytest.raises(hrr.Error, match="its report says why"):
        refused.after(0)
    with pytest.raises(ValueError, match="block is 0"):
        launch.replay(block=0)


def test_a_launch_replays_with_another_kernel(lab, attention):
    healthy, *_, broken = attention.launches()
    kernel = shutil.copy(lab.built / "stable.hsaco", "new.hsaco")
    assert numpy.isnan(broken.after(3)).any()
    fixed = broken.replay(kernel=kernel, block=(128, 1, 1))
    assert fixed.verdict == "different" and fixed.seconds > 0
    assert "/hrr-launch-" not in str(fixed)
    close = healthy.replay(kernel=kernel, tolerance=1e-4)
    assert close.verdict == "within_tolerance"
    os.remove(kernel)
    assert_allclose(fixed.after(3), attend(128), rtol=1e-4)
    with pytest.raises(hrr.Error, match="absent.hsaco"):
        broken.replay(kernel="absent.hsaco")


def test_temporary_traces_go_with_their_objects(attention, tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    result = attention.launches()[0].replay()
    assert len(os.listdir("tmp")) == 1
    del result
    assert os.listdir("tmp") == []


def test_a_new_kernel_is_said_to_have_variables_of_its_own(lab):
    build("symbols", "symbols")
    build("symbols", "symbols.hsaco", "--genco")
    launch = lab.capture("./symbols").launches()[0]
    assert "notes" not in launch.replay()
    assert "start from their initial values" in str(
        launch.replay(kernel="symbols.hsaco")
    )


def test_a_launch_belongs_to_one_recording(lab, attention):
    launch = attention.launches()[1]
    assert attention.launches("attention").index(launch) == 1
    other = lab.script("lib.step(1)", name="other.hrr")
    with pytest.raises(ValueError, match="from another trace"):
        other.extract(launch, "new.hrr")
    lab.script("lib.step(1)")
    for attempt in (lambda: launch.after(0), launch.replay, attention.replay):
        with pytest.raises(hrr.Error, match="has changed since it was opened"):
            attempt()

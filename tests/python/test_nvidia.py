"""PyTorch on a real GPU."""

import importlib.util
import shutil
import sys
from pathlib import Path

import hrr
import numpy
import pytest
from lab import run
from numpy.testing import assert_array_equal

pytestmark = pytest.mark.skipif(
    not (shutil.which("nvidia-smi") and importlib.util.find_spec("torch")),
    reason="needs an NVIDIA GPU and PyTorch: ./do nvidia",
)

SCRIPT = Path(__file__).parents[2] / "bench/programs/saved_tensors.py"


@pytest.fixture(scope="module", params=["whole", "window"])
def recorded(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    run("hrr", "capture", sys.executable, SCRIPT, request.param, cwd=folder)
    return hrr.open(folder / "trace.hrr"), numpy.load(folder / "tensors.npz")


def test_the_trace_verifies(recorded):
    trace, _ = recorded
    assert trace.replay().verdict == "verified"


def test_a_window_lacks_the_launches_around_it(recorded):
    trace, _ = recorded
    is_whole = trace.path.parent.name.startswith("whole")
    assert bool(trace.launches("distribution")) == is_whole


def test_the_tensors_of_a_triton_kernel_are_the_saved_ones(recorded):
    trace, saved = recorded
    launch = trace.launches(kernel="gated")[-1]
    assert_array_equal(launch.before(0), saved["q"], strict=True)
    assert_array_equal(launch.before(1), saved["gate"], strict=True)
    assert_array_equal(launch.after(2), saved["gated"], strict=True)


def test_the_tensors_of_pytorchs_own_kernel_are_the_saved_ones(recorded):
    trace, saved = recorded
    launch = trace.launches(kernel="softmax")[-1]
    assert_array_equal(launch.before(1), saved["scores"], strict=True)
    assert_array_equal(launch.after(0), saved["weights"], strict=True)


def test_a_launch_replays_alone(recorded):
    trace, saved = recorded
    launch = trace.launches(kernel="gated")[-1]
    whole, half = launch.replay(), launch.replay(grid=launch.grid[0] // 2)
    assert whole.verdict == "verified" and whole.seconds > 0
    assert_array_equal(half.after(2)[:64], saved["gated"][:64])


def test_pytest_keeps_the_trace_of_a_failure(tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import torch\n"
        "def test_passes(): assert torch.ones(8, device='cuda').sum().item() == 8\n"
        "def test_fails(): assert torch.ones(8, device='cuda').cumsum(0)[-1].item() == 9\n"
    )
    done = run(sys.executable, "-m", "pytest", "--hrr", cwd=tmp_path, status=1)
    (path,) = (tmp_path / "hrr-traces").iterdir()
    assert "1 failed, 1 passed" in done.stdout and f"hrr replay {path}" in done.stdout
    assert hrr.open(path).replay().verdict == "verified"

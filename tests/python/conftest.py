"""These tests run where the wheel is installed: see `./do python`."""

import os
import sys
from pathlib import Path

import hrr
import pytest
from lab import ROCM, ROOT, Lab, build


@pytest.fixture(scope="session", autouse=True)
def environment():
    assert ROOT / "python" not in Path(hrr.__file__).parents
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    if ROCM.exists():
        os.environ["ROCM_PATH"] = str(ROCM)


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    if not ROCM.exists():
        pytest.skip("needs hipcc and ROCm 6.3.3: ./do python")
    folder = tmp_path_factory.mktemp("built")
    build("python/attention", folder / "attention")
    build("python/attention", folder / "stable.hsaco", "-DSTABLE", "--genco")
    build("python/steps", folder / "libsteps.so", "-fPIC", "-g")
    load = f"import ctypes\nlib = ctypes.CDLL({str(folder / 'libsteps.so')!r})\n"
    (folder / "steps.py").write_text(load)
    return folder


@pytest.fixture
def lab(built, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(built))
    return Lab(built)


@pytest.fixture
def attention(lab):
    return lab.capture(lab.built / "attention")

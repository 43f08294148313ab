"""Builds the fixtures for AMD's runtime, and records them on the software GPU."""

import subprocess
import sys
import textwrap
from pathlib import Path

import hrr

ROOT = Path(__file__).parents[2]
ROCM = ROOT / "target/rocm/6.3.3"
HIPCC = ["hipcc", "--offload-arch=gfx90a", "-std=c++17", "-O2"]


def run(*command, status=0, **options):
    done = subprocess.run(
        command, capture_output=True, text=True, timeout=600, check=False, **options
    )
    assert status in (None, done.returncode), f"{command}\n{done.stdout}{done.stderr}"
    return done


def build(name, output, *flags):
    source = ROOT / f"fixtures/{name}.hip"
    # The system's compiler must not look for itself in that runtime's folder.
    hipcc = ["env", "-u", "ROCM_PATH", *HIPCC, *flags]
    if "--genco" in flags:
        run(*hipcc, source, "-o", output)
        return
    run(*hipcc, "-c", source, "-o", f"{output}.o")
    runtime = [ROCM / "lib/libamdhip64.so.6", f"-Wl,-rpath,{ROCM}/lib"]
    kind = ["-shared"] * ("-fPIC" in flags) + ["-Wl,--allow-shlib-undefined"]
    run("g++", *kind, f"{output}.o", *runtime, "-o", output)


class Lab:
    """The current folder is a test's own."""

    def __init__(self, built):
        self.built = built
        self.last = None

    def capture(self, *command, flags=(), status=0, name="trace.hrr"):
        capture = ["hrr", "capture", "--gpu=soft", "--force", "-o", name, *flags]
        self.last = run(*capture, *command, status=status)
        return hrr.open(name, gpu="soft")

    def script(self, text, **options):
        """Records Python code in which `lib` is fixtures/python/steps.hip."""
        Path("script.py").write_text("from steps import lib\n" + textwrap.dedent(text))
        return self.capture(sys.executable, "script.py", **options)


def amounts(trace):
    """What each launch of `add` adds."""
    return [launch.arguments[1].value for launch in trace.launches("add")]

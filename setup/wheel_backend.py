"""Builds the wheel: maturin's backend, with the `hrr` executable added as a script.

maturin packs either a module or an executable. The command is the real executable, and no Python
wrapper, so it starts at once and passes signals and file descriptors on unchanged.
"""

from __future__ import annotations

import json
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import maturin  # type: ignore[import-untyped]

SCRIPTS = Path("target/wheel/scripts")

build_sdist = maturin.build_sdist


def build_command() -> str:
    """Returns the executable's path. With the module, so that both share their dependencies."""
    if not shutil.which("cargo"):
        raise SystemExit(
            "building hrr needs Rust 1.90 or later; install that, or install hrr's wheel"
        )
    build = ["cargo", "build", "--release", "--locked", "-p", "hrr", "-p", "hrr-python"]
    flags = ["--bin", "hrr", "--message-format", "json-render-diagnostics"]
    messages = map(json.loads, subprocess.check_output(build + flags).splitlines())
    return next(str(it["executable"]) for it in messages if it.get("executable"))


def build_wheel(
    wheel_directory: str,
    config_settings: Mapping[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    SCRIPTS.mkdir(parents=True, exist_ok=True)
    subprocess.run(["strip", "-o", SCRIPTS / "hrr", build_command()], check=True)
    return str(
        maturin.build_wheel(wheel_directory, config_settings, metadata_directory)
    )

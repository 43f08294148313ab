"""Finds the `hrr` executable that was installed with this package."""

from __future__ import annotations

import functools
from pathlib import Path

from ._native import Error


@functools.cache
def executable() -> Path:
    """The PATH is not searched: it may have another version, and the two must match."""
    from importlib import metadata

    packages = Path(__file__).parent.parent
    own = metadata.distributions(name="hrr-gpu", path=[str(packages)])
    listed = [packages / file for it in own for file in it.files or ()]
    # `pip install --target` moves the scripts, and leaves their old paths in the list of files.
    for path in [packages / "bin/hrr", *listed]:
        if path.name == "hrr" and path.is_file():
            return path.resolve()
    raise Error("the hrr command is missing from this installation; reinstall hrr-gpu")

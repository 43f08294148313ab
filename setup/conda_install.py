"""Installs a conda-forge package into a prefix, on a machine that has no conda client.

Usage: conda_install.py PACKAGE PREFIX
"""

import asyncio
import sys

from rattler import VirtualPackage, install, solve


async def create(package: str, prefix: str) -> None:
    machine = VirtualPackage.detect()
    records = await solve(["conda-forge"], [package], virtual_packages=machine)
    await install(records, target_prefix=prefix, show_progress=False)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    asyncio.run(create(sys.argv[1], sys.argv[2]))

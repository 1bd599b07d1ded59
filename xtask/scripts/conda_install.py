"""Usage: conda_install.py PREFIX SPEC. Installs a conda-forge package and what it needs."""

import asyncio
import os
import sys

import rattler


async def install(prefix, spec):
    records = await rattler.solve(
        ["conda-forge"], [spec], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, prefix, show_progress=False)


asyncio.run(install(*sys.argv[1:]))
# rattler's worker threads can crash an interpreter that is shutting down around them.
os._exit(0)

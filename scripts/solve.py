"""Install conda-forge packages with py-rattler: solve.py PREFIX SPEC..."""

import asyncio
import os
import sys

import rattler


async def create(prefix: str, specs: list[str]) -> None:
    machine = rattler.VirtualPackage.detect()
    # Given as text, they would be read strictly, which refuses conda's name=version=build.
    wanted = [rattler.MatchSpec(spec, strict=False) for spec in specs]
    records = await rattler.solve(["conda-forge"], wanted, virtual_packages=machine)
    await rattler.install(records, target_prefix=prefix, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(create(sys.argv[1], sys.argv[2:]))
    # The solver's threads can crash the interpreter while it shuts down.
    os._exit(0)

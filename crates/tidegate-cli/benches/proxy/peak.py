#!/usr/bin/env python3
"""Prints what a dependency itself counts behind a limit of 4, when its callers are impatient.

200 callers come 10 ms apart, and each closes its connection after 100 ms. A call takes 1 s, and the
dependency works on after a disconnect, as most do.
"""

import asyncio

from actors import Dependency, is_answered
from rig import Rig

# The proxy, its limit, and one more line of config.
ROWS = [
    ("Tidegate", "--limit 4", ""),
    ("HAProxy", "maxconn 4", ""),
    ("HAProxy", "maxconn 4", "option abortonclose"),
    ("nginx", "limit_conn 4", ""),
    ("nginx", "limit_conn 4", "proxy_ignore_client_abort on;"),
]
AFTERWARDS = 3


async def count(name: str, extra: str) -> tuple[int, int]:
    """The dependency's peak, and the calls that it got after the last caller had left."""
    dependency, rig = Dependency(1.0), Rig()
    async with await asyncio.start_server(dependency.serve, "127.0.0.1", rig.ports["counting"]):
        with rig:
            port, callers = rig.proxy(name, extra).port, []
            for _ in range(200):
                callers.append(asyncio.create_task(is_answered(port, "/four", "", 0.1)))
                await asyncio.sleep(0.01)
            await asyncio.gather(*callers)
            calls = dependency.calls
            await asyncio.sleep(AFTERWARDS)
        await dependency.idle()
    return dependency.peak, dependency.calls - calls


async def main() -> None:
    print(f"| proxy | true peak | calls started in the {AFTERWARDS} s after all had left |")
    print("|---|---:|---:|")
    for name, limit, extra in ROWS:
        peak, late = await count(name, extra)
        settings = ", ".join(f"`{line}`" for line in [limit, extra] if line)
        print(f"| {name}, {settings} | {peak} | {late} |", flush=True)


if __name__ == "__main__":
    asyncio.run(main())

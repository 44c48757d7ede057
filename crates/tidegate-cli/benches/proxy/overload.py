#!/usr/bin/env python3
"""Offers open-loop load over real HTTP to a proxy that has a limit and no other setting.

The dependency works on a call for a fixed time, whether or not its caller stays, and counts its own
peak. Callers arrive at random and close their connections after five service times.
"""

import asyncio
import os
import random

from actors import Dependency, is_answered
from rig import LOAD_CORE, PROXY_CORE, TIDEGATE, free_port, running

LIMIT = 16
SERVICE = 0.1
CAPACITY = LIMIT / SERVICE
PATIENCE = 5 * SERVICE
# Calls that start in the warm-up are not counted.
WARM_UP, MEASURED = 2.0, 6.0


async def offer(port: int, rate: float, fields: str) -> list[bool]:
    """Whether each measured call was answered in time. The load lasts until they have ended."""
    clock, chance = asyncio.get_running_loop().time, random.Random(fields)
    start, at = clock(), 0.0
    calls = []
    while (at := at + chance.expovariate(rate)) < WARM_UP + MEASURED + PATIENCE:
        if start + at > clock():
            await asyncio.sleep(start + at - clock())
        calls.append((at, asyncio.create_task(is_answered(port, "/", fields, PATIENCE))))
    ended = [(at, await call) for at, call in calls]
    return [answered for at, answered in ended if WARM_UP <= at < WARM_UP + MEASURED]


async def run(keys: dict[str, float], is_stated: bool) -> tuple[list[list[bool]], int]:
    """Offers each key's multiple of capacity. Gives their outcomes, and the dependency's peak."""
    dependency, port = Dependency(SERVICE), free_port()
    deadline = f"Tidegate-Timeout: {PATIENCE}s\r\n" if is_stated else ""
    async with await asyncio.start_server(dependency.serve, "127.0.0.1") as server:
        upstream = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        flags = f"proxy --upstream {upstream} --limit {LIMIT} --listen {port}"
        with running([TIDEGATE, *flags.split()], PROXY_CORE, port):
            offers = [
                offer(port, load * CAPACITY, f"Authorization: Bearer {key}\r\n{deadline}")
                for key, load in keys.items()
            ]
            outcomes = await asyncio.gather(*offers)
        await dependency.idle()
        return outcomes, dependency.peak


async def main() -> None:
    os.sched_setaffinity(0, {LOAD_CORE})
    print("| offered | deadlines | answered in time, of capacity | light key's loss | peak |")
    print("|---|---|---:|---:|---:|")
    # Between two keys a fair share is half. The light one asks for half of its own.
    rows = {f"{load}x": {"all": load} for load in [1.5, 3, 10]}
    rows["one key at 20x its share"] = {"heavy": 10, "light": 0.25}
    for name, keys in rows.items():
        for is_stated in [False, True]:
            outcomes, peak = await run(keys, is_stated)
            useful = sum(map(sum, outcomes)) / (CAPACITY * MEASURED)
            lost = " ".join(f"{light.count(False)} of {len(light)}" for light in outcomes[1:])
            stated = "stated" if is_stated else "not stated"
            print(f"| {name} | {stated} | {useful:.1%} | {lost} | {peak} |", flush=True)


if __name__ == "__main__":
    asyncio.run(main())

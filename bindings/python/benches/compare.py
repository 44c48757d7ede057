"""Times the gate beside Python's own limiters, taking turns in one run. See scripts/bench."""

import asyncio
import statistics
import threading
import time
import tracemalloc
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from functools import partial

import anyio
from tidegate import Gate

ROUNDS, CALLS, ITEMS, LIMIT, TASKS = 5, 50_000, 100_000, 8, 200

Limiter = AbstractAsyncContextManager[object]
# Makes some calls, and returns how many.
Trial = Callable[[], Awaitable[int]]


def gate() -> Gate:
    return Gate("bench", limit=LIMIT)


async def free(limiter: Limiter) -> int:
    for _ in range(CALLS):
        async with limiter:
            pass
    return CALLS


async def blocking(limiter: AbstractContextManager[object]) -> int:
    for _ in range(CALLS):
        with limiter:
            pass
    return CALLS


async def full(limiter: Limiter) -> int:
    async def caller() -> None:
        for _ in range(100):
            async with limiter:
                await asyncio.sleep(0)

    await asyncio.gather(*(caller() for _ in range(TASKS)))
    return TASKS * 100


async def instant(item: int) -> int:
    return item


async def yielding(item: int) -> int:
    await asyncio.sleep(0)
    return item


async def fanned_out(work: Callable[[int], Awaitable[int]]) -> int:
    return len((await gate().fan_out(range(ITEMS), work)).done)


async def gathered(work: Callable[[int], Awaitable[int]]) -> int:
    semaphore = asyncio.Semaphore(LIMIT)

    async def limited(item: int) -> int:
        async with semaphore:
            return await work(item)

    return len(await asyncio.gather(*map(limited, range(ITEMS))))


async def streamed(items: int) -> int:
    count = 0
    async for _ in gate().fan_out(range(items), yielding):
        count += 1
    return count


async def compare(title: str, trials: dict[str, Trial], rounds: int = ROUNDS) -> None:
    """Prints the median time of each, and its ratio to that of the first."""
    times: dict[str, list[float]] = {name: [] for name in trials}
    for _ in range(rounds):
        for name, trial in trials.items():
            start = time.process_time_ns()
            calls = await trial()
            times[name].append((time.process_time_ns() - start) / calls)
    medians = {name: statistics.median(it) for name, it in times.items()}
    print(title)
    for name, nanos in medians.items():
        print(f"  {name:24}{nanos:10.0f} ns {nanos / medians['tidegate']:7.2f}x", flush=True)


async def main() -> None:
    for title, trial in [("async with, free", free), ("full", full)]:
        trials: dict[str, Trial] = {
            "tidegate": partial(trial, gate()),
            "asyncio.Semaphore": partial(trial, asyncio.Semaphore(LIMIT)),
            "anyio.CapacityLimiter": partial(trial, anyio.CapacityLimiter(LIMIT)),
        }
        await compare(title, trials)
    trials = {
        "tidegate": partial(blocking, gate()),
        "threading.Semaphore": partial(blocking, threading.Semaphore(LIMIT)),
    }
    await compare("with, free", trials)
    for work in (instant, yielding):
        trials = {"tidegate": partial(fanned_out, work), "gather": partial(gathered, work)}
        await compare(f"fan-out of {ITEMS} {work.__name__} items", trials, rounds=3)
    for items in (ITEMS // 10, ITEMS):
        tracemalloc.start()
        await streamed(items)
        print(f"async for over {items} items: peak {tracemalloc.get_traced_memory()[1] >> 10} KiB")
        tracemalloc.stop()


if __name__ == "__main__":
    asyncio.run(main())

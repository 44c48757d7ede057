#!/usr/bin/env python3
"""Prints how long calls wait before three servers of four slots, behind each kind of balancer.

A server queues what it has no slot for, so a wait is counted until the work starts. Calls come at
random with log-normal lengths, unless a trace is given: a CSV file with the columns TIMESTAMP,
ContextTokens and GeneratedTokens. Time is scaled to a mean call of 100 ms.
"""

import argparse
import asyncio
import csv
import itertools
import random
import statistics
import time
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from actors import is_answered
from rig import PROXY_CORE, TIDEGATE, Rig, free_port, running

SERVERS, SLOTS, MEAN_CALL = 3, 4, 0.1
# Reading a token of the prompt takes about this part of the time to write one.
PROMPT_TOKEN = 0.01
BALANCERS = {
    "Tidegate, `--upstream-limit 4`": None,
    "HAProxy, `leastconn` with `maxconn 4`": ("leastconn", f"maxconn {SLOTS}"),
    "HAProxy, `roundrobin`": ("roundrobin", ""),
}
# The load as a part of capacity, and how long callers wait.
ROWS = [(0.9, 60.0), (3.0, 5 * MEAN_CALL)]


@dataclass
class Server:
    """Works on `SLOTS` calls at once. A call's path has its number and its length."""

    started: dict[int, float]
    slots: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(SLOTS))
    slowness: float = 1
    busy: float = 0
    held: int = 0
    peak: int = 0

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(ConnectionError, asyncio.CancelledError):
            while request := await reader.read(4096):
                _, number, seconds = request.split()[1].split(b"/")
                self.held += 1
                self.peak = max(self.peak, self.held)
                async with self.slots:
                    self.started[int(number)] = time.monotonic()
                    await asyncio.sleep(float(seconds) * self.slowness)
                    self.busy += time.monotonic() - self.started[int(number)]
                self.held -= 1
                writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    async def listen(self, stack: AsyncExitStack) -> int:
        listener = await asyncio.start_server(self.serve, "127.0.0.1", 0, backlog=4096)
        stack.callback(listener.close)
        return int(listener.sockets[0].getsockname()[1])


def read_calls(trace: Path | None, is_steady: bool) -> list[tuple[float, float]]:
    """Each call's arrival and length in seconds, at a mean load of exactly the capacity."""
    dice = random.Random(1)
    rows = list(csv.DictReader(trace.read_text().splitlines())) if trace else []
    sizes = [int(row["GeneratedTokens"]) + PROMPT_TOKEN * int(row["ContextTokens"]) for row in rows]
    sizes = sizes or [dice.lognormvariate(0, 0.7) for _ in range(3000)]
    times = [datetime.fromisoformat(row["TIMESTAMP"]).timestamp() for row in rows]
    if is_steady or not times:
        dice.shuffle(sizes)
        times = list(itertools.accumulate(dice.expovariate(1) for _ in sizes))
    pace = len(times) * MEAN_CALL / (SERVERS * SLOTS) / (times[-1] - times[0])
    scale = MEAN_CALL / statistics.mean(sizes)
    return [((at - times[0]) * pace, size * scale) for at, size in zip(times, sizes, strict=True)]


def start_balancer(rig: Rig, haproxy: tuple[str, str] | None, servers: list[int]) -> int:
    port = free_port()
    if haproxy:
        config = rig.folder / f"{port}.cfg"
        lines = ["global", "nbthread 1", "maxconn 4000", "listen pool", "mode http"]
        lines += [f"bind 127.0.0.1:{port}", f"balance {haproxy[0]}"]
        lines += [f"timeout {what} 60s" for what in ["connect", "client", "server", "queue"]]
        lines += [f"server s{at} 127.0.0.1:{at} {haproxy[1]}" for at in servers]
        config.write_text("\n".join(lines) + "\n")
        command = ["haproxy", "-f", str(config)]
    else:
        command = [TIDEGATE, "proxy", f"--listen={port}", f"--upstream-limit={SLOTS}"]
        command += [f"--upstream=http://127.0.0.1:{at}" for at in servers]
    rig.enter_context(running(command, PROXY_CORE, port))
    return port


async def measure(
    port: int, started: dict[int, float], calls: list[tuple[float, float]], patience: float
) -> tuple[float, float]:
    """The 99th percentile of the answered calls' waits, and their work as a part of capacity."""
    began = time.monotonic() + 0.5

    async def call(number: int, at: float, seconds: float) -> tuple[float, float] | None:
        await asyncio.sleep(began + at - time.monotonic())
        sent = time.monotonic()
        if await is_answered(port, f"/{number}/{seconds:.5f}", "", patience):
            return started[number] - sent, seconds
        return None

    results = await asyncio.gather(*(call(number, *it) for number, it in enumerate(calls)))
    waits, lengths = zip(*filter(None, results), strict=True)
    capacity = calls[-1][0] * SERVERS * SLOTS
    return statistics.quantiles(waits, n=100, method="inclusive")[98], sum(lengths) / capacity


async def side_by_side(calls: list[tuple[float, float]], load: float, patience: float) -> None:
    calls = [(at / load, seconds) for at, seconds in calls]
    async with AsyncExitStack() as stack:
        rig, runs, fleets = stack.enter_context(Rig()), [], []
        for haproxy in BALANCERS.values():
            started: dict[int, float] = {}
            fleets.append([Server(started) for _ in range(SERVERS)])
            ports = [await server.listen(stack) for server in fleets[-1]]
            runs.append(measure(start_balancer(rig, haproxy, ports), started, calls, patience))
        results = await asyncio.gather(*runs)
        for name, fleet, (wait, useful) in zip(BALANCERS, fleets, results, strict=True):
            peak = max(server.peak for server in fleet)
            print(f"| {load}x | {name} | {wait * 1e3:.0f} ms | {useful:.1%} | {peak} |", flush=True)


async def one_slow_server() -> None:
    """Keeps 36 calls open for 5 s, before servers of which one is eight times slower."""
    fleet, numbers = [Server({}, slowness=it) for it in (8, 1, 1)], itertools.count()
    async with AsyncExitStack() as stack:
        ports = [await server.listen(stack) for server in fleet]
        port = start_balancer(stack.enter_context(Rig()), None, ports)
        began = time.monotonic()

        async def caller() -> None:
            while time.monotonic() < began + 5:
                await is_answered(port, f"/{next(numbers)}/{MEAN_CALL}", "", 60)

        await asyncio.gather(*(caller() for _ in range(36)))
    # Up to the end of each slot's last call, taken to be one call after the server's last start.
    spans = [max(it.started.values()) + MEAN_CALL * it.slowness - began for it in fleet]
    busy = sum(it.busy for it in fleet) / (SLOTS * sum(spans))
    print(f"\nOne server eight times slower: peaks {[it.peak for it in fleet]}, {busy:.1%} busy")


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--trace", type=Path)
    flags.add_argument("--steady", action="store_true", help="shuffle the trace's calls")
    given = flags.parse_args()
    calls = read_calls(given.trace, given.steady)
    print("| load | balancer | p99 wait | answered, of capacity | most calls at one server |")
    print("|---|---|---:|---:|---:|")
    for row in ROWS:
        asyncio.run(side_by_side(calls, *row))
    asyncio.run(one_slow_server())


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Prints each proxy's CPU time per request. Arguments choose the rows whose names hold them."""

import re
import statistics
import subprocess
import sys
from dataclasses import dataclass

from rig import PROXIES, Rig, Server

ROUNDS = 5
HEADERS = ["-H", "authorization: Bearer sk-0123456789abcdef0123456789abcdef", "-H", "accept: */*"]


@dataclass
class Load:
    """What h2load sends in one round, and the class of status that it must get."""

    name: str
    path: str
    requests: int
    options: str
    status: str = "2xx"


LOADS = [
    Load("HTTP/1.1, 100 B answer", "/plain/small", 20_000, "--h1 -c 64"),
    Load("HTTP/1.1, rejection", "/shed", 30_000, "--h1 -c 64", "5xx"),
    Load("HTTP/1.1, 2 KiB POST", "/plain/sink", 8_000, "--h1 -c 64 -d 2k"),
    Load("HTTP/1.1, 1 MiB answer", "/plain/1m", 400, "--h1 -c 8"),
    Load("HTTP/1.1, 1 MiB POST", "/plain/sink", 240, "--h1 -c 8 -d 1m"),
    Load("TLS upstream, 100 B answer", "/tls/small", 10_000, "--h1 -c 64"),
    Load("TLS upstream, 1 MiB answer", "/tls/1m", 160, "--h1 -c 8"),
    Load("HTTP/2 callers, 100 B answer", "/plain/small", 10_000, "-c 4 -m 16"),
    Load("HTTP/2 callers, 1 MiB answer", "/plain/1m", 240, "-c 2 -m 4"),
    Load("HTTP/2 both sides, 100 B answer", "/h2/small", 10_000, "-c 4 -m 16"),
    Load("HTTP/2 both sides, 1 MiB answer", "/h2/1m", 240, "-c 2 -m 4"),
]


def microseconds(rig: Rig, proxy: Server, load: Load, requests: int) -> float:
    port = proxy.port if "--h1" in load.options else proxy.h2_port
    url = f"http://127.0.0.1:{port}{load.path}"
    command = ["h2load", "-n", str(requests), *load.options.split(), *HEADERS, url]
    before = proxy.cpu_seconds()
    report = subprocess.check_output(command, cwd=rig.folder, text=True, timeout=30)
    used = proxy.cpu_seconds() - before
    if not re.search(rf"\b{requests} {load.status}", report):
        raise SystemExit(f"{load.name}: not every answer was {load.status}\n{report}")
    return used / requests * 1e6


def main() -> None:
    with Rig() as rig:
        rig.origin()
        proxies = [rig.proxy(name) for name in PROXIES]
        for proxy in proxies:
            rig.enter_context(proxy.call(b"GET /shed HTTP/1.1\r\nHost: localhost\r\n\r\n"))
        print(f"| µs of CPU per request | {' | '.join(PROXIES)} | against the better |")
        print("|---|---:|---:|---:|---:|")
        for load in LOADS:
            if not all(word in load.name for word in sys.argv[1:]):
                continue
            for proxy in proxies:
                microseconds(rig, proxy, load, load.requests // 10)
            rounds = [
                [microseconds(rig, proxy, load, load.requests) for proxy in proxies]
                for _ in range(ROUNDS)
            ]
            ours, *theirs = [statistics.median(times) for times in zip(*rounds, strict=True)]
            cells = " | ".join(f"{time:.1f}" for time in [ours, *theirs])
            print(f"| {load.name} | {cells} | {ours / min(theirs):.2f}x |", flush=True)


if __name__ == "__main__":
    main()

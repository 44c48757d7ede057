#!/usr/bin/env python3
"""Prints each proxy's resident memory per waiting HTTP/1.1 request, with 5,000 waiting."""

import select
import socket
import time

from rig import PROXIES, Rig

WAITERS = 5000
# What each caller sends of a larger body. The rest would only fill the kernel's buffers.
SENT = 64 << 10
# The size of the waiting request's body, and of one that its connection has carried before.
BODIES = {
    "no body": (0, 0),
    "2 KiB body": (2 << 10, 0),
    "10 MiB body": (10 << 20, 0),
    "10 MiB body, after a 128 KiB POST": (10 << 20, 128 << 10),
}


def post(path: str, length: int, sent: int) -> bytes:
    fields = f"Host: localhost\r\nAuthorization: Bearer sk-0123456789abcdef\r\nContent-Length: {length}"
    return f"POST {path} HTTP/1.1\r\n{fields}\r\n\r\n".encode() + bytes(sent)


def kibibytes(name: str, length: int, earlier: int) -> float:
    with Rig() as rig:
        rig.origin()
        proxy = rig.proxy(name)

        def wait() -> socket.socket:
            caller = rig.enter_context(proxy.call(b""))
            if earlier:
                caller.sendall(post("/plain/sink", earlier, earlier))
                while not caller.recv(4096).endswith(b"taken"):
                    pass
            caller.sendall(post("/queue", length, min(length, SENT)))
            return caller

        def settled() -> int:
            used = None
            while used != (used := round(proxy.cpu_seconds(), 3)):
                time.sleep(0.1)
            return proxy.resident_bytes()

        # The first takes the slot, and the next few bring in the code that waiting runs.
        for _ in range(10):
            wait()
        before = settled()
        answered = select.poll()
        for _ in range(WAITERS):
            answered.register(wait(), select.POLLIN)
        after = settled()
        if answered.poll(0):
            raise SystemExit(f"{name} did not keep every request waiting")
        return (after - before) / WAITERS / 1024


def main() -> None:
    print(f"| KiB per waiting request | {' | '.join(PROXIES)} |\n|---|---:|---:|---:|")
    for row, sizes in BODIES.items():
        cells = " | ".join(f"{kibibytes(name, *sizes):.1f}" for name in PROXIES)
        print(f"| {row} | {cells} |", flush=True)


if __name__ == "__main__":
    main()

"""A dependency that counts its own calls, and a caller that gives up."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass


@dataclass
class Dependency:
    """Works on each call for `seconds`, whether or not its caller stays."""

    seconds: float
    calls: int = 0
    running: int = 0
    peak: int = 0

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(ConnectionError):
            while await reader.read(4096):
                self.calls += 1
                self.running += 1
                self.peak = max(self.peak, self.running)
                await asyncio.sleep(self.seconds)
                self.running -= 1
                writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    async def idle(self) -> None:
        """Returns once its calls have ended and their connections have had time to close."""
        while self.running:
            await asyncio.sleep(self.seconds / 10)
        await asyncio.sleep(0.05)


async def is_answered(port: int, path: str, fields: str, patience: float) -> bool:
    """Calls on a connection of its own, which it closes after `patience` at the latest."""
    try:
        async with asyncio.timeout(patience):
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            try:
                writer.write(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n{fields}\r\n".encode())
                return (await reader.readline()).startswith(b"HTTP/1.1 200")
            finally:
                writer.close()
    except TimeoutError:
        return False

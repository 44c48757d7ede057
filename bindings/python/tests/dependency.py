"""What the tests count at, and how they wait."""

import asyncio
import subprocess
import sys
import textwrap
import threading
import time


class Dependency:
    """Counts the calls inside it. They stay until it is opened."""

    def __init__(self, is_open=False):
        self.running = self.peak = self.calls = 0
        self._lock = threading.Lock()
        self._open = threading.Event()
        if is_open:
            self.open()

    def open(self):
        self._open.set()

    def __enter__(self):
        with self._lock:
            self.calls += 1
            self.running += 1
            self.peak = max(self.peak, self.running)

    def __exit__(self, *_):
        with self._lock:
            self.running -= 1

    async def call(self, value=None):
        with self:
            await asyncio.sleep(0)
            await until(self._open.is_set)
        return value

    def call_blocking(self, value=None):
        with self:
            assert self._open.wait(60)
        return value


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.002)


def until_blocking(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def run_program(source, *arguments):
    """Runs it in a new interpreter, which must exit cleanly, and returns what it printed."""
    command = [sys.executable, "-c", textwrap.dedent(source), *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=100, check=False)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout

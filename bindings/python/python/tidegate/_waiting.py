"""Waiting for a gate's answer, on an event loop or a thread."""

import asyncio
from functools import partial

from . import _process
from ._native import Permit, Waiter


def blocking(turn: Permit | Waiter) -> Permit:
    """The permit of a call that has joined a gate. The thread blocks until there is one."""
    return turn.wait() if isinstance(turn, Waiter) else turn


async def awaited(turn: Permit | Waiter) -> Permit:
    """The permit of a call that has joined a gate. Cancelling this gives up the place."""
    if isinstance(turn, Permit):
        return turn
    try:
        loop = asyncio.get_running_loop()
        _process.threads.deliver_wakes()
        while True:
            woken: asyncio.Future[None] = loop.create_future()
            permit = turn.poll(partial(_wake, loop, woken, turn))
            if permit is not None:
                return permit
            await woken
    except BaseException:
        turn.leave()
        raise


def _wake(loop: asyncio.AbstractEventLoop, woken: asyncio.Future[None], waiter: Waiter) -> None:
    if asyncio._get_running_loop() is loop:
        resolve(woken)
        return
    try:
        loop.call_soon_threadsafe(resolve, woken)
    except RuntimeError:
        # The loop has closed, so nobody will collect the slot.
        waiter.leave()


def resolve(future: asyncio.Future[None]) -> None:
    """Wakes whoever awaits `future`, unless that has been done or they have been cancelled."""
    if not future.done():
        future.set_result(None)

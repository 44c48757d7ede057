"""Work that owns its permit, so that the slot outlasts a caller who leaves."""

import asyncio
import inspect
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from functools import partial
from typing import Any

from . import _process, _waiting
from ._native import CURRENT, Permit

# An event loop refers to its tasks only weakly.
tasks: set[asyncio.Task[Any]] = set()


def is_async(function: object) -> bool:
    """Whether calling `function` only makes a coroutine, and so needs no thread."""
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    )


class Work:
    """A call that a task runs, or that a task awaits on a thread."""

    __slots__ = ("permit", "thread")

    def __init__(self, permit: Permit) -> None:
        self.permit = permit
        self.thread: Future[Any] | None = None

    async def run(self, call: Callable[[], Any], on_thread: bool) -> Any:
        """Runs `call` as the current gated call."""
        CURRENT.set(self.permit)
        return await (self.run_on_thread(call) if on_thread else call())

    async def run_on_thread(self, call: Callable[[], Any]) -> Any:
        """Runs `call` on a thread. An awaitable that it returns, as a lambda may, is awaited."""
        self.thread = _process.threads.for_work.submit(copy_context().run, _call_for_future, call)
        value = await asyncio.wrap_future(self.thread)
        self.thread = None
        return await value if inspect.isawaitable(value) else value

    def end(self, has_failed: bool) -> None:
        """Gives the permit back now, or when its thread ends: cancelling cannot stop a thread."""
        permit, thread, self.thread = self.permit, self.thread, None
        if thread is None:
            permit._end(has_failed)
        else:
            thread.add_done_callback(lambda _: permit._end(has_failed))

    def abandon(self, task: asyncio.Task[Any]) -> None:
        """Follows the gate's settings for a caller that has left `task`."""
        loop = task.get_loop()
        if task.done() or loop.is_closed():
            return
        cancel_in = self.permit._abandon()
        if cancel_in == 0:
            task.cancel()
        elif cancel_in is not None:
            cancelling = loop.call_later(cancel_in, task.cancel)
            task.add_done_callback(lambda _: cancelling.cancel())
        watching = loop.call_later(self.permit._hung_in(), _release_if_hung, loop, self.permit)
        # The thread of a cancelled task may still hang.
        task.add_done_callback(lambda _: None if task.cancelled() else watching.cancel())


def _call_for_future(call: Callable[[], Any]) -> Any:
    try:
        return call()
    except StopIteration as error:
        # asyncio cannot put this one in a future, whose waiter would then never wake.
        raise RuntimeError("the function raised StopIteration") from error


def _release_if_hung(loop: asyncio.AbstractEventLoop, permit: Permit) -> None:
    if hung_in := permit._hung_in():
        loop.call_later(hung_in, _release_if_hung, loop, permit)
    else:
        permit._release_unseen()


async def call(permit: Permit, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Runs `function` in a task that owns `permit`, and waits for it until the deadline."""
    loop, work = asyncio.get_running_loop(), Work(permit)
    ended: asyncio.Future[None] = loop.create_future()

    def end(task: asyncio.Task[Any]) -> None:
        tasks.discard(task)
        work.end(task.cancelled() or task.exception() is not None)
        _waiting.resolve(ended)

    task = loop.create_task(work.run(partial(function, *args, **kwargs), not is_async(function)))
    tasks.add(task)
    task.add_done_callback(end)
    try:
        async with asyncio.timeout(permit.time_left):
            await ended
    except BaseException:
        work.abandon(task)
        raise
    return task.result()

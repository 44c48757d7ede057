"""A fan-out, and what it reports."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Generator, Iterable
from contextlib import aclosing
from dataclasses import dataclass
from itertools import islice
from operator import itemgetter
from typing import Any, Generic, Literal, TypeVar

from . import _native
from ._batch import DEFERRED, DONE, FAILED, UNREAD_RESULTS, Batch, Result

Item = TypeVar("Item")
Value = TypeVar("Value")


@dataclass(frozen=True, slots=True)
class Outcome(Generic[Item, Value]):
    """What became of one item.

    Attributes:
        index: Its place in the input.
        status: "done" if it returned `value`. "failed" if it raised `error`, or was still running
            at the end, when `error` is a `TimeoutError`. "deferred" if it never ran, when `error`
            is its `Rejected`, or None if the fan-out ended first.
    """

    index: int
    item: Item
    status: Literal["done", "failed", "deferred"]
    value: Value | None
    error: BaseException | None


@dataclass(frozen=True, slots=True)
class Report(Generic[Item, Value]):
    """What became of a fan-out's items. Each is in one list, in the order of the input.

    Attributes:
        done: The values that were returned.
        failed: The items that raised or were still running at the end, each with its exception.
        deferred: The items that never ran, and can be sent again.
    """

    done: list[Value]
    failed: list[tuple[Item, BaseException]]
    deferred: list[Item]


class FanOut(Generic[Item, Value]):
    """Await it for a `Report`, or iterate with `async for` for each `Outcome` as it comes.

    Nothing runs until then. Iterating takes constant memory, so its input may be endless.
    """

    def __init__(
        self,
        gate: _native.Gate,
        options: _native.Options,
        items: Iterable[Item],
        function: Callable[[Item], Any],
        timeout: object,
    ) -> None:
        self._gate = gate
        self._options = options
        self._items = iter(items)
        self._function = function
        self._timeout = timeout
        self._has_started = False

    async def _results(self) -> AsyncGenerator[list[Result]]:
        if self._has_started:
            raise RuntimeError("a fan-out can be awaited or iterated only once")
        self._has_started = True
        options, time_left = self._options.for_batch(self._timeout)
        batch = Batch(self._gate, options, self._items, self._function)
        loop = asyncio.get_running_loop()
        timer = None if time_left is None else loop.call_later(time_left, batch.stop)
        try:
            while results := await batch.next_results():
                yield results
        finally:
            if timer:
                timer.cancel()
            batch.stop()
        while unread := list(islice(batch.unread, UNREAD_RESULTS)):
            yield [(index, item, DEFERRED, None) for index, item in unread]
            await asyncio.sleep(0)

    async def __aiter__(self) -> AsyncGenerator[Outcome[Item, Value]]:
        async with aclosing(self._results()) as batches:
            async for results in batches:
                for index, item, status, result in results:
                    if status is DONE:
                        yield Outcome(index, item, "done", result, None)
                    else:
                        has_run = status is FAILED
                        yield Outcome(
                            index, item, "failed" if has_run else "deferred", None, result
                        )

    def __await__(self) -> Generator[Any, None, Report[Item, Value]]:
        return self._report().__await__()

    async def _report(self) -> Report[Item, Value]:
        results: list[Result] = []
        async for more in self._results():
            results += more
        results.sort(key=itemgetter(0))
        return Report(
            done=[value for _, _, status, value in results if status is DONE],
            failed=[(item, error) for _, item, status, error in results if status is FAILED],
            deferred=[item for _, item, status, _ in results if status is DEFERRED],
        )

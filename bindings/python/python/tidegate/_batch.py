"""The running of a fan-out.

One item at a time has a place in the gate's queue, so a batch takes turns with other callers. An
item gets a worker only once it has a permit. A worker that ends an item goes on with the next one
if that is admitted at once, which costs far less than a task for each.
"""

import asyncio
from collections.abc import Callable, Iterator
from contextvars import Context, copy_context
from functools import partial
from typing import Any

from . import _native, _process, _waiting, _work
from ._native import CURRENT, Options, Permit, Waiter
from ._rejected import Rejected

DONE, FAILED, DEFERRED = "done", "failed", "deferred"

# An item's index, the item, one of the three above, and its value or exception.
Result = tuple[int, Any, str, Any]
Admitted = tuple[int, Any, Permit]

# No item is read while this many results wait for the reader, which keeps memory flat.
UNREAD_RESULTS = 1024
# Items that never wait would otherwise keep the loop from its other tasks.
ITEMS_BETWEEN_YIELDS = 64


class Worker(_work.Work):
    """A task's place in a batch: the item that it runs, or None between items."""

    __slots__ = ("running",)

    def __init__(self, admitted: Admitted) -> None:
        super().__init__(admitted[2])
        self.running: Admitted | None = admitted


class Batch:
    """Runs `function` on each of `items`. Only `_wake` may be called from another thread."""

    def __init__(
        self,
        gate: _native.Gate,
        options: Options,
        items: Iterator[Any],
        function: Callable[[Any], Any],
    ) -> None:
        self.unread = enumerate(items)
        self._join = partial(gate._join, options)
        self._function = function
        self._is_async = _work.is_async(function)
        self._loop = asyncio.get_running_loop()
        self._context = copy_context()
        self._queued: tuple[int, Any, Waiter] | None = None
        self._workers: dict[asyncio.Task[None], Worker] = {}
        self._results: list[Result] = []
        self._reader: asyncio.Future[None] | None = None
        self._input_error: Exception | None = None
        self._may_read = True
        self._is_woken = False
        _process.threads.deliver_wakes()

    async def next_results(self) -> list[Result]:
        """Waits for more results. An empty list is the end."""
        self._context.copy().run(self._start_workers)
        # A batch whose items are all refused must let the loop run too.
        await asyncio.sleep(0)
        while not self._results and (self._may_read or self._queued or self._workers):
            self._reader = self._loop.create_future()
            await self._reader
        results, self._results = self._results, []
        if not results and self._input_error:
            raise self._input_error
        return results

    def stop(self) -> None:
        """Starts nothing more, and leaves the running items to the gate's `on_abandon`."""
        self._may_read = False
        if self._queued:
            (index, item, waiter), self._queued = self._queued, None
            waiter.leave()
            self._results.append((index, item, DEFERRED, None))
        workers, self._workers = self._workers, {}
        for task, worker in workers.items():
            if worker.running:
                error = TimeoutError("the item was still running when the fan-out ended")
                self._results.append((*worker.running[:2], FAILED, error))
                worker.abandon(task)
        self._wake_reader()

    def _wake_reader(self) -> None:
        if self._reader is not None:
            reader, self._reader = self._reader, None
            if not self._loop.is_closed():
                _waiting.resolve(reader)

    def _wake(self) -> None:
        if self._is_woken:
            return
        self._is_woken = True
        loop = self._loop
        schedule = (
            loop.call_soon if asyncio._get_running_loop() is loop else loop.call_soon_threadsafe
        )
        try:
            schedule(self._on_wake, context=self._context.copy())
        except RuntimeError:
            # The loop has closed, so nobody will collect the slot.
            if self._queued:
                self._queued[2].leave()

    def _on_wake(self) -> None:
        self._is_woken = False
        self._start_workers()

    def _admit(self) -> Admitted | None:
        """The next item that has a permit, if one can be had now."""
        while True:
            turn: Permit | Waiter
            try:
                if self._queued is not None:
                    index, item, turn = self._queued
                elif self._may_read and len(self._results) < UNREAD_RESULTS:
                    try:
                        index, item = next(self.unread)
                    except Exception as error:  # noqa: BLE001 - the reader raises it
                        self._input_error = None if isinstance(error, StopIteration) else error
                        self._may_read = False
                        self._wake_reader()
                        return None
                    turn = self._join()
                else:
                    return None
                permit = turn.poll(self._wake) if isinstance(turn, Waiter) else turn
            except Rejected as rejected:
                self._queued = None
                self._results.append((index, item, DEFERRED, rejected.with_traceback(None)))
                self._wake_reader()
                continue
            if permit is None:
                self._queued = (index, item, turn)  # type: ignore[assignment]
                return None
            self._queued = None
            return index, item, permit

    def _start_workers(self) -> None:
        while admitted := self._admit():
            worker = Worker(admitted)
            task = self._loop.create_task(self._run(worker), context=self._context.copy())
            self._workers[task] = worker
            _work.tasks.add(task)
            task.add_done_callback(partial(self._on_worker_done, worker), context=self._context)

    async def _run(self, worker: Worker) -> None:
        task, function, count = asyncio.current_task(), self._function, 0
        assert task is not None
        while worker.running:
            index, item, worker.permit = worker.running
            count += 1
            if count % ITEMS_BETWEEN_YIELDS == 0:
                await asyncio.sleep(0)
            entered = CURRENT.set(worker.permit)
            try:
                if self._is_async:
                    result = (index, item, DONE, await function(item))
                else:
                    result = (
                        index,
                        item,
                        DONE,
                        await worker.run_on_thread(partial(function, item)),
                    )
            except (Exception, asyncio.CancelledError) as error:
                if task.cancelling() and isinstance(error, asyncio.CancelledError):
                    raise
                result = (index, item, FAILED, error)
            CURRENT.reset(entered)
            worker.running = None
            worker.end(result[2] is FAILED)
            if task not in self._workers:
                return
            self._results.append(result)
            if self._reader is not None:
                self._wake_reader()
            if task.cancelling() or not _is_current(self._context):
                return
            worker.running = self._admit()
            if not self._is_woken and self._queued is None:
                # Queueing the next item is left until the loop's next turn. Until then, items take
                # the slots that others have just freed, without passing through the queue.
                self._wake()

    def _on_worker_done(self, worker: Worker, task: asyncio.Task[None]) -> None:
        _work.tasks.discard(task)
        was_cut_short = task.cancelled() or task.exception() is not None
        if worker.running:
            worker.end(True)
        if task not in self._workers:
            return
        if was_cut_short:
            # Someone else cancelled it, as happens to every task when the loop shuts down.
            self.stop()
        else:
            del self._workers[task]
            self._start_workers()
            self._wake_reader()


def _is_current(context: Context) -> bool:
    """Whether an item has left the context variables as it found them, for the next to see."""
    try:
        return copy_context() == context
    except Exception:  # noqa: BLE001
        # Only a value that was changed is compared, and an array's comparison raises.
        return False

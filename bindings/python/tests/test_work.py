import asyncio
import contextvars
import inspect
import itertools

import pytest
from dependency import Dependency, until
from tidegate import Gate, Rejected, current

both_kinds = pytest.mark.parametrize("kind", ["call", "call_blocking"])


@both_kinds
async def test_work_keeps_its_slot_when_its_caller_times_out(kind):
    gate, tool = Gate("tools", limit=1, policy="shed"), Dependency()
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.01):
            await gate.call(getattr(tool, kind))
    with pytest.raises(Rejected):
        await gate.call(tool.call)
    tool.open()
    await until(lambda: gate.stats().available)
    assert (tool.calls, tool.running, gate.stats().abandoned) == (1, 0, 1)


async def test_a_calls_own_timeout_leaves_the_work_running():
    gate, seen = Gate("tools", limit=1), []

    async def work():
        await until(lambda: current().has_caller_left)
        seen.append(gate.stats().in_flight)

    with pytest.raises(TimeoutError):
        await gate.request(timeout=0.3).call(work)
    await until(lambda: gate.stats().available)
    assert seen == [1]


@pytest.mark.parametrize("settings", [{"on_abandon": "cancel"}, {"call_timeout": 0.01}])
async def test_cancelling_stops_a_task_but_not_a_thread(settings):
    gate, task, thread = Gate("tools", limit=2, **settings), Dependency(), Dependency()
    callers = asyncio.gather(gate.call(task.call), gate.call(thread.call_blocking))
    await until(lambda: task.running and thread.running)
    callers.cancel()
    await asyncio.gather(callers, return_exceptions=True)
    await until(lambda: gate.stats().in_flight == 1)
    assert (task.running, thread.running) == (0, 1)
    thread.open()
    await until(lambda: gate.stats().available == 2)


def test_a_thread_keeps_its_slot_when_its_loop_shuts_down():
    gate, tool, callers = Gate("tools", limit=2), Dependency(), []

    async def main():
        callers.extend(asyncio.create_task(gate.call(tool.call_blocking)) for _ in range(5))
        callers.append(asyncio.ensure_future(gate.fan_out(range(5), tool.call)))
        await until(lambda: tool.running == 2 and gate.stats().queued == 4)

    asyncio.run(main())
    assert (gate.stats().in_flight, gate.stats().queued) == (2, 0)
    tool.open()
    asyncio.run(until(lambda: gate.stats().available == 2))
    assert tool.calls == 2


async def test_errors_pass_through_and_free_the_slot():
    gate = Gate("tools", limit=1)
    with pytest.raises(ZeroDivisionError):
        await gate.call(divmod, 1, 0)
    with pytest.raises(RuntimeError, match="StopIteration"):
        await gate.call(next, iter([]))
    assert await gate.call(dict, function=1, permit=2) == {"function": 1, "permit": 2}
    assert gate.stats().available == 1


async def test_guard_keeps_what_frameworks_read():
    gate = Gate("tools", limit=1)

    async def search(query: str, page: int = 1) -> str:
        """Finds things."""
        return query

    guarded = gate.guard(search)
    assert inspect.iscoroutinefunction(guarded)
    assert inspect.signature(guarded) == inspect.signature(search)
    assert (guarded.__name__, guarded.__doc__) == ("search", "Finds things.")
    assert await guarded(query="tide") == "tide"
    assert gate.guard(lambda: gate.stats().in_flight)() == 1
    with pytest.raises(TypeError, match="outside the gate"):
        gate.guard(lambda: search("tide"))()


@both_kinds
async def test_a_fan_out_fills_the_limit_and_keeps_the_order(kind):
    gate, tool = Gate("tools", limit=8, max_wait=0.001), Dependency()
    batch = asyncio.ensure_future(gate.fan_out(range(3000), getattr(tool, kind)))
    await until(lambda: tool.running == 8)
    assert gate.stats().queued == 1
    tool.open()
    report = await batch
    assert (report.done, report.failed, report.deferred) == (list(range(3000)), [], [])
    assert (tool.peak, gate.stats().available) == (8, 8)


async def test_a_fan_out_grows_with_the_limit():
    gate, tool = Gate("tools", limit=1), Dependency()
    batch = asyncio.ensure_future(gate.fan_out(range(20), tool.call))
    await until(lambda: tool.running == 1)
    gate.set_limit(5)
    await until(lambda: tool.running == 5)
    tool.open()
    assert len((await batch).done) == 20


async def test_a_fan_out_takes_turns_with_other_callers():
    gate, order = Gate("tools", limit=1), []

    async def note(name):
        order.append(name)
        await asyncio.sleep(0)

    batch = asyncio.ensure_future(gate.fan_out(range(100), note))
    while not order:
        await asyncio.sleep(0)
    await gate.call(note, "other")
    await batch
    assert order.index("other") < 10


async def test_a_fan_out_under_shed_defers_and_reports_failures():
    async def invert(number):
        return 1 / number

    report = await Gate("tools", limit=4, policy="shed").fan_out(range(12), invert)
    assert (report.done, report.deferred) == ([1, 1 / 2, 1 / 3], list(range(4, 12)))
    assert [(item, type(error)) for item, error in report.failed] == [(0, ZeroDivisionError)]


@both_kinds
async def test_a_fan_out_that_times_out_accounts_for_every_item(kind):
    gate, tool = Gate("tools", limit=2), Dependency()
    report = await gate.fan_out(iter(range(3000)), getattr(tool, kind), timeout=0.5)
    assert [(item, type(it)) for item, it in report.failed] == [
        (0, TimeoutError),
        (1, TimeoutError),
    ]
    assert (report.done, report.deferred) == ([], list(range(2, 3000)))
    assert (gate.stats().in_flight, gate.stats().queued) == (2, 0)
    tool.open()
    await until(lambda: gate.stats().available == 2)
    assert tool.calls == 2


async def test_an_endless_fan_out_reads_only_so_far_ahead():
    gate, tool, numbers = Gate("tools", limit=8), Dependency(is_open=True), itertools.count()
    async for outcome in gate.fan_out(numbers, tool.call):
        assert (outcome.status, outcome.value) == ("done", outcome.item)
        await until(lambda: gate.stats().available == 8)
        break
    assert next(numbers) < 2100


async def test_items_do_not_see_each_others_context():
    variable = contextvars.ContextVar("variable", default=None)

    async def swap(number):
        before = variable.get()
        variable.set(number)
        return before

    assert (await Gate("tools", limit=2).fan_out(range(20), swap)).done == [None] * 20


async def test_an_error_in_the_input_is_raised_after_the_running_items():
    gate, tool = Gate("tools", limit=2), Dependency(is_open=True)
    with pytest.raises(ZeroDivisionError):
        await gate.fan_out((1 / (5 - n) for n in range(9)), tool.call)
    assert (tool.calls, gate.stats().available) == (5, 2)


async def test_nested_fan_outs_end():
    gate, tool = Gate("tools", limit=2, policy="block"), Dependency(is_open=True)

    async def parent(_):
        report = await gate.fan_out(range(3), tool.call)
        return len(report.done + report.deferred)

    assert (await gate.fan_out(range(4), parent)).done == [3] * 4
    assert gate.stats().available == 2

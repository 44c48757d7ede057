import asyncio
import contextvars
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import uvloop
from dependency import Dependency, until, until_blocking
from tidegate import Gate, Rejected, current


async def in_block(gate, function):
    async with gate:
        return await function()


async def in_request(gate, function):
    async with gate.request(key="a"):
        return await function()


WAYS = {
    "with": lambda gate, it: in_block(gate, it.call),
    "request": lambda gate, it: in_request(gate, it.call),
    "call": lambda gate, it: gate.call(it.call),
    "thread": lambda gate, it: gate.call(it.call_blocking),
    "lambda": lambda gate, it: gate.call(lambda: it.call()),
    "guard": lambda gate, it: gate.guard(it.call)(),
}
each_way = pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)


@each_way
async def test_twelve_calls_at_four_under_shed(way):
    gate, tool = Gate("tools", limit=4, policy="shed"), Dependency()
    calls = asyncio.gather(*(way(gate, tool) for _ in range(12)), return_exceptions=True)
    await until(lambda: tool.running == 4 and gate.stats().rejected == 8)
    tool.open()
    assert [it.reason for it in await calls if it] == ["full"] * 8
    assert (tool.calls, tool.peak, gate.stats().available) == (4, 4, 4)


@each_way
async def test_two_hundred_calls_at_eight(way):
    gate, tool = Gate("tools", limit=8), Dependency()
    calls = asyncio.gather(*(way(gate, tool) for _ in range(200)))
    await until(lambda: tool.running == 8 and gate.stats().queued == 192)
    tool.open()
    await calls
    assert (tool.calls, tool.peak, gate.stats().available) == (200, 8, 8)


@each_way
async def test_cancelling_everyone_leaks_nothing_and_passes_no_limit(way):
    gate, tool = Gate("tools", limit=4), Dependency()
    callers = [asyncio.create_task(way(gate, tool)) for _ in range(40)]
    await until(lambda: tool.running == 4 and gate.stats().queued == 36)
    for caller in callers:
        caller.cancel()
        await asyncio.sleep(0)
    await asyncio.gather(*callers, return_exceptions=True)
    assert gate.stats().in_flight == tool.running
    tool.open()
    await until(lambda: gate.stats().available == 4)
    assert (tool.peak, tool.running, gate.stats().queued) == (4, 0, 0)


async def test_a_slot_granted_to_a_cancelled_waiter_passes_on():
    gate, tool = Gate("tools", limit=1), Dependency(is_open=True)
    await gate.__aenter__()
    first, second = (
        asyncio.create_task(in_block(gate, tool.call), context=contextvars.Context())
        for _ in range(2)
    )
    await until(lambda: gate.stats().queued == 2)
    await gate.__aexit__(None, None, None)
    first.cancel()
    await second
    assert (tool.calls, gate.stats().available) == (1, 1)


async def test_the_timer_ends_a_wait():
    gate, tool = Gate("tools", limit=1, max_wait=0.02), Dependency()
    holder = asyncio.create_task(gate.call(tool.call))
    await until(lambda: tool.running)
    with pytest.raises(Rejected, match="tools") as caught:
        await gate.call(tool.call)
    tool.open()
    await holder
    copy = pickle.loads(pickle.dumps(caught.value))
    facts = (copy.reason, copy.gate, copy.limit, copy.policy, copy.scope)
    assert facts == ("timeout", "tools", 1, "timeout", "process")
    assert copy.retry_after > 0


def test_one_gate_serves_several_loops_and_threads():
    gate, tool = Gate("tools", limit=3, policy="block"), Dependency()

    async def many():
        await asyncio.gather(*(in_block(gate, tool.call) for _ in range(50)))

    def blocking():
        for _ in range(50):
            with gate:
                tool.call_blocking()

    with ThreadPoolExecutor(6) as pool:
        jobs = [pool.submit(run, many()) for run in (asyncio.run, uvloop.run)]
        jobs += [pool.submit(blocking) for _ in range(4)]
        until_blocking(lambda: gate.stats().queued == 101 and tool.running == 3)
        tool.open()
        [job.result() for job in jobs]
    assert (tool.calls, tool.peak, gate.stats().available) == (300, 3, 3)


def test_a_waiter_whose_loop_has_closed_keeps_no_slot():
    gate, loop = Gate("tools", limit=1), asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)
    task = loop.create_task(in_block(gate, Dependency().call))
    with gate:
        loop.run_until_complete(until(lambda: gate.stats().queued))
        loop.close()
    assert not task.done()
    assert gate.stats().available == 1


def test_a_block_may_be_left_on_another_thread():
    gate = Gate("tools", limit=1)
    for step in (gate.__enter__, lambda: gate.__exit__(None, None, None)):
        thread = threading.Thread(target=step)
        thread.start()
        thread.join()
    assert (gate.stats().admitted, gate.stats().available) == (1, 1)
    with pytest.raises(RuntimeError, match="more often"):
        gate.__exit__(None, None, None)


@each_way
async def test_a_nested_call_is_refused_instead_of_deadlocking(way):
    gate = Gate("tools", limit=1, policy="block")

    class Parent:
        async def call(self):
            await asyncio.gather(in_block(gate, Dependency().call))

        def call_blocking(self):
            with gate:
                pass

    with pytest.raises(Rejected) as caught:
        await way(gate, Parent())
    assert (caught.value.reason, gate.stats().available) == ("nested", 1)


def test_a_deadlock_through_another_gate_is_found():
    gate, other = Gate("a", limit=1, policy="block"), Gate("b", limit=1)
    with pytest.raises(Rejected, match="every slot is held"), gate, other, gate:
        pass
    assert (gate.stats().available, other.stats().available) == (1, 1)


async def test_keys_and_deadlines_are_inherited():
    outer, inner = Gate("a", limit=4), Gate("b", limit=4, key_limit=1, policy="shed")
    async with outer.request(key="tenant", timeout="1min") as permit:
        assert current() is permit
        assert 0 < await inner.call(lambda: current().time_left) < 59.8
        async with inner, inner.request(key="other"):
            with pytest.raises(Rejected) as caught, inner.request(key="tenant"):
                pass
    assert caught.value.reason == "key_limit"
    assert current() is None


def test_settling_corrects_the_cost():
    gate = Gate("model", cost_rate="1000/h", cost_burst=1000, policy="shed")
    with gate.request(cost=900) as first, gate.request(cost=900) as second:
        with pytest.raises(Rejected, match="rate"), gate.request(cost=500):
            pass
        first.settle(100)
        second.settle(100)
    with gate.request(cost=500):
        assert gate.stats().in_flight == 1


def test_within_pause_limit_and_close():
    outer = Gate("outer", limit=1)
    inner = Gate("inner", limit="auto:2-8", within=outer, policy="shed")

    def refusal():
        with pytest.raises(Rejected) as caught, inner:
            pass
        return caught.value.gate, caught.value.reason

    with outer:
        assert refusal() == ("outer", "full")
        outer.set_limit(2)
        with inner:
            assert outer.stats().in_flight == 2
    inner.pause_for(timedelta(hours=1))
    assert refusal() == ("inner", "paused")
    inner.close()
    assert refusal() == ("inner", "closed")


def test_an_exception_is_reported_as_a_failure():
    gate = Gate("tools", limit=4, breaker=True, policy="shed")
    for _ in range(5):
        with pytest.raises(KeyError), gate:
            raise KeyError
    with pytest.raises(Rejected, match="down"), gate:
        pass


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("limit", 0),
        ("limit", -1),
        ("limit", 2.5),
        ("limit", True),
        ("limmit", 4),
        ("policy", "drop"),
        ("max_wait", -1),
        ("max_wait", float("nan")),
        ("max_wait", "soon"),
        ("rate", 5),
        ("breaker", "perhaps"),
        ("redis", "http://127.0.0.1"),
        ("lease", 5),
        ("host_dir", "gates"),
    ],
)
def test_a_wrong_setting_is_named(setting, value):
    with pytest.raises(ValueError, match=f"`{setting}`"):
        Gate("tools", **{"limit": 4, setting: value})


@pytest.mark.parametrize("option", ["key", "weight", "cost", "timeout"])
def test_a_wrong_option_is_named(option):
    with pytest.raises((TypeError, ValueError), match=f"`{option}`"):
        Gate("tools", limit=4).request(**{option: -1.5})

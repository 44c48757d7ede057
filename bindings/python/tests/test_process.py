"""Signals, forks and exits, each in an interpreter of its own."""

import re
import tomllib
from pathlib import Path

import pytest
import tidegate
from dependency import run_program

ROOT = Path(__file__).parents[3]


def test_a_blocking_wait_answers_ctrl_c():
    run_program("""
        import contextvars, os, signal, threading, time, tidegate
        signal.signal(signal.SIGINT, signal.default_int_handler)
        gate = tidegate.Gate("tools", limit=1, policy="block")
        contextvars.Context().run(gate.__enter__)

        def interrupt():
            while not gate.stats().queued:
                time.sleep(0.01)
            os.kill(os.getpid(), signal.SIGINT)

        threading.Thread(target=interrupt).start()
        try:
            with gate:
                raise AssertionError
        except KeyboardInterrupt:
            assert (gate.stats().queued, gate.stats().in_flight) == (0, 1)
    """)


def test_the_interpreter_exits_with_waiters_left():
    run_program("""
        import asyncio, threading, time, tidegate
        gate = tidegate.Gate("tools", rate="200/s", burst=1, policy="block")

        def wait():
            while True:
                with gate:
                    pass

        async def wait_on_a_loop():
            await asyncio.gather(*(gate.call(asyncio.sleep, 0) for _ in range(1000)))

        for target in [wait] * 8 + [lambda: asyncio.run(wait_on_a_loop())]:
            threading.Thread(target=target, daemon=True).start()
        while gate.stats().queued < 100:
            time.sleep(0.01)
    """)


def test_a_forked_child_has_a_gate_of_its_own():
    run_program("""
        import asyncio, os, threading, tidegate, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        gate = tidegate.Gate("tools", limit=2, rate="100/s", burst=1)
        gate.set_limit(1)
        busy = tidegate.Gate("busy", rate="5000/s", burst=1)

        async def calls():
            return (await gate.fan_out(range(3), abs)).done

        def keep_the_timer_busy():
            while True:
                with busy:
                    pass

        threading.Thread(target=keep_the_timer_busy, daemon=True).start()
        asyncio.run(calls())
        for _ in range(10):
            with gate:
                if (child := os.fork()) == 0:
                    assert (gate.stats().limit, gate.stats().in_flight) == (1, 0)
                    assert asyncio.run(calls()) == [0, 1, 2]
            assert gate.stats().available == 1
            if child == 0:
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
    """)


def test_a_forked_child_does_not_free_its_parents_host_wide_slot(tmp_path):
    source = """
        import os, sys, tidegate, warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        gate = tidegate.Gate("db", limit=1, policy="shed", host_wide=True, host_dir=sys.argv[1])
        with gate:
            if child := os.fork():
                sys.exit(os.waitpid(child, 0)[1] != 0)
        try:
            with gate:
                pass
        except tidegate.Rejected as rejected:
            print(rejected.reason, rejected.scope)
    """
    assert run_program(source, str(tmp_path / "gates")) == "full host\n"


def test_the_package_has_the_version_of_the_crates():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["version"] == tidegate.__version__


GUIDE = (ROOT / "docs/python.md").read_text()
EXAMPLES = re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL)


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
def test_an_example_of_the_guide_runs(example, tmp_path, monkeypatch):
    monkeypatch.setenv("TIDEGATE_HOST_DIR", str(tmp_path / "gates"))
    run_program(example)

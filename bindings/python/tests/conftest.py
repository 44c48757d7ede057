import asyncio
import inspect

import pytest
import uvloop


@pytest.fixture(autouse=True)
def run():
    """What runs an async test. Each such test is given both kinds of loop in place of this."""


def pytest_generate_tests(metafunc):
    if inspect.iscoroutinefunction(metafunc.function):
        metafunc.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Runs an async test, and fails it if a callback has raised."""
    test, given = pyfuncitem.obj, pyfuncitem.funcargs
    if not inspect.iscoroutinefunction(test):
        return None
    problems = []

    async def watched():
        asyncio.get_running_loop().set_exception_handler(lambda _, it: problems.append(it))
        await test(**{name: given[name] for name in inspect.signature(test).parameters})

    given["run"](watched())
    assert not problems
    return True

"""The ways to run a call under a gate."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Iterable
from datetime import timedelta
from typing import Any, ParamSpec, TypeVar, cast, overload

from . import _native, _waiting, _work
from ._fan_out import FanOut, Item, Value
from ._native import CURRENT, Options, Permit

# Seconds, a timedelta, or text such as "500ms".
Duration = float | timedelta | str

Params = ParamSpec("Params")
Function = TypeVar("Function", bound=Callable[..., Any])


class Calls:
    """What both a gate and a described request can do."""

    __slots__ = ()

    def _target(self) -> tuple[_native.Gate, Options]:
        raise NotImplementedError

    @overload
    async def call(
        self,
        function: Callable[Params, Awaitable[Value]],
        /,
        *args: Params.args,
        **kwargs: Params.kwargs,
    ) -> Value: ...

    @overload
    async def call(
        self, function: Callable[Params, Value], /, *args: Params.args, **kwargs: Params.kwargs
    ) -> Value: ...

    async def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Waits for a permit, and then runs `function`: in a task, or a plain one on a thread.

        The work owns the permit. If the caller is cancelled, the work goes on and keeps its slot,
        unless the gate has `on_abandon="cancel"`.

        Raises:
            Rejected: The call was refused, and never ran.
            TimeoutError: Its deadline passed while it ran.
        """
        if not callable(function):
            raise TypeError(f"give a function and its arguments, not {type(function).__name__}")
        gate, options = self._target()
        permit = await _waiting.awaited(gate._join(options))
        return await _work.call(permit, function, *args, **kwargs)

    def guard(self, function: Function) -> Function:
        """A decorator that gates each call, and keeps the signature and docstring.

        An async function runs as `call` runs it. A plain one stays plain, and blocks its caller.
        """
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("a generator cannot be guarded: use `with gate` in its body")

        async def guarded_async(*args: Any, **kwargs: Any) -> Any:
            return await self.call(function, *args, **kwargs)

        def guarded(*args: Any, **kwargs: Any) -> Any:
            with Request(*self._target()):
                value = function(*args, **kwargs)
            if inspect.iscoroutine(value):
                value.close()
                raise TypeError(
                    f"{function!r} returned a coroutine, which would run outside the gate: "
                    "guard the `async def` itself"
                )
            return value

        wrapper = guarded_async if _work.is_async(function) else guarded
        return cast(Function, functools.wraps(function)(wrapper))

    @overload
    def fan_out(
        self,
        items: Iterable[Item],
        function: Callable[[Item], Awaitable[Value]],
        *,
        timeout: Duration | None = None,
    ) -> FanOut[Item, Value]: ...

    @overload
    def fan_out(
        self,
        items: Iterable[Item],
        function: Callable[[Item], Value],
        *,
        timeout: Duration | None = None,
    ) -> FanOut[Item, Value]: ...

    def fan_out(
        self,
        items: Iterable[Item],
        function: Callable[[Item], Any],
        *,
        timeout: Duration | None = None,
    ) -> FanOut[Item, Any]:
        """Runs `function` on each item as the gate admits it. Await the result, or iterate over it.

        Items wait for as long as it takes, up to `timeout` for the whole, unless the gate sheds.
        """
        if not callable(function):
            raise TypeError(f"give the items and then a function, not {type(function).__name__}")
        return FanOut(*self._target(), items, function, timeout)


class Request(Calls):
    """A described call, from `Gate.request`.

    `with` or `async with` gives its permit, and returns it on exit. It can be in one such block at
    a time, while `call`, `guard` and `fan_out` can use it for any number of calls.
    """

    __slots__ = ("_gate", "_is_entered", "_options", "_permit")

    def __init__(self, gate: _native.Gate, options: Options) -> None:
        self._gate = gate
        self._options = options
        self._is_entered = False

    def _target(self) -> tuple[_native.Gate, Options]:
        return self._gate, self._options

    def _claim(self) -> None:
        if self._is_entered:
            raise RuntimeError("this request is in use: call gate.request() for each block")
        self._is_entered = True

    def __enter__(self) -> Permit:
        self._claim()
        try:
            self._permit = _waiting.blocking(self._gate._join(self._options))
        except BaseException:
            self._is_entered = False
            raise
        CURRENT.set(self._permit)
        return self._permit

    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: object) -> None:
        permit, self._is_entered = self._permit, False
        permit._end(kind is not None)

    async def __aenter__(self) -> Permit:
        self._claim()
        try:
            self._permit = await _waiting.awaited(self._gate._join(self._options))
        except BaseException:
            self._is_entered = False
            raise
        CURRENT.set(self._permit)
        return self._permit

    async def __aexit__(
        self, kind: type[BaseException] | None, error: object, traceback: object
    ) -> None:
        self.__exit__(kind, error, traceback)

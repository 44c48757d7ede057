"""The gate."""

from os import PathLike
from typing import Literal, TypedDict, Unpack

from . import _native, _process, _stats, _waiting
from ._native import Options
from ._request import Calls, Duration, Request

_PLAIN = Options()


class Settings(TypedDict, total=False):
    """A gate's settings, with the names and values that they have in a config file."""

    limit: int | str | None
    policy: Literal["shed", "timeout", "block"] | None
    max_wait: Duration | None
    queue: int | None
    max_bytes: int | str | None
    order: str | None
    rate: str | None
    burst: int | None
    cost_rate: str | None
    cost_burst: int | None
    key_limit: int | None
    key_rate: str | None
    key_burst: int | None
    key_cost_rate: str | None
    key_cost_burst: int | None
    breaker: bool | None
    on_abandon: Literal["finish", "cancel"] | None
    call_timeout: Duration | None
    within: "Gate | None"
    host_wide: bool | None
    host_dir: str | PathLike[str] | None
    redis: str | None
    lease: Duration | None
    on_store_loss: Literal["refuse", "share"] | None
    replicas: int | None


class Gate(_native.Gate, Calls):
    """Decides which calls to a dependency run, which wait and which are refused.

    `async with gate:`, or `with gate:` on a thread, holds a slot for the block, or raises
    `Rejected`. One gate serves any number of event loops and threads.

    Args:
        name: The dependency's. Rejections carry it, and shared gates of one name share one limit.

    Raises:
        ValueError: A setting is wrong. The message names it.
    """

    def __init__(self, name: str, **settings: Unpack[Settings]) -> None:
        # The base class has read the settings in `__new__`.
        if settings.get("redis") is not None:
            _process.replicas.add(self)

    def request(
        self,
        *,
        key: str | bytes | int | None = None,
        weight: int | None = None,
        cost: int | None = None,
        bytes: int | None = None,
        priority: int | None = None,
        timeout: Duration | None = None,
        max_wait: Duration | None = None,
    ) -> Request:
        """Describes a call. One made inside another inherits its key, priority and deadline.

        Args:
            key: Whose call it is. Waiting keys get equal parts of whatever is scarce.
            weight: The slots that it takes.
            cost: Its estimate against `cost_rate`, which `Permit.settle` corrects.
            bytes: The memory that its input holds, against `max_bytes`.
            priority: Higher goes first.
            timeout: The time for waiting and running together. A `with` block is not interrupted.
            max_wait: Shortens the gate's wait. At 0 the call never waits.
        """
        options = Options(
            key=key,
            weight=weight,
            cost=cost,
            bytes=bytes,
            priority=priority,
            timeout=timeout,
            max_wait=max_wait,
        )
        return Request(self, options)

    def stats(self) -> _stats.Stats:
        """The gate's figures, all from one instant."""
        return _stats.parse(self._stats_json())

    def __repr__(self) -> str:
        now = self.stats()
        return (
            f"<Gate {now.name!r} limit={now.limit} in_flight={now.in_flight} queued={now.queued}>"
        )

    def _target(self) -> tuple[_native.Gate, Options]:
        return self, _PLAIN

    async def _enter_later(self, waiter: _native.Waiter) -> None:
        """The rest of `__aenter__`, for a call that has to wait."""
        self._open_block(await _waiting.awaited(waiter))

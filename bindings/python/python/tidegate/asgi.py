"""An ASGI middleware that caps a server."""

from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from . import _native
from ._gate import Gate
from ._rejected import Rejected
from ._request import Request

__all__ = ["GateMiddleware"]

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]


class GateMiddleware:
    """Runs each HTTP request under a permit, which lasts until the app has returned.

    A refused request is answered as the proxy answers it, with the reason and a `Retry-After`.
    WebSockets and lifespan events pass through.

    Args:
        classify: Describes a request from its scope, as with `gate.request(key=...)`. A request
            for which it returns None is exempt.
    """

    def __init__(
        self, app: App, gate: Gate, classify: Callable[[Scope], Request | None] | None = None
    ) -> None:
        self._app = app
        self._classify = classify or (lambda _: gate.request())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        described = self._classify(scope) if scope["type"] == "http" else None
        if described is None:
            return await self._app(scope, receive, send)
        # A copy, since `classify` may give the same one for many requests.
        request = Request(*described._target())
        try:
            permit = await request.__aenter__()
        except Rejected as rejected:
            return await _refuse(rejected, scope, send)

        async def send_and_report(message: Message) -> None:
            if message["type"] == "http.response.start" and message["status"] >= 400:
                _native.report_status(permit, message["status"])
            await send(message)

        has_failed = True
        try:
            await self._app(scope, receive, send_and_report)
            has_failed = False
        finally:
            permit._end(has_failed)


async def _refuse(rejected: Rejected, scope: Scope, send: Send) -> None:
    asked = [(name, value) for name, value in scope["headers"]]
    status, headers, body = _native.rejection_response(rejected._rejection, scope["path"], asked)
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})

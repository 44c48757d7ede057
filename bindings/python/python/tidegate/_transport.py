"""The transports of `httpx` and `httpx2`, which are two packages with one interface."""

import threading
from collections.abc import AsyncIterator, Iterator
from types import ModuleType
from typing import Any, ClassVar

from . import _native, _waiting
from ._native import HttpCall, Permit
from ._rejected import Rejected
from ._request import Calls

# The most of a 429's body that is read for a hint.
_HINT_BYTES = 16 * 1024


class Exchange:
    """An admitted request. Each way for it to end does nothing once it has ended."""

    def __init__(self, library: ModuleType, call: HttpCall, permit: Permit) -> None:
        self._library = library
        self._call = call
        self._permit: Permit | None = permit

    def read_head(self, response: Any, start: bytes) -> None:
        """Learns from the head of the response, and from the start of a 429's body."""
        if self._permit:
            self._call.read_head(self._permit, response.status_code, response.headers.raw, start)

    def read_body(self, chunk: bytes) -> None:
        """Learns from the next piece of the body."""
        self._call.read_body(chunk)

    def finish(self) -> None:
        """The body has been read to its end."""
        permit, self._permit = self._permit, None
        if permit:
            self._call.finish(permit)

    def break_off(self, error: BaseException | None = None) -> None:
        """The body was closed early, or `error` was raised."""
        permit, self._permit, errors = self._permit, None, self._library
        if permit is None:
            return
        if isinstance(error, errors.ConnectError | errors.ConnectTimeout):
            return self._call.unreachable(permit)
        is_timeout = isinstance(error, errors.ReadTimeout | errors.WriteTimeout)
        has_failed = isinstance(error, Exception) and not is_timeout
        linger = self._call.fail(permit) if has_failed else self._call.leave(permit)
        if linger is not None:
            timer = threading.Timer(linger, permit._release_unseen)
            timer.daemon = True
            timer.start()


class Body:
    """A response's body, which holds the permit. `start` has been read from `rest` already."""

    def __init__(self, exchange: Exchange, stream: Any, start: bytes, rest: Any) -> None:
        self._exchange = exchange
        self._stream = stream
        self._start = start
        self._rest = rest


class SyncBody(Body):
    """The body of a blocking client's response."""

    def __iter__(self) -> Iterator[bytes]:
        try:
            if self._start:
                yield self._start
            for chunk in self._rest:
                self._exchange.read_body(chunk)
                yield chunk
        except BaseException as error:
            self._exchange.break_off(error)
            raise
        self._exchange.finish()

    def close(self) -> None:
        try:
            self._stream.close()
        finally:
            self._exchange.break_off()


class AsyncBody(Body):
    """The body of an async client's response."""

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            if self._start:
                yield self._start
            async for chunk in self._rest:
                self._exchange.read_body(chunk)
                yield chunk
        except BaseException as error:
            self._exchange.break_off(error)
            raise
        self._exchange.finish()

    async def aclose(self) -> None:
        try:
            await self._stream.aclose()
        finally:
            self._exchange.break_off()


class Gated:
    """What the blocking and async transports share. A subclass names its package and body."""

    _library: ModuleType
    _body: ClassVar[type[Body]]
    _default_transport: ClassVar[str]

    def __init__(self, gate: Calls, transport: Any = None) -> None:
        self._gate, self._options = gate._target()
        # The gate is the limit. httpx's own, of 100 connections, would be a second queue.
        limits = self._library.Limits(max_connections=None, max_keepalive_connections=100)
        self._inner = transport or getattr(self._library, self._default_transport)(limits=limits)

    def _describe(self, request: Any) -> HttpCall:
        try:
            body = request.content
        except self._library.RequestNotRead:
            body = None
        url, headers = request.url, request.headers.raw
        return HttpCall(self._gate, request.method, url.netloc.decode(), url.path, headers, body)

    def _refusal(self, rejected: Rejected, request: Any) -> Any:
        path, asked = request.url.path, request.headers.raw
        status, headers, body = _native.rejection_response(rejected._rejection, path, asked)
        return self._library.Response(status, headers=headers, content=body)

    def _hand_over(self, exchange: Exchange, response: Any, start: bytes, rest: Any) -> Any:
        exchange.read_head(response, start)
        if response.is_closed:
            # It was made in memory, and its client will neither read nor close its stream.
            exchange.read_body(response.content)
            exchange.finish()
        else:
            response.stream = self._body(exchange, response.stream, start, rest)
        return response


class SyncGated(Gated):
    """The blocking transport."""

    _default_transport = "HTTPTransport"

    def handle_request(self, request: Any) -> Any:
        call = self._describe(request)
        try:
            exchange = Exchange(self._library, call, _waiting.blocking(call.join(self._options)))
        except Rejected as rejected:
            return self._refusal(rejected, request)
        try:
            response = self._inner.handle_request(request)
            start, rest = b"", iter(response.stream)
            if response.status_code == 429:
                for chunk in rest:
                    start += chunk
                    if len(start) >= _HINT_BYTES:
                        break
            return self._hand_over(exchange, response, start, rest)
        except BaseException as error:
            exchange.break_off(error)
            raise

    def close(self) -> None:
        self._inner.close()


class AsyncGated(Gated):
    """The async transport."""

    _default_transport = "AsyncHTTPTransport"

    async def handle_async_request(self, request: Any) -> Any:
        call = self._describe(request)
        try:
            permit = await _waiting.awaited(call.join(self._options))
        except Rejected as rejected:
            return self._refusal(rejected, request)
        exchange = Exchange(self._library, call, permit)
        try:
            response = await self._inner.handle_async_request(request)
            start, rest = b"", aiter(response.stream)
            if response.status_code == 429:
                async for chunk in rest:
                    start += chunk
                    if len(start) >= _HINT_BYTES:
                        break
            return self._hand_over(exchange, response, start, rest)
        except BaseException as error:
            exchange.break_off(error)
            raise

    async def aclose(self) -> None:
        await self._inner.aclose()

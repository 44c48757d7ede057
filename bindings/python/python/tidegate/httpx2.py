"""Transports that hold the calls of an `httpx2` client to a gate."""

import httpx2

from . import _transport

__all__ = ["AsyncTransport", "Transport"]


class _SyncBody(_transport.SyncBody, httpx2.SyncByteStream):
    pass


class _AsyncBody(_transport.AsyncBody, httpx2.AsyncByteStream):
    pass


class Transport(_transport.SyncGated, httpx2.BaseTransport):
    """Sends each request under a permit of `gate`, which lasts until the body is closed.

    A 429 pauses the gate, and a model call costs its tokens. A refused request is never sent, and
    gets the response that the proxy would give it. `transport` sends those that are admitted.
    """

    _library = httpx2
    _body = _SyncBody


class AsyncTransport(_transport.AsyncGated, httpx2.AsyncBaseTransport):
    """As `Transport`, for an `httpx2.AsyncClient`."""

    _library = httpx2
    _body = _AsyncBody

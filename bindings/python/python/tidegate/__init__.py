"""Admission control: hold callers to what a dependency can take, and tell the rest why.

A `Gate` decides which calls run, which wait and which are refused. `tidegate.httpx2` and
`tidegate.httpx` gate an HTTP client, and `tidegate.asgi` a server.
"""

from . import _process
from ._fan_out import FanOut, Outcome, Report
from ._gate import Gate
from ._native import VERSION, Permit, current
from ._rejected import Rejected
from ._request import Request
from ._stats import Stats

__all__ = [
    "FanOut",
    "Gate",
    "Outcome",
    "Permit",
    "Rejected",
    "Report",
    "Request",
    "Stats",
    "current",
]
__version__ = VERSION

_process.install_hooks()

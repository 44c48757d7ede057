"""What there is one of in a process: threads, and what happens at a fork and at exit."""

import atexit
import os
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

from . import _native

# The gates that have slots to give back to Redis at exit.
replicas: weakref.WeakSet[_native.Gate] = weakref.WeakSet()


class Threads:
    """The threads of this process. Those of a parent do not survive a fork."""

    def __init__(self) -> None:
        # A call comes here only with a permit, so the gates' limits bound this pool.
        self.for_work = ThreadPoolExecutor(sys.maxsize, "tidegate")
        self._deliverer: threading.Thread | None = None
        self._starting = threading.Lock()

    def deliver_wakes(self) -> None:
        """Starts, once, the thread that passes on the wakes of the timer and the stores."""
        if self._deliverer is None:
            with self._starting:
                if self._deliverer is None:
                    thread = threading.Thread(target=_deliver, name="tidegate-wakes", daemon=True)
                    thread.start()
                    self._deliverer = thread


threads = Threads()


def _deliver() -> None:
    while True:
        wakes = _native.next_wakes()
        wakes.reverse()
        # None is kept once it has been called: it would keep its waiter alive.
        while wakes:
            wakes.pop()()


def _after_fork_in_child() -> None:
    global threads
    _native.after_fork_in_child()
    threads = Threads()


def _leave_stores() -> None:
    for gate in list(replicas):
        gate._leave_store()


def install_hooks() -> None:
    """Registers the functions that run at a fork and at exit."""
    atexit.register(_leave_stores)
    if sys.platform != "win32":
        os.register_at_fork(
            before=_native.before_fork,
            after_in_parent=_native.after_fork_in_parent,
            after_in_child=_after_fork_in_child,
        )

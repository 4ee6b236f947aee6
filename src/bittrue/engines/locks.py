"""One run at a time, also across `fork`."""

import os
import sys
import threading
import weakref

from bittrue.core.errors import BittrueError


class RunLock:
    """A lock that is free in a forked child, where the thread that held it does not exist.

    A `fragile` engine cannot carry on from half a run, and then says so.
    """

    def __init__(self, *, fragile: bool = False) -> None:
        self.lock, self._fragile, self._broken = threading.Lock(), fragile, False
        _LOCKS.add(self)

    def __enter__(self) -> None:
        if self._broken:
            raise BittrueError(
                "this process was forked during a run, which this engine does not survive. "
                'Start it with the method "spawn", and create a Runner there.'
            )
        self.lock.acquire()

    def __exit__(self, *exception: object) -> None:
        self.lock.release()


_LOCKS = weakref.WeakSet[RunLock]()


def _renew() -> None:
    for lock in _LOCKS:
        lock._broken |= lock._fragile and lock.lock.locked()
        lock.lock = threading.Lock()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_renew)

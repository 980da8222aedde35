"""Following queued writes to their end, in the background, so that their objects become known.

This is a courtesy, and may be cut short. An erasure asks the store itself about any that are left.
"""

import functools
import os
import sched
import threading
import time
from collections.abc import Callable
from contextlib import suppress

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30
_MOST_WAITING = 10_000


class _Follower:
    def __init__(self) -> None:
        self._woken = threading.Event()
        self._room = threading.Semaphore(_MOST_WAITING)
        self._due = sched.scheduler()
        threading.Thread(target=self._run, name="quietus-follower", daemon=True).start()

    def add(self, ask: Callable[[], bool], until: float) -> None:
        if self._room.acquire(blocking=False):
            self._due.enter(_FIRST_PAUSE, 0, self._ask, (ask, until, _FIRST_PAUSE))
            self._woken.set()

    def _ask(self, ask: Callable[[], bool], until: float, pause: float) -> None:
        ended = True
        with suppress(Exception):  # One thread follows every write, and must outlive any of them.
            ended = ask()
        if ended or time.monotonic() > until:
            self._room.release()
        else:
            self._due.enter(pause, 0, self._ask, (ask, until, min(2 * pause, _LONGEST_PAUSE)))

    def _run(self) -> None:
        while True:
            self._woken.clear()
            self._woken.wait(self._due.run(blocking=False))


@functools.cache
def _follower(process: int) -> _Follower:
    return _Follower()


def keep_asking(ask: Callable[[], bool], seconds: float) -> None:
    """Until it returns True, or the time is up."""
    _follower(os.getpid()).add(ask, time.monotonic() + seconds)

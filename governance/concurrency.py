"""The threads that governance works on. Each belongs to a `Threads`, whose `close()` ends it.

A store may never answer, and a hung call must keep neither a receipt nor the process's exit waiting.
The standard library's pools are joined at exit, so `Pool` stands in for them.
"""

import asyncio
import contextvars
import functools
import heapq
import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from .backoff import backoff_attempts, backoff_pause

T = TypeVar("T")

_POOL_SIZE = 256
_CLOSE_SECONDS = 1.0
_FIRST_POLL, _LONGEST_POLL, _MOST_POLLS = 0.25, 30, 10_000


class Pool:
    """Runs work on at most `size` threads. A thread ends as soon as no work is queued.

    It takes no lock, since a finalizer may start work at any moment, even in the midst of `start`.
    """

    def __init__(self, name: str, size: int = _POOL_SIZE, *, daemon: bool = True) -> None:
        self._name, self._size, self._daemon = f"quietus-{name}", size, daemon
        self._reset()

    def start(self, work: Callable[[], T]) -> Future[T]:
        """Queue the work, to run with the caller's context variables. It cannot be cancelled."""
        if self._process != os.getpid():
            self._reset()
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()
        self._queue.append(([work], contextvars.copy_context(), future))
        if self._take_slot():
            thread = threading.Thread(target=self._work, name=self._name, daemon=self._daemon)
            self._threads.add(thread)
            try:
                thread.start()
            except RuntimeError:  # The system is out of threads, or the interpreter is shutting down.
                self._threads.discard(thread)
                self._slots.append(None)
                self._queue.remove(next(each for each in self._queue.copy() if each[2] is future))
                raise
        return future

    async def run(self, work: Callable[[], T]) -> T:
        """Await the work. Cancelling the wait does not abandon the work."""
        return await asyncio.wrap_future(self.start(work))

    def close(self, until: float | None = None) -> None:
        """Wait for the threads to finish their work and end. The pool can be used again."""
        for thread in self._threads.copy() - {threading.current_thread()}:
            with suppress(RuntimeError):  # It is only just being started.
                thread.join(None if until is None else max(0, until - time.monotonic()))

    def _reset(self) -> None:
        """Start empty, as a forked child must: the parent does the work that the parent queued."""
        self._process, self._slots = os.getpid(), deque([None] * self._size)
        self._queue: deque[tuple[list[Callable[[], Any]], contextvars.Context, Future[Any]]] = deque()
        self._threads: set[threading.Thread] = set()

    def _take_slot(self) -> bool:
        try:
            self._slots.pop()
        except IndexError:
            return False
        return True

    def _work(self) -> None:
        while True:
            while self._run_next():
                pass
            self._slots.append(None)
            if not (self._queue and self._take_slot()):  # Work may have come while no slot was free.
                break
        self._threads.discard(threading.current_thread())

    def _run_next(self) -> bool:
        try:
            work, context, future = self._queue.popleft()
        except IndexError:
            return False
        try:  # The work is let go of before its waiter wakes, so this thread never keeps a client alive.
            future.set_result(context.run(work.pop()))
        except BaseException as error:
            future.set_exception(error)
        return True


def wait_for_all(work: Mapping[T, Future[Any]], until: float) -> list[T]:
    """Wait until all the work is done or the time is up. Return the keys of the work that is not done."""
    done, late = wait(work.values(), max(0, until - time.monotonic()))
    for future in done:
        future.result()
    return [key for key, future in work.items() if future in late]


class Threads:
    """The pools of one set of stores. Work waits only for work in a later pool, so none can starve."""

    def __init__(self) -> None:
        self.erasures = Pool("erasure")
        self.lasting_erasures = Pool("erasure", daemon=False)
        """Erasures that the process finishes before it exits."""
        self.calls = Pool("call")
        """The doors' admissions, adds and searches."""
        self._store_pools: list[Pool] = []
        self._loop_watchers = Pool("loop-watcher")
        self._after_loop: dict[asyncio.AbstractEventLoop, list[Callable[[], None]]] = {}
        self._closed = threading.Event()

    def pool_for_store(self) -> Pool:
        """Return a pool for one store's reads and deletes, so that its hung calls hold up no other store."""
        self._store_pools.append(pool := Pool("store"))
        return pool

    def after_close_of(self, loop: asyncio.AbstractEventLoop, work: Callable[[], None]) -> None:
        """Do the work once the loop has closed. Call it on that loop. `close()` does not cancel it."""

        def watch() -> None:
            next(attempt for attempt in backoff_attempts(math.inf) if loop.is_closed())
            for each in self._after_loop.pop(loop):
                each()

        self._after_loop.setdefault(loop, []).append(work)
        if len(self._after_loop[loop]) == 1:
            self._loop_watchers.start(watch)

    def poll(self, has_ended: Callable[[], bool], seconds: float) -> None:
        """Call `has_ended` in the background until it returns True, the time is up, or this is closed."""
        now = time.monotonic()
        _poller(os.getpid()).add(_Poll(now + _FIRST_POLL, has_ended, now + seconds, self._closed))

    def close(self) -> None:
        """End the threads. One that hangs in a store's call ends when that call does."""
        self.lasting_erasures.close()
        closed, self._closed = self._closed, threading.Event()
        closed.set()
        _poller(os.getpid()).drop_closed()
        until = time.monotonic() + _CLOSE_SECONDS
        for pool in (self.erasures, self.calls, *self._store_pools):
            pool.close(until)


@dataclass(frozen=True, order=True)
class _Poll:
    due: float
    has_ended: Callable[[], bool] = field(compare=False)
    until: float = field(compare=False)
    closed: threading.Event = field(compare=False)
    attempts: int = 1


class _Poller:
    """Runs every `Threads`' polls on one thread, which lives only while a poll is waiting."""

    def __init__(self) -> None:
        self._changed, self._pool = threading.Condition(), Pool("poller", 1)
        self._polls: list[_Poll] = []
        self._running = False

    def add(self, poll: _Poll) -> None:
        with self._changed:
            if len(self._polls) < _MOST_POLLS and not poll.closed.is_set():
                heapq.heappush(self._polls, poll)
                self._changed.notify()
                if not self._running:
                    self._pool.start(self._run)
                    self._running = True

    def drop_closed(self) -> None:
        with self._changed:
            self._polls = sorted(poll for poll in self._polls if not poll.closed.is_set())
            self._changed.notify()
            idle = not self._polls
        if idle:
            self._pool.close(time.monotonic() + _CLOSE_SECONDS)

    def _run(self) -> None:
        while poll := self._next_due():
            with suppress(Exception):  # This thread must outlive any one poll.
                if not poll.has_ended() and (now := time.monotonic()) <= poll.until:
                    pause = backoff_pause(poll.attempts, _FIRST_POLL, _LONGEST_POLL)
                    self.add(replace(poll, due=now + pause, attempts=poll.attempts + 1))
            del poll

    def _next_due(self) -> _Poll | None:
        with self._changed:
            while self._polls:
                if (left := self._polls[0].due - time.monotonic()) <= 0:
                    return heapq.heappop(self._polls)
                self._changed.wait(left)
            self._running = False
        return None


@functools.cache
def _poller(process: int) -> _Poller:
    return _Poller()

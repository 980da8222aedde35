"""Waiting for stores that may never answer. A hung call keeps neither a receipt nor the exit waiting."""

import asyncio
import contextvars
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from functools import partial
from typing import TypeVar

T = TypeVar("T")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.005, 1.0


def start(work: Callable[[], T], *, daemon: bool = True) -> Future[T]:
    """On a thread of its own: in a pool, erasures could starve the very calls that they wait for."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=(_run, [work], future), name="quietus", daemon=daemon).start()
    return future


def _run(work: list[Callable[[], T]], future: Future[T]) -> None:
    """The work is let go of before its waiter wakes, so that this thread never keeps a client alive."""
    try:
        future.set_result(work.pop()())
    except BaseException as error:
        future.set_exception(error)


async def in_thread(work: Callable[[], T]) -> T:
    """Cancelling the wait does not abandon the work."""
    return await asyncio.wrap_future(start(work))


def run_concurrently(work: Callable[[T], None], items: Iterable[T], until: float) -> list[T]:
    """Returns when all are done or the time is up, with the items that are not done."""
    running = {start(partial(work, item)): item for item in items}
    done, late = wait(running, max(0, until - time.monotonic()))
    for future in done:
        future.result()
    return [running[future] for future in late]


def backoff_attempts(until: float) -> Iterator[int]:
    """Yields at once, then after growing pauses, and for the last time when the time is up."""
    attempt, pause = 1, _FIRST_PAUSE
    yield attempt
    while (left := until - time.monotonic()) > 0:
        time.sleep(min(left, pause))
        attempt, pause = attempt + 1, min(2 * pause, _LONGEST_PAUSE)
        yield attempt

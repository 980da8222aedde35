"""Forwarding one admitted call, once, and settling it however it ends."""

import asyncio
import inspect
import time
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from concurrent.futures import Future
from contextlib import aclosing
from functools import partial
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from ..adapters.calls import Call, Outcome, Status
from ..governance.concurrency import in_thread, start
from ..governance.governor import Governor
from ..governance.intercept import Passage
from ..governance.stores import GovernedStore

_PLAIN = (dict, list, str, type(None))
_UNFINISHED = (Future, asyncio.Future, CoroutineType, GeneratorType, AsyncGeneratorType)
"""Not every awaitable: what an awaited call returns may be a finished row, as some ORMs' are awaitable."""
_running: set[asyncio.Task[Any]] = set()


def forward(governor: Governor, governed: GovernedStore, call: Call, send: Callable[[], Any]) -> Any:
    passage = governor._admit(governed, call)
    try:
        answer = send()
    except BaseException as error:
        passage.settle(governed.store.failure(call, error))
        if isinstance(error, Exception):
            passage.conclude()
        raise
    if type(answer) not in _PLAIN and (isinstance(answer, _UNFINISHED) or inspect.isawaitable(answer)):
        return _followed(passage, answer)
    passage.settle(governed.store.outcome(call, answer))
    passage.conclude()
    return answer


def _followed(passage: Passage, answer: Any) -> Any:
    """The call only began the write, which ends with its answer. Returns what the caller is to get."""
    if isinstance(answer, Future | asyncio.Future):
        answer.add_done_callback(partial(_future_ended, passage))
        return answer
    if inspect.isawaitable(answer):
        return _to_its_end(passage, lambda: answer)
    return _streamed(passage, answer)


def _streamed(passage: Passage, answer: Any) -> Any:
    """A generator writes as it is read, so it is unsettled until it has ended or is dropped."""

    def steps() -> Generator[Any, Any, Any]:
        try:
            return (yield from answer)
        finally:
            ended()

    async def async_steps() -> AsyncGenerator[Any, None]:
        try:
            async with aclosing(answer):
                async for step in answer:
                    yield step
        finally:
            ended()

    stream = steps() if inspect.isgenerator(answer) else async_steps()
    ended = _settle_when_dropped(passage, stream)
    return stream


def _settle_when_dropped(passage: Passage, answer: object) -> Callable[[], object]:
    """Returns a way to do so sooner. On a thread, as the collector may run inside the ledger's locks."""
    ended = weakref.finalize(answer, start, partial(passage.settle, Outcome(Status.INDETERMINATE)))
    ended.atexit = False
    return ended


def _future_ended(passage: Passage, future: Future[Any] | asyncio.Future[Any]) -> None:
    store, call = passage.write.governed.store, passage.write.call
    if not future.cancelled():
        if error := future.exception():
            passage.settle(store.failure(call, error))
        elif isinstance(answer := future.result(), Future | asyncio.Future):
            _followed(passage, answer)
        elif isinstance(answer, _UNFINISHED):  # The caller has the future, so nothing can take its place.
            _settle_when_dropped(passage, answer)
        else:
            passage.settle(store.outcome(call, answer))
    elif isinstance(future, Future):  # Only one that has not begun can be cancelled.
        passage.settle(Outcome(Status.REJECTED, error="CancelledError"))
    else:
        start(partial(_settle_when_closed, future.get_loop(), passage))
    if passage.settled and passage.owes_receipt:
        start(passage.conclude)


async def aforward(governor: Governor, governed: GovernedStore, call: Call, send: Callable[[], Any]) -> Any:
    governor._adopt_loop()
    admission = start(lambda: governor._admit(governed, call))
    try:
        passage = await asyncio.wrap_future(admission)
    except asyncio.CancelledError:
        admission.add_done_callback(_never_sent)
        raise
    return await _to_its_end(passage, send)


def _never_sent(admission: Future[Passage]) -> None:
    if not admission.exception():
        admission.result().settle(Outcome(Status.REJECTED, error="CancelledError"))


async def _to_its_end(passage: Passage, send: Callable[[], Awaitable[Any]]) -> Any:
    """A cancelled call's threads go on writing. Letting it finish is the only way to know when it has."""
    task = asyncio.ensure_future(_send(passage, send))
    _running.add(task)
    task.add_done_callback(lambda _: _finished(task, passage))
    return await asyncio.shield(task)


async def _send(passage: Passage, send: Callable[[], Awaitable[Any]]) -> Any:
    store, call = passage.write.governed.store, passage.write.call
    try:
        answer = await send()
    except Exception as error:
        passage.settle(store.failure(call, error))
        raise
    else:
        if isinstance(answer, _UNFINISHED):
            return _followed(passage, answer)
        passage.settle(store.outcome(call, answer))
        return answer
    finally:
        if passage.settled and passage.owes_receipt:
            await in_thread(passage.conclude)


def _finished(task: asyncio.Task[Any], passage: Passage) -> None:
    _running.discard(task)
    failed = task.cancelled() or task.exception()  # Once it is read, a caller that has gone gets no warning.
    if failed and not passage.settled:
        start(lambda: _settle_when_closed(task.get_loop(), passage))


def _settle_when_closed(loop: asyncio.AbstractEventLoop, passage: Passage) -> None:
    """The task itself was cancelled, as at shutdown. A loop waits for its threads before it closes."""
    while not loop.is_closed():
        time.sleep(0.05)
    passage.settle(Outcome(Status.INDETERMINATE, error="CancelledError"))

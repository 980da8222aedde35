"""An admitted write: sent to the store once, and settled however it ends.

A call may return before its write has ended, with a future, a coroutine or a generator. The write then
stays unsettled until that has ended too, since no erasure says "verified" past an unsettled write.
"""

import asyncio
import inspect
import logging
import math
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import aclosing, suppress
from dataclasses import dataclass
from functools import partial
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from ...adapters.calls import Call, ObjectId, Outcome, Status, error_class
from ...ledger.commit.prefetch import Prefetching
from ..log.entries import WriteEntry
from ..state.kept_content import stored_texts
from ..stores.governed import GovernedStore
from .outcomes import record_answer
from .parts import NOBODY_ELSE, Named, Part, outcomes_of_parts
from .queued import follow

_PLAIN = (dict, list, str, type(None))
_UNFINISHED = (Future, asyncio.Future, CoroutineType, GeneratorType, AsyncGeneratorType)
"""Not every awaitable: what an awaited call returns may be a finished row, as some ORMs' are awaitable."""
_running: set[asyncio.Task[Any]] = set()

logger = logging.getLogger("quietus")


@dataclass(slots=True)
class Write:
    governed: GovernedStore
    call: Call
    intent: WriteEntry
    may_have_landed: bool = False
    """This is a retry, and the store did not reject every earlier try."""
    never_sent: tuple[type[Exception], ...] = ()
    """The errors by which the door's own HTTP client says that a request did not leave."""
    on_end: Callable[[Outcome], None] | None = None
    """Called once the store's call has returned or raised. Not called if the write is abandoned."""
    settled: bool = False
    named: Named = NOBODY_ELSE
    parts: Sequence[tuple[WriteEntry, Part]] = ()
    """The intent of each person whom the call names in a subject field. They end as the call does."""

    def send(self, send: Callable[[], Any]) -> Any:
        """Make the call, and return what its caller is to get."""
        try:
            answer = send()
        except BaseException as error:
            self._raised(error)
            raise
        if type(answer) not in _PLAIN and (isinstance(answer, _UNFINISHED) or inspect.isawaitable(answer)):
            return self._settle_later(answer)
        self._returned(answer)
        return answer

    async def asend(self, send: Callable[[], Awaitable[Any]]) -> Any:
        """Await the call. It runs to its end even if cancelled, since its threads would go on writing."""
        task = asyncio.ensure_future(self._await(send))
        _running.add(task)
        task.add_done_callback(self._task_ended)
        return await asyncio.shield(task)

    async def asend_request(self, send: Callable[[], Awaitable[Any]]) -> Any:
        """Await a request of the door's own, which cancelling does end. This spares `asend`'s task."""
        try:
            return await self._await(send)
        except asyncio.CancelledError as error:
            self._raised(error)
            raise

    def settle(
        self, outcome: Outcome, texts: Mapping[ObjectId, str] | None = None, answer: Any = None
    ) -> None:
        """Record the outcome with the next commit, without blocking, and follow a write that is queued."""
        governed, on_end, self.on_end, self.settled = self.governed, self.on_end, None, True
        recorded = outcome
        if self.may_have_landed and outcome.status is not Status.APPLIED and not outcome.task:
            recorded = Outcome(Status.INDETERMINATE, outcome.objects, error=outcome.error)
        # What waits for the commit does not refer to the store, which may be freed meanwhile.
        record = partial(record_answer, self.intent, recorded, texts or {})
        governed.ledger.defer(Prefetching(record, self.intent.subjects, writes=[self.intent.index]))
        intents = [intent for intent, _ in self.parts]
        if intents:
            shares = outcomes_of_parts(governed, self.named, [e for _, e in self.parts], recorded, answer)
            for intent, share in zip(intents, shares, strict=True):
                governed.ledger.defer(partial(record_answer, intent, share, {}))
        if outcome.task and self.call.effect.adds:
            following = partial(follow, governed, self.intent, intents)
            governed.threads.poll(following, governed.store.settle_after or 0)
        if on_end:
            on_end(outcome)

    def abandon(self, status: Status, error: str | None = None) -> None:
        """Settle a write that its caller has given up."""
        self.on_end = None
        self.settle(Outcome(status, error=error))

    def _returned(self, answer: Any) -> None:
        outcome = (
            answer if isinstance(answer, Outcome) else self._interpret(self.governed.store.outcome, answer)
        )
        texts = None
        if self.intent.kept:
            with suppress(Exception):  # The call has succeeded, whatever its answer looks like.
                texts = stored_texts(self.call, outcome, answer)
        if outcome.has_committed:
            self.governed.threads.poll(
                partial(self._settle_if, outcome.has_committed, outcome, texts), math.inf
            )
        else:
            self.settle(outcome, texts, answer)

    def _settle_if(
        self, has_ended: Callable[[], bool], outcome: Outcome, texts: Mapping[ObjectId, str] | None
    ) -> bool:
        if ended := has_ended():
            self.settle(outcome, texts)
        return ended

    def _raised(self, error: BaseException) -> None:
        if not isinstance(error, Exception):
            self.abandon(Status.INDETERMINATE, error_class(error))
        elif isinstance(error, self.never_sent):
            self.settle(Outcome(Status.REJECTED, error=error_class(error)))
        else:
            self.settle(self._interpret(self.governed.store.failure, error))

    def _interpret(self, interpret: Callable[[Call, Any], Outcome], result: Any) -> Outcome:
        """Ask the adapter how the call ended. If the adapter raises, nobody knows, but the call is over."""
        try:
            return interpret(self.call, result)
        except BaseException as error:
            if not isinstance(error, Exception):
                self.abandon(Status.INDETERMINATE, error_class(error))
                raise
            logger.warning("Quietus could not read a store's answer to a write (%s)", error_class(error))
            return Outcome(Status.INDETERMINATE, error=error_class(error))

    async def _await(self, send: Callable[[], Awaitable[Any]]) -> Any:
        try:
            answer = await send()
        except Exception as error:
            self._raised(error)
            raise
        if isinstance(answer, _UNFINISHED):
            return self._settle_later(answer)
        self._returned(answer)
        return answer

    def _task_ended(self, task: asyncio.Task[Any]) -> None:
        _running.discard(task)
        failed = task.cancelled() or task.exception()  # Once it is read, a caller that left gets no warning.
        if failed and not self.settled:
            self._abandon_when_closed(task.get_loop())

    def _settle_later(self, unfinished: Any) -> Any:
        if isinstance(unfinished, Future | asyncio.Future):
            unfinished.add_done_callback(self._future_ended)
            return unfinished
        if inspect.isawaitable(unfinished):
            return self.asend(lambda: unfinished)
        return self._streamed(unfinished)

    def _future_ended(self, future: Future[Any] | asyncio.Future[Any]) -> None:
        if future.cancelled() and isinstance(future, Future):  # Only one that has not begun can be.
            self.abandon(Status.REJECTED, "CancelledError")
        elif future.cancelled() and isinstance(future, asyncio.Future):
            self._abandon_when_closed(future.get_loop())
        elif error := future.exception():
            self._raised(error)
        elif isinstance(answer := future.result(), Future | asyncio.Future):
            self._settle_later(answer)
        elif isinstance(answer, _UNFINISHED):  # The caller has the future, so nothing can take its place.
            self._abandon_when_dropped(answer)
        else:
            self._returned(answer)

    def _streamed(self, generator: Any) -> Any:
        """Wrap a generator, which writes as it is read, until it has ended or is dropped."""

        def steps() -> Generator[Any, Any, Any]:
            try:
                return (yield from generator)
            finally:
                ended()

        async def async_steps() -> AsyncGenerator[Any, None]:
            try:
                async with aclosing(generator):
                    async for step in generator:
                        yield step
            finally:
                ended()

        stream = steps() if inspect.isgenerator(generator) else async_steps()
        ended = self._abandon_when_dropped(stream)
        return stream

    def _abandon_when_dropped(self, unfinished: object) -> Callable[[], object]:
        """Return a function that does so sooner. It uses a thread: the collector may run inside locks."""
        abandon = partial(self.abandon, Status.INDETERMINATE)
        ended = weakref.finalize(unfinished, self.governed.threads.calls.start, abandon)
        ended.atexit = False
        return ended

    def _abandon_when_closed(self, loop: asyncio.AbstractEventLoop) -> None:
        """Settle a task that was itself cancelled, as at shutdown. A loop closes after its threads end."""
        abandon = partial(self.abandon, Status.INDETERMINATE, "CancelledError")
        self.governed.threads.after_close_of(loop, abandon)

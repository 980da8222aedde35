"""An application's call on its way through a door: admitted, sent, and given a receipt if it is a delete.

The store's own delete of a subject is the user's call, so nothing that goes wrong with its receipt
changes its result. And nothing is fenced, purged or shredded until the store has accepted the delete,
since only the store can check the caller's credentials.
"""

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from ..adapters.calls import Call, Effect, Outcome, Status, error_class
from ..adapters.store import Store
from .actor import acting_as
from .erasure.procedure import erase, finish_callers_delete, prepare_for_callers_delete
from .erasure.run import ErasureRun
from .erasure.scope import Scope
from .errors import InvalidSubjectError
from .gate.intents import admit
from .log.reports import Kind
from .receipts.receipt import Receipt
from .stores.governed import GovernedStore
from .stores.person import Person
from .stores.store_set import OnDelete, StoreSet
from .subjects import subject_text
from .tracing import span
from .two_people import must_ask
from .validation import DEFAULT_TIMEOUT

QUICK_SECONDS = 2

logger = logging.getLogger("quietus")


class InterceptedCall:
    def __init__(
        self,
        stores: StoreSet,
        governed: GovernedStore,
        call: Call,
        actor: str | None = None,
        caller: Store | None = None,
    ) -> None:
        """Block until the intent is durable, or raise why the call must not be forwarded.

        `caller` is the store under the caller's own credentials, if they are not the configured ones.
        """
        stores.ledger.refuse_if_down()
        self._mode = stores.policy.on_delete
        if caller:
            governed, our_project = governed.as_caller(caller)
            if not our_project:  # That the store accepts a stranger gives them no say over our data.
                self._mode = OnDelete.OBSERVE
        self._run: ErasureRun | None = None
        self._filing: Future[Receipt | None] | None = None
        self._patience: float | None = None
        if call.effect is Effect.DELETE_SUBJECT and _names_one_person(call := _with_owner(governed, call)):
            if self._mode is OnDelete.FORGET and must_ask(stores.ledger):
                self._mode = OnDelete.PURGE  # One caller's delete in one store must not erase from all.
            person = Person.named(stores.ledger, [governed], call.subjects)
            scope = Scope.store_delete(person, actor or "system", purges=self._mode is OnDelete.PURGE)
            with acting_as(actor=actor):
                self._run = ErasureRun(stores, scope, DEFAULT_TIMEOUT, [governed])
            prepare_for_callers_delete(self._run, Kind.ERASURE if self._mode is OnDelete.FORGET else scope.of)
        elif call.effect is Effect.DELETE and not call.objects and call.selection is None:
            _list_before_delete(stores, governed, call)
        with span("admit", store=governed.name, effect=call.effect):
            self.write = admit(governed, call, actor, is_use=True)
        if self._run:
            self.write.on_end = partial(self._start_filing, self._run)

    def forward(self, send: Callable[[], Any]) -> Any:
        """Send the call, then wait for its receipt, but only briefly if the store has queued the delete."""
        try:
            answer = self.write.send(send)
        finally:
            if self._filing:
                wait([self._filing], self._patience)
        return self.then_receipt(answer) if self._run and inspect.iscoroutine(answer) else answer

    async def then_receipt(self, sending: Awaitable[Any]) -> Any:
        """Await the call, then wait for its receipt as `forward` does."""
        try:
            return await sending
        finally:
            await self.receipt(self._patience)

    async def receipt(self, timeout: float | None) -> Receipt | None:
        """Return the call's receipt, if it is owed one and that is filed in time."""
        if not self._filing:
            return None
        done, _ = await asyncio.wait([asyncio.wrap_future(self._filing)], timeout=timeout)
        return self._filing.result() if done else None

    def _start_filing(self, run: ErasureRun, outcome: Outcome) -> None:
        if outcome.status is not Status.REJECTED:
            self._patience = QUICK_SECONDS if outcome.status is Status.ACCEPTED else None
            file = partial(_file_receipt, run, self._mode, self.write.intent.index, outcome)
            self._filing = run.store_set.threads.lasting_erasures.start(file)


def forward(stores: StoreSet, call: Call, send: Callable[[], Any]) -> Any:
    """Take a call of a wrapped client through the gate to its store."""
    with span("write", effect=call.effect):
        admitted = InterceptedCall(stores, stores.choose(), call)
        try:
            return admitted.forward(send)
        finally:
            if admitted.write.governed.may_be_frozen:
                stores.ledger.flush()


async def aforward(stores: StoreSet, call: Call, send: Callable[[], Awaitable[Any]]) -> Any:
    """`forward`, without blocking the loop."""
    stores.adopt_loop()
    with span("write", effect=call.effect):
        admission = stores.threads.calls.start(lambda: InterceptedCall(stores, stores.choose(), call))
        try:
            admitted = await asyncio.wrap_future(admission)
        except asyncio.CancelledError:
            admission.add_done_callback(_never_sent)
            raise
        try:
            return await admitted.then_receipt(admitted.write.asend(send))
        finally:
            if admitted.write.governed.may_be_frozen:
                await stores.threads.calls.run(stores.ledger.flush)


def _never_sent(admission: Future[InterceptedCall]) -> None:
    if not admission.exception():
        admission.result().write.abandon(Status.REJECTED, "CancelledError")


def _file_receipt(run: ErasureRun, mode: OnDelete, write: int, outcome: Outcome) -> Receipt | None:
    stores, own = run.store_set, run.stores[0]
    try:
        with acting_as(**run.actor):
            if mode is OnDelete.FORGET and outcome.status in (Status.APPLIED, Status.ACCEPTED):
                scope = Scope.erasure(stores.person(run.person.ids), run.scope.requested_by)
                everywhere = [own if each.instance == own.instance else each for each in stores]
                return stores.announce(erase(ErasureRun(stores, scope, run.timeout, everywhere)))
            return stores.announce(finish_callers_delete(run, write, outcome))
    except Exception as error:
        logger.error("Quietus could not file a receipt for a delete (%s)", error_class(error))
        return None


def _list_before_delete(stores: StoreSet, governed: GovernedStore, call: Call) -> None:
    """Record what the listing shows before a delete that names no object. An erasure must account for it."""
    if call.subjects and not (call.wildcard or governed.store.lists_completely):
        scope = Scope.store_delete(
            Person.named(stores.ledger, [governed], call.subjects), "system", purges=False
        )
        prepare_for_callers_delete(ErasureRun(stores, scope, DEFAULT_TIMEOUT, [governed]), scope.of)


def _with_owner(governed: GovernedStore, call: Call) -> Call:
    """Name the subject of a delete by a minted id, which only the store can trace to a person."""
    if not call.subjects:
        with suppress(Exception):  # The call itself will tell its caller what is wrong with the store.
            return replace(call, subjects=tuple(filter(None, governed.store.owners(call.objects).values())))
    return call


def _names_one_person(call: Call) -> bool:
    try:
        return len(call.subjects) == 1 and bool(subject_text(call.subjects[0]))
    except InvalidSubjectError:
        return False

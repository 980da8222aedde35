"""A user's call on its way through, from any door: admit, forward, settle, conclude.

The store's own delete of a subject gets a receipt as well. It is the user's call, so nothing that
goes wrong with the receipt changes its result. And nothing is fenced, purged or shredded until the
store has accepted it, since only the store can check the caller's credentials.
"""

import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import partial

from ..adapters.calls import Call, Effect, Outcome, Status, error_class
from ..adapters.store import Store
from .actor import acting_as
from .concurrency import start
from .erasure.drain import follow
from .erasure.procedure import erase
from .erasure.run import Claim, Inquiry
from .erasure.store_run import Visit
from .errors import InvalidSubjectError
from .gate.intents import admit
from .gate.queued import keep_asking
from .receipts.receipt import Kind, Receipt
from .state.fence import Person
from .stores import GovernedStore
from .subjects import subject_text

QUICK_SECONDS = 2

logger = logging.getLogger("quietus")


class OnDelete(StrEnum):
    OBSERVE = "observe"
    PURGE = "purge"
    FORGET = "forget"


@dataclass(frozen=True)
class DeletePolicy:
    mode: OnDelete
    all_stores: Sequence[GovernedStore]
    timeout: float
    announce: Callable[[Receipt], Receipt]
    filings: set[Future[Receipt | None]] = field(default_factory=set)
    """The receipts that are still being made."""


class Passage:
    def __init__(
        self,
        governed: GovernedStore,
        call: Call,
        policy: DeletePolicy,
        actor: str | None = None,
        caller: Store | None = None,
    ) -> None:
        """Blocks until the intent is durable, or raises why the call must not be forwarded.

        `caller` is the store under the caller's own credentials, if they are not the configured ones.
        """
        if caller:
            governed, our_project = governed.through(caller)
            if not our_project:  # That the store accepts a stranger gives them no say over our data.
                policy = replace(policy, mode=OnDelete.OBSERVE)
        call = _with_its_owner(governed, call)
        self._policy, self._actor = policy, actor
        self._outcome = Outcome(Status.INDETERMINATE)
        self.settled = False
        self._inquiry: Inquiry | None = None
        if _deletes_one_person(call):
            with acting_as(actor=actor):
                self._inquiry = self._take_inventory(governed, call)
        self.write = admit(governed, call, actor)

    def settle(self, outcome: Outcome) -> None:
        """Does not block."""
        self._outcome, self.settled = outcome, True
        self.write.settle(outcome)
        if outcome.task and self.write.call.effect.adds:
            governed = self.write.governed
            ask = partial(follow, governed, self.write.intent, reopen=False)
            keep_asking(ask, governed.store.settle_after or 0)

    @property
    def owes_receipt(self) -> bool:
        return self._inquiry is not None and self._outcome.status is not Status.REJECTED

    def conclude(self) -> None:
        """Blocks while the subject is read back, but only briefly if the store has queued the delete."""
        if filing := self.conclude_later():
            wait([filing], QUICK_SECONDS if self._outcome.status is Status.ACCEPTED else None)

    def conclude_later(self) -> Future[Receipt | None] | None:
        """None if no receipt is owed. The process does not exit before one that is owed has been filed."""
        if not self._inquiry or not self.owes_receipt:
            return None
        filing = start(partial(self._try_to_file, self._inquiry), daemon=False)
        self._policy.filings.add(filing)
        filing.add_done_callback(self._policy.filings.discard)
        return filing

    def _try_to_file(self, inquiry: Inquiry) -> Receipt | None:
        try:
            with acting_as(**inquiry.attribution):
                return self._policy.announce(self._file(inquiry))
        except Exception as error:
            logger.error("Quietus could not file a receipt for a delete (%s)", error_class(error))
            return None

    def _take_inventory(self, governed: GovernedStore, call: Call) -> Inquiry:
        person = Person.named(governed.ledger, [governed], call.subjects)
        inquiry = Inquiry(governed.ledger, [governed], person, self._policy.timeout)
        inquiry.drain.let_others_report(time.monotonic() + min(QUICK_SECONDS, self._policy.timeout / 2))
        inquiry.drain.wait(time.monotonic())
        inquiry.begin_round()
        of = Kind.ERASURE if self._policy.mode is OnDelete.FORGET else Kind.STORE_DELETE
        inquiry.in_each_store(lambda visit: visit.take_inventory(of))
        return inquiry

    def _file(self, inquiry: Inquiry) -> Receipt:
        policy, outcome, requested_by = self._policy, self._outcome, self._actor or "system"
        mode = policy.mode if outcome.status in (Status.APPLIED, Status.ACCEPTED) else OnDelete.OBSERVE
        ledger, own = inquiry.ledger, inquiry.stores[0]
        stores = [own if each.instance == own.instance else each for each in policy.all_stores]
        if mode is OnDelete.FORGET:
            person = Person.named(ledger, stores, inquiry.person.ids).with_earlier_aliases(ledger, stores)
            return erase(Inquiry(ledger, stores, person, policy.timeout), requested_by)
        blindness = inquiry.visits[0].blindness()

        def read_back(visit: Visit) -> None:
            visit.note_delete([outcome], blindness)
            # What the subject has added since the delete is theirs to keep.
            visit.read_back(
                purges=lambda copy: mode is OnDelete.PURGE and (copy.residue or not inquiry.written_since()),
                patient=outcome.status is Status.ACCEPTED,
            )

        inquiry.own_writes.add(self.write.intent.index)
        inquiry.begin_round(timeout=policy.timeout)
        inquiry.in_each_store(read_back)
        return inquiry.sign(Claim(Kind.STORE_DELETE, Kind.STORE_DELETE, requested_by))


def _with_its_owner(governed: GovernedStore, call: Call) -> Call:
    """A store that mints ids deletes a person by one, and only the store can say who that is."""
    if call.effect is Effect.DELETE_SUBJECT and not call.subjects:
        with suppress(Exception):  # The call itself will tell its caller what is wrong with the store.
            return replace(call, subjects=tuple(filter(None, governed.store.owners(call.objects).values())))
    return call


def _deletes_one_person(call: Call) -> bool:
    if call.effect is not Effect.DELETE_SUBJECT or len(call.subjects) != 1:
        return False
    try:
        subject_text(call.subjects[0])
    except InvalidSubjectError:
        return False
    return True

"""An erasure narrowed to some of a subject's memories: the same steps, and no fence.

The delete passes the write gate like anyone's, so a hold stops it and the log names its objects.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from ...adapters.calls import Call, Effect, ObjectId, Outcome, Status
from ...adapters.copies import Attribution, SubjectQuery
from ...ledger import Ledger
from ...ledger.tlog.entry import Entry
from ...ledger.transaction import View
from ..errors import LegalHoldError
from ..gate.intents import admit
from ..receipts.receipt import Kind, Receipt
from ..state.fence import Person
from ..state.subject_log import Past
from ..stores import GovernedStore
from ..subjects import ANYBODY
from .drain import Drain
from .run import Claim, Inquiry
from .store_run import Visit

OPERATIONS = {Kind.MEMORY: "forget_memory", Kind.RETENTION: "retention"}


@dataclass(frozen=True)
class Part:
    owner: str
    """The subject's reference. `ANYBODY` if neither the ledger nor a store knows the objects."""
    subject: str
    """Empty if it is not known."""
    objects: Mapping[GovernedStore, Collection[ObjectId]]


def erase_part(ledger: Ledger, part: Part, kind: Kind, requested_by: str, timeout: float) -> Receipt:
    inquiry = _PartInquiry(ledger, part, timeout)
    inquiry.drain.wait(inquiry.halfway())
    visits = [_PartVisit(each, part, OPERATIONS[kind], inquiry) for each in part.objects]
    inquiry.visits = list(visits)
    inquiry.in_each_store(_clear)
    deletes = sorted(index for visit in visits for index in visit.own_writes)
    if not deletes and (refusal := next((visit.refusal for visit in visits if visit.refusal), None)):
        raise refusal
    return inquiry.sign(Claim(kind, kind, requested_by, extra={"deletes": deletes}))


def _clear(visit: Visit) -> None:
    visit.take_inventory(Kind.MEMORY)
    visit.delete()
    visit.read_back(purges=lambda copy: visit.delete_called, patient=visit.delete_called)


class _PartVisit(Visit):
    def __init__(self, governed: GovernedStore, part: Part, operation: str, inquiry: Inquiry) -> None:
        super().__init__(governed, (), inquiry.deadline)
        self.classes = governed.store.memory_copies()
        self.refusal: LegalHoldError | None = None
        objects, self._ownerless = tuple(part.objects[governed]), part.owner == ANYBODY
        self._call = Call(operation, Effect.DELETE, objects=objects, anybody=self._ownerless)
        self._actor = inquiry.attribution.get("actor")
        self._search = SubjectQuery(
            part.subject, lambda *_: Attribution(set(), set()), inquiry.deadline, known=set(objects)
        )
        self._searches = {part.owner: self._search}

    def delete(self) -> None:
        store = self.governed.store
        unheard_of = self._ownerless and not any(look.shows_data for look in self.before.values())
        if unheard_of or self.called_off or not store.deletes_memories:
            return
        try:
            write = admit(self.governed, self._call, self._actor)
        except LegalHoldError as refusal:
            self.refusal = refusal
            return
        self.own_writes.add(write.intent.index)
        self.delete_called, outcome = True, Outcome(Status.INDETERMINATE)
        try:
            outcome = store.delete_memories(self._search)
        except Exception as error:
            outcome = store.failure(self._call, error)
        finally:
            write.settle(outcome)
        self.note_delete([outcome], None)

    def _recall(self) -> None:
        """The subject's other objects are no part of this."""

    def _seal(self, of: Kind) -> None:
        if not self._ownerless:  # Record no owner for it: it may belong to someone under a hold.
            super()._seal(of)


class _PartDrain(Drain):
    def _concerns(self, write: Entry) -> bool:
        """An add makes other memories. Any update counts, since an id has several spellings."""
        return write["effect"] != Effect.WRITE and super()._concerns(write)


class _PartInquiry(Inquiry):
    def __init__(self, ledger: Ledger, part: Part, timeout: float) -> None:
        super().__init__(ledger, list(part.objects), Person((part.subject,), (part.owner,)), timeout)
        self.drain = _PartDrain(ledger, self.person.refs, self.stores)
        self._objects = {ref for refs in part.objects.values() for ref in refs}

    def may_land(self, claim: Claim, later: list[Entry]) -> list[Entry]:
        return self.drain.unsettled + later

    def not_covered(self) -> list[str]:
        return [
            name for each in self.stores for name in (*each.store.not_covered, *each.store.memory_not_covered)
        ]

    def past(self, view: View) -> Past:
        references = {view.vault.reference(*ref) for ref in self._objects}
        return Past(self.person.refs, _about(references, view.trail(self.person.refs)))


def _about(objects: set[str], trail: Sequence[Entry]) -> Iterator[Entry]:
    """The trail as if the subject had these objects alone. Our own deletes prove nothing gone."""
    writes = {e.get("settles", e.index) for e in trail if not objects.isdisjoint(e.get("objects", ()))}
    first = min(writes, default=None)
    for entry in trail:
        if entry.get("settles", entry.index) in writes:
            ours = entry.get("op") in OPERATIONS.values()
            named = [] if ours else list(objects.intersection(entry.get("objects", ())))
            yield Entry(entry.index, {**entry.fields, "objects": named})
        elif not writes.isdisjoint(entry.get("deletes", ())) or (
            entry.type == "inventory" and first is not None and entry.index > first
        ):
            yield entry

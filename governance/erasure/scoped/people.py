"""The people whom a scope's erasure touches: who they are, which of their writes it waits for, and what
their own logs are told."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from ....adapters.calls import Call, Effect, ObjectId
from ....ledger import Ledger
from ....ledger.transaction import Transaction, View
from ....ledger.vault.vault import StoredObject
from ...gate.parts import named_by
from ...log.entries import ReceiptEntry, WriteEntry, place_of
from ...log.reports import Verdict
from ...receipts.receipt import Receipt
from ...state.holds import holds_on, holds_within
from ...state.kept_content import erase_kept
from ...state.members import Members
from ...state.subject_log import SubjectLog
from ...stores.governed import GovernedStore
from ...subjects import ANYBODY, NOBODY, SubjectRef
from ..drain import Drain
from ..store_run import StoreErasure
from .share import ScopeErasure

_COVERED = ("rows_without_a_user", "shared_graphs")
"""What a user's erasure leaves, and a scope's does not."""


@dataclass(frozen=True)
class Touched:
    """What the log and the stores have shown of a scope so far."""

    members: Members
    shares: Sequence[ScopeErasure]

    @classmethod
    def of(cls, members: Members, shares: Iterable[StoreErasure]) -> "Touched":
        return cls(members, [each for each in shares if isinstance(each, ScopeErasure)])

    @property
    def refs(self) -> list[SubjectRef]:
        return sorted({*self.members.people, *(ref for share in self.shares for ref in share.people)})

    @property
    def count(self) -> int:
        return len(set(self.refs) - {NOBODY})

    @property
    def ids(self) -> list[str]:
        known = self.members.ids | {ref: each for share in self.shares for ref, each in share.people.items()}
        return sorted(filter(None, map(known.get, self.refs)))

    @property
    def objects(self) -> set[ObjectId]:
        return {each for share in self.shares for each in share.listed}

    def holds(self, view: View) -> list[str]:
        """Return the holds that keep any of the scope's data, other than those on the scope itself."""
        objects = {view.vault.reference(*each) for each in self.objects}
        return holds_within(view, self.members.ref, self.refs, objects)

    def named(self) -> list[SubjectRef]:
        """Return whom the listed rows name in a store's `subject_fields`. Their holds count too."""
        calls = ((e.governed, Call("forget", Effect.DELETE, objects=tuple(e.listed))) for e in self.shares)
        return sorted({ref for each, call in calls if call.objects for ref in named_by(each, call).at_risk})

    def drain(self, stores: Sequence[GovernedStore]) -> Drain:
        """Return the drain for a scope that has just been fenced."""
        self.members.catch_up(self.refs)
        with stores[0].ledger.read() as view:
            objects = {view.vault.reference(*each) for each in self.objects}
        return drain_for(stores, self.members, self.refs, objects)

    def record_sightings(self, ledger: Ledger) -> None:
        """Name in the scope's log each instance that was written to, so that its receipts wait for all."""
        members = self.members
        members.catch_up()
        places = {share.governed.place for share in self.shares if share.listed}
        with ledger.read() as view:
            log = SubjectLog.read(view, [members.ref])
        known = log.last_sightings | {
            each: max(at, log.last_sightings.get(each, -1)) for each, (at, _) in log.last_reports.items()
        }
        fields = {"subjects": [members.ref], "of": "sighting", "shown": False, "missed": [], "visible": {}}
        new = [
            instance
            for instance, index in members.last_writes(places).items()
            if known.get(instance, -1) < index
        ]

        def record(transaction: Transaction) -> None:
            for instance in new:
                transaction.append("inventory", instance=instance, found={"writes": 1}, **fields)

        if new:
            ledger.commit(record)

    def stored_objects(self) -> dict[str, list[StoredObject]]:
        """Return what was listed at each place. A store that fails now is left to the inventory."""
        found = {}
        for share in self.shares:
            with suppress(Exception):
                found[share.governed.place] = share.stored_objects()
        return found

    def block(self, earlier: Sequence[ReceiptEntry]) -> dict[str, object]:
        """Return what a receipt signs of the scope. One that finds nobody left repeats the last count."""
        last = earlier[-1].scope if earlier else None
        return {"field": self.members.scope.field, "people": self.count or (last.people if last else 0)}

    def not_covered(self, governed: GovernedStore) -> list[str]:
        own = (name for e in self.shares if e.governed is governed for name in e.reader.copies.not_covered)
        general = (name for name in governed.store.not_covered if name not in _COVERED)
        return [*general, *own, "other_data_of_its_people"]

    def tell_people(self, transaction: Transaction, receipt: Receipt, deletes: Collection[int]) -> None:
        """Erase what the ledger keeps of the scope's text, and name the receipt in each person's log."""
        scope, people = self.members.ref, self.refs
        places = {share.governed.place for share in self.shares if share.delete_called}
        if not (people and places) or self.holds(transaction) or holds_on(transaction, [scope]):
            return
        erased = {transaction.vault.reference(*each) for each in self.objects} | self.members.references
        for ref in filter(transaction.vault.has_content, people):
            for write in SubjectLog.read(transaction, [ref]).writes.values():
                intent, named = write.intent, erased.intersection(write.objects)
                may_be_in = not (write.objects or self.members.records(intent))
                if (
                    intent.kept
                    and intent.place in places
                    and (named or may_be_in or scope in (intent.scopes or ()))
                ):
                    erase_kept(transaction, ref, intent.index, named)
        doubted = {place_of(each.instance) for each in receipt.stores if each.verdict is not Verdict.VERIFIED}
        transaction.append(
            "scope_erasure",
            subjects=people,
            id=receipt.certificate.certificate_id,
            verdict=receipt.verdict,
            deletes=sorted(deletes),
            verified_at=sorted(places - doubted),
        )


def drain_for(
    stores: Sequence[GovernedStore],
    members: Members,
    people: Collection[SubjectRef],
    objects: Collection[str] = (),
) -> Drain:
    """Return a drain of the writes that may land in the scope. `objects` are those that a store has shown."""
    references = members.references.union(objects)
    touched, places = {*people, ANYBODY}, {each.place for each in stores if each.store.has_scopes}

    def may_land(write: WriteEntry) -> bool:
        if members.ref in (write.scopes or ()):
            return True
        if write.effect is not Effect.WRITE:  # It may copy one of the scope's memories to a history.
            is_about = not write.objects or not references.isdisjoint(write.objects)
            return is_about and not touched.isdisjoint(write.subjects)
        return write.place in places and not members.records(write)

    return Drain(stores, [members.ref, *people], only=may_land)

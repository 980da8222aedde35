"""One store's share of a scope's erasure."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from ....adapters.calls import Call, Effect, ObjectId
from ....adapters.copies import CopyClass, SubjectQuery
from ....ledger.transaction import Transaction
from ....ledger.vault.vault import StoredObject
from ...errors import LegalHoldError
from ...log.reports import Kind, ReasonCode
from ...state.holds import holds_within, refuse_under_hold
from ...state.members import Members
from ...state.scopes import index_in_scope, objects_in_scope
from ...state.subject_log import SubjectLog
from ...stores.governed import GovernedStore
from ...subjects import NOBODY, SubjectRef, subject_ref
from ...tracing import traced
from ..observations import Observation
from ..reading import StoreReader, failed
from ..reasons import Reason
from ..scope import Scope
from ..store_run import StoreErasure


class ScopeReader(StoreReader):
    def __init__(
        self, governed: GovernedStore, scope: Scope, members: Members, deadline: float, *, may_write: bool
    ) -> None:
        super().__init__(governed, scope, deadline, may_write=may_write)
        self._members, self.asked = members, members.query(governed.place)
        self.query = SubjectQuery("", governed.attribute_to(None), deadline, may_write)
        self.copies = governed.store.scope_copies(self.asked)
        self.classes, self.queries = self.copies.classes, {members.ref: self.query}
        self.listings, self.needs_accounting = {self.classes[0].name}, False
        self.progress = type(self.progress)(governed, self.queries if may_write else {})
        self._has_shown_data = False

    def load(self) -> None:
        governed, members = self._governed, self._members
        self.query.known.update(ObjectId(each.kind, each.id) for each in members.objects(governed.place))
        with governed.ledger.read() as view:
            self.query.known.update(objects_in_scope(view, members.ref, governed.place))
            inventories = SubjectLog.read(view, [members.ref]).inventories(governed.place)
            self.progress.load(view)
        self._has_shown_data |= any(self.listings & each.found.keys() for each in inventories)

    def read(self, copy: CopyClass) -> Observation:
        """Read a class. A store that never showed what the log holds as live may be another one."""
        seen, governed = super().read(copy), self._governed
        if copy.name in self.listings:
            self._has_shown_data |= seen.shows_data
            is_proven = self._has_shown_data or (
                governed.store.lists_completely and governed.store.location_is_identity
            )
            if not (seen.doubt or is_proven) and self._members.has_live_objects(governed.place):
                return replace(seen, doubt=Reason(ReasonCode.NOTHING_SHOWN))
        return seen


class ScopeErasure(StoreErasure):
    reader: ScopeReader

    def __init__(
        self, governed: GovernedStore, scope: Scope, members: Members, deadline: float, *, may_write: bool
    ) -> None:
        reader = ScopeReader(governed, scope, members, deadline, may_write=may_write)
        super().__init__(governed, scope, deadline, may_write=may_write, in_batch=False, reader=reader)
        self._members = members

    @property
    def people(self) -> dict[SubjectRef, str]:
        """The users of the rows that the store has shown. Rows without a user have an empty id."""
        return {self._ref_of(each): each or "" for each in set(self.reader.asked.owners.copy().values())}

    @property
    def listed(self) -> set[ObjectId]:
        return {each for seen in self.before.values() for each in seen.objects}

    @traced("inventory")
    def take_inventory(self, of: Kind) -> None:
        """Seal the ids of what was found under the scope, and each memory's under its owner too."""
        with self.reader.taking_inventory():
            self.look(every_class=False)
        found = {name: seen.count for name, seen in self.before.items() if seen.count}
        if not found or self.cancelled:
            return
        governed, ref = self.governed, self._members.ref
        try:
            objects = self.stored_objects()
        except Exception as error:
            self.before = dict.fromkeys(self.before, Observation(None, failed(error)))
            return
        owners, owned = self.reader.asked.owners, defaultdict(list)
        for each in objects:
            if each.kind in governed.store.memory_kinds and (key := ObjectId(each.kind, each.id)) in owners:
                owned[self._ref_of(owners[key])].append(each)

        def record(transaction: Transaction) -> None:
            governed.index(transaction, owned)
            index_in_scope(transaction, ref, governed.place, objects)
            fields = {"subjects": [ref], "instance": governed.instance, "shown": self.shows_data}
            transaction.append("inventory", of=of, found=found, missed=[], visible={}, **fields)

        governed.ledger.commit(record)

    def stored_objects(self) -> list[StoredObject]:
        """Return the listed objects, each with the replica that made it, where anybody knows that."""
        governed, listed = self.governed, self.listed
        recorded = {(e.kind, e.id): e.origin for e in self._members.objects(governed.place, listed)}
        is_shared = any(each != governed.instance for each in self._members.last_writes([governed.place]))
        found = (
            replace(e, origin=e.origin or recorded.get((e.kind, e.id))) for e in governed.with_origins(listed)
        )
        # A version that was not made here is put down to a recorded write elsewhere, if there is one.
        return [each for each in found if each.origin or not (is_shared and each.kind == "version")]

    @traced("delete")
    def delete(self, actor: str | None) -> None:
        """Delete through the gate, so that each owner's log says which of their memories went."""
        self.inventory_failure = self.unlisted_ids
        if self.inventory_failure or self.cancelled or not (delete := self.reader.copies.delete):
            return
        send, objects = partial(delete, self.reader.query), self._owned_memories()
        try:
            self._refuse_if_held(actor)
            call = Call("forget", Effect.DELETE, objects=tuple(objects))
            self.delete_outcomes = [self._send(call, send, actor, recorded=bool(objects))]
        except LegalHoldError as refusal:
            self.refusal = refusal

    def _owned_memories(self) -> Sequence[ObjectId]:
        governed, listed, owned = self.governed, self.listed, []
        with governed.ledger.read() as view:
            for kind in governed.store.memory_kinds:
                ids = [each.id for each in listed if each.kind == kind]
                owned += [ObjectId(kind, key) for key in view.vault.owners(kind, ids, governed.place)]
        return sorted(owned)

    def _refuse_if_held(self, actor: str | None) -> None:
        """Raise if a hold keeps what was found: a person with only chat turns never meets the gate."""
        ledger, ref = self.governed.ledger, self._members.ref
        with ledger.read() as view:
            objects = {view.vault.reference(*each) for each in self.listed}
            holds = holds_within(view, ref, {*self.people, *self._members.people}, objects)
        if holds:
            fields = {"subjects": [ref], "op": "forget", **({"actor": actor} if actor else {})}
            raise ledger.commit(lambda transaction: refuse_under_hold(transaction, holds, **fields))

    def _ref_of(self, user: str | None) -> SubjectRef:
        return subject_ref(self.governed.ledger, user) if user else NOBODY

"""A person's rows under other users, as a further part of each copy class that an erasure reads and purges.

They are deleted as chosen memories of their own user's, through the gate. So that user is not fenced, their
log shows the delete, and a hold on them, or on anyone else whom a row names, keeps the row.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from ...adapters.calls import Call, Effect, ObjectId
from ...adapters.copies import Attribution, CopyClass, Doubt, ReadResult, RowForm, SubjectQuery
from ...adapters.rights.fields import SPEAKER, Fields, Row, people_in, scope_of
from ...ledger.transaction import Transaction, View
from ..actor import actor_fields
from ..errors import LegalHoldError
from ..gate.intents import admit
from ..gate.scope_holds import survey_held_scopes
from ..log.entries import SubjectFieldsEntry, WriteEntry, read_entry
from ..log.reports import Kind
from ..receipts.coverage import SEEN_AS_SPEAKER
from ..state.holds import all_holds, holds_on
from ..state.kept_content import body_name, text_name
from ..state.subject_log import MEMORY_ERASURES, SubjectLog
from ..state.ties import people_in_turns, people_tied_to
from ..stores.fields import setting_of
from ..stores.governed import GovernedStore
from ..subjects import NOBODY, SubjectRef, subject_ref
from .finding import Findings, Memory, find

REVIEW_CLASS = "inferred_memories"


@dataclass
class _Share:
    """What is known of one of the person's ids."""

    found: Findings
    held: frozenset[ObjectId] = frozenset()
    is_recorded: bool = False
    queries: dict[tuple[str | None, bool], SubjectQuery] = field(default_factory=dict)
    """By user, or None for the calls' copies, and by whether a hold keeps the rows."""


class FiledRows:
    def __init__(self, governed: GovernedStore, queries: Mapping[SubjectRef, SubjectQuery]) -> None:
        """`queries` are the person's own, one for each id. With none, nothing is read or purged."""
        self._governed, self._queries = governed, queries
        self._is_possible = bool(queries and governed.store.fields())
        self._own_ids, self._actor = {each.subject for each in queries.values()}, actor_fields().get("actor")
        self._setting: SubjectFieldsEntry | None = None
        self._shares: dict[SubjectRef, _Share] = {}
        self._refused: set[ObjectId] = set()
        """The memories whose delete the gate has refused."""
        self._seen_as_speaker = self._is_loaded = False
        self.objects: set[ObjectId] = set()
        """All that has been found to be the person's."""

        if self._is_possible:
            with governed.ledger.read() as view:
                self._setting = setting_of(view, governed.place)

    @property
    def own_classes(self) -> list[CopyClass]:
        """The class that only such a store has. It never has rows: they may be another speaker's."""
        return [CopyClass(REVIEW_CLASS, lambda _: ReadResult(), lambda _: None)] if self._setting else []

    @property
    def is_in_use(self) -> bool:
        return self._setting is not None

    def load(self) -> None:
        """Begin to read them. A probe of the store's health does without."""
        self._is_loaded = True

    def read(self, copy: CopyClass, ref: SubjectRef, *, is_first: bool) -> Iterator[ReadResult]:
        """Read the person's part of a class. A read of the first class looks for their rows anew."""
        if not (self._setting and self._is_loaded):
            return
        share = self._look(ref) if is_first else self._share(ref)
        if copy.name == REVIEW_CLASS:
            yield ReadResult(doubt=Doubt.AWAITS_REVIEW if share.found.to_review else None)
            return
        if share.found.has_unclaimed and copy.name == self._classes[1].name:
            yield ReadResult(doubt=Doubt.UNCLAIMED)
        for own, query, is_held in self._parts_of(copy, ref, share):
            if is_first:
                rows = [row for key in query.ids("memory") if (row := share.found.theirs[key].row)]
                result = ReadResult(rows, [ObjectId("memory", row["id"]) for row in rows])
            else:
                result = own.find(query)
                self._queries[ref].forms.update(query.forms & {RowForm.CLEAR})
            self.objects.update(result.objects)
            yield replace(result, doubt=Doubt.HELD_FOR_ANOTHER) if is_held and result.rows else result

    def delete(self, *, has_turn: bool, is_cancelled: Callable[[], bool]) -> None:
        """Delete each user's live memories of the person's. Try them all, then raise the first error."""
        errors = []
        for ref in self._queries if self._setting else ():
            share = self._recorded(ref)
            for (user, is_held), query in list(share.queries.items()):
                if user is not None and not is_held and not is_cancelled():
                    try:
                        self._delete_memories(share, query, has_turn=has_turn)
                    except LegalHoldError:  # Placed a moment ago.
                        self._refused |= query.known
                        self._look(ref)
                    except Exception as error:
                        errors.append(error)
        if errors:
            raise errors[0]

    def purge(self, copy: CopyClass) -> None:
        for ref in self._queries if self._setting else ():
            share = self._share(ref) if copy.residue else self._recorded(ref)
            parts = [(own, query) for own, query, is_held in self._parts_of(copy, ref, share) if not is_held]
            for own, query in parts:
                if own.purge:
                    own.purge(query)

    def look_for_speaker(self) -> None:
        """Note whether other users' rows have the person as their speaker, unless that makes them theirs."""
        if self._is_possible and not (self._setting and SPEAKER in self._setting.fields):
            self._seen_as_speaker = any(
                self._fields.speaks_elsewhere(each.subject, self._own_ids) for each in self._queries.values()
            )

    def references(self, view: View) -> set[str]:
        """Return the references of the person's memories, from which others may have been derived."""
        shares = list(self._shares.values())
        return {view.vault.reference("memory", key) for share in shares for key in share.found.theirs}

    @property
    def not_covered(self) -> Iterator[str]:
        store, found = self._governed.store, [share.found for share in list(self._shares.values())]
        if self._seen_as_speaker:
            yield SEEN_AS_SPEAKER
        if self._setting and self._setting.older:
            yield "calls_before_subject_fields"
        if any(each.has_decided for each in found):
            yield "inferred_memories_kept"
        if any(each.theirs or each.calls or each.parts for each in found):
            yield "replies_in_shared_conversations"
            yield from self._fields.not_covered
            if store.sealing and store.sealing.keys:
                yield "rows_sealed_under_another_key"

    @cached_property
    def _fields(self) -> Fields:
        fields = self._governed.store.fields()
        assert fields
        return fields

    @cached_property
    def _classes(self) -> tuple[dict[str, CopyClass], CopyClass]:
        """Return the classes of chosen memories, and that of the calls, which spares others' turns."""
        calls = self._fields.call_copies()
        return {
            each.name: each for each in self._governed.store.memory_copies() if each.name != calls.name
        }, calls

    def _parts_of(
        self, copy: CopyClass, ref: SubjectRef, share: _Share
    ) -> Iterator[tuple[CopyClass, SubjectQuery, bool]]:
        """Yield each class and query that reads a part of the person's rows in a class, and if it is held."""
        of_memories, of_calls = self._classes
        for (user, is_held), query in list(share.queries.items()):
            query.deadline = self._queries[ref].deadline
            if copy.name == of_calls.name:
                if user is None or self._fields.calls_name_memories:
                    yield of_calls, query, is_held
            elif (own := of_memories.get(copy.name)) and (user is not None or copy.residue):
                yield own, query, is_held

    def _share(self, ref: SubjectRef) -> _Share:
        return self._shares.get(ref) or self._look(ref)

    def _look(self, ref: SubjectRef) -> _Share:
        """Find the rows. Each query is used again, since it keeps the traces of deleted rows."""
        main, earlier = self._queries[ref], self._shares.pop(ref, None)
        found = find(self._governed, self._fields, main.subject, self._own_ids, main.deadline)
        for key, memory in earlier.found.theirs.items() if earlier else ():
            if key in found.theirs and not found.theirs[key].row:  # Only its row said whose it was.
                found.theirs[key] = memory._replace(row=None)
        share = _Share(found, self._held(found, may_write=main.may_write) | self._refused)
        groups: dict[tuple[str | None, bool], set[ObjectId]] = defaultdict(set)
        for key, memory in found.theirs.items():
            groups[memory.user, ObjectId("memory", key) in share.held].add(ObjectId("memory", key))
        for each in found.calls:
            groups[None, each in share.held].add(each)
        for group, objects in groups.items():
            query = earlier.queries.get(group) if earlier else None
            query = query or SubjectQuery(group[0] or "", _nobodys, main.deadline, main.may_write)
            query.known = objects | {each for each in query.known if each.kind == "entity"}
            share.queries[group] = query
        share.is_recorded = bool(earlier and earlier.is_recorded and not found.is_new and not earlier.held)
        self._shares[ref] = share
        return share

    def _held(self, found: Findings, *, may_write: bool) -> frozenset[ObjectId]:
        if may_write and (found.theirs or found.calls) and survey_held_scopes(self._governed):
            return frozenset([*found.calls, *(ObjectId("memory", key) for key in found.theirs)])
        with self._governed.ledger.read() as view:
            if not all_holds(view):
                return frozenset()
            held = held_memories(self._governed, view, found.theirs)
            for key, row in found.calls.items():
                tied = people_in_turns(view, self._governed.place, [key.id])
                if row and holds_on(view, [*_people_of(self._governed, view, row), *tied]):
                    held.add(key)
        return frozenset(held)

    def _recorded(self, ref: SubjectRef) -> _Share:
        """Seal the ids of what was found before any of it is destroyed, and drop the ledger's own copies."""
        governed, share = self._governed, self._share(ref)
        found = share.found
        if share.is_recorded or not (
            found.is_new or found.theirs or found.to_review or found.calls or found.parts
        ):
            return share

        def record(transaction: Transaction) -> None:
            found.record(transaction, ref, governed)
            _erase_kept_content(transaction, found)

        governed.ledger.commit(record)
        share.is_recorded = True
        return share

    def _delete_memories(self, share: _Share, query: SubjectQuery, *, has_turn: bool) -> None:
        governed, theirs = self._governed, share.found.theirs
        if live := tuple(ObjectId("memory", key) for key in sorted(query.ids("memory")) if theirs[key].row):
            next(iter(self._classes[0].values())).find(query)  # It keeps what a search for their bytes needs.
            call = Call(MEMORY_ERASURES[Kind.MEMORY], Effect.DELETE, objects=live)
            write = admit(governed, call, self._actor, has_turn=has_turn)
            write.send(partial(governed.store.delete_memories, query))


def held_memories(governed: GovernedStore, view: View, memories: Mapping[str, Memory]) -> set[ObjectId]:
    """Return the memories that a hold keeps: on their user, on anyone tied to them, or on a tag."""
    if not all_holds(view):
        return set()
    tied, held = people_tied_to(view, governed.place, memories), set()
    owners = {each.owner for each in memories.values() if each.owner}
    may_be_held = {owner for owner in owners if holds_on(view, [owner])}
    for key, memory in memories.items():
        others = {*tied[key], *(_people_of(governed, view, memory.row) if memory.row else ())} - {
            memory.owner
        }
        if (
            memory.owner is None
            or holds_on(view, sorted(others), ())
            or (
                memory.owner in may_be_held
                and holds_on(view, [memory.owner], [view.vault.reference("memory", key)])
            )
        ):
            held.add(ObjectId("memory", key))
    return held


def _people_of(governed: GovernedStore, view: View, row: Row) -> list[SubjectRef]:
    setting, user = setting_of(view, governed.place), scope_of(row).get("user_id")
    named = people_in(row, setting.fields if setting else ())
    return [
        subject_ref(governed.ledger, user) if user else NOBODY,
        *(subject_ref(governed.ledger, e) for e in named),
    ]


def _erase_kept_content(transaction: Transaction, found: Findings) -> None:
    """Erase what `keep_content` has of the person's calls, under the keys of those calls' users."""
    vault, memories = transaction.vault, found.theirs | found.to_review
    calls = [read_entry(transaction, each.part_of, WriteEntry) for each in found.parts if each.part_of]
    owners = {*(each.subjects[0] for each in calls if each.kept), *(each.owner for each in memories.values())}
    theirs, touched = (_references(transaction, each) for each in (found.theirs, memories))
    indexes = {each.index for each in calls}
    for owner in (each for each in owners if each and vault.has_content(each)):
        if holds_on(transaction, [owner]):
            continue
        for index, write in SubjectLog.read(transaction, [owner]).writes.items():
            if write.intent.kept and (index in indexes or not touched.isdisjoint(write.objects)):
                vault.erase_content(owner, body_name(index))
                for reference in theirs.intersection(write.objects):
                    vault.erase_content(owner, text_name(index, reference))


def _references(view: View, ids: Collection[str]) -> set[str]:
    return {view.vault.reference("memory", key) for key in ids}


def _nobodys(*_: object) -> Attribution:
    return Attribution(set(), set())

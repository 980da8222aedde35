"""What the log knows of a scope: the writes that named it, and the people for whom they were made.

Entries are indexed by person, and not by scope. So the people are found by one pass over the log's bytes,
from the scope's last verified erasure on, and the rest is read from their own logs.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from datetime import UTC, datetime, timedelta
from functools import cached_property

from ...adapters.calls import Effect, ObjectId, Status
from ...adapters.rights.scopes import ScopeQuery
from ...ledger import Ledger
from ...ledger.tlog.entry import Entry
from ...ledger.vault.vault import StoredObject
from ..log.entries import (
    FenceEntry,
    WriteEntry,
    of_type,
    parse_as,
)
from ..subjects import ANYBODY, NOBODY, ScopeId, SubjectRef, subject_ref
from .scopes import recorded_since
from .subject_log import CLOCK_STEP, LoggedWrite, SubjectLog

_PAGE = 5000
LONGEST_CALL = timedelta(minutes=30)


class Members:
    def __init__(self, ledger: Ledger, scope: ScopeId) -> None:
        self._ledger, self.scope, self.ref = ledger, scope, subject_ref(ledger, scope)
        with ledger.read() as view:
            log = SubjectLog.read(view, [self.ref])
        self._erased_at = log.last_verified_erasure.index if log.last_verified_erasure else -1
        self._was_found = log.shows_data or self._erased_at >= 0
        self._read_to = self._erased_at + 1
        self._people = {ref for fence in of_type(log.entries, FenceEntry) for ref in fence.people}
        self._logs: dict[SubjectRef, SubjectLog] = {}
        self.catch_up()

    def catch_up(self, people: Collection[SubjectRef] = ()) -> None:
        """Read the entries that have come since, and the logs of these further people."""
        ledger, sought = self._ledger, self.ref.encode()
        ledger.flush()
        with ledger.read() as view:
            end, self._recorded_since = view.size(), recorded_since(view, self.scope.field)
        for start in range(self._read_to, end, _PAGE):
            with ledger.read() as view:
                page = view.bodies(start, end, _PAGE)
            for index, body in page:
                if sought in body and (entry := Entry.parse(index, body)).type == "write":
                    self._people.update(parse_as(entry, WriteEntry).subjects)
        self._read_to, self._people = end, self._people.union(people) - {ANYBODY, self.ref}
        self._logs = {ref: self._read_log(ref) for ref in sorted(self._people)}
        for name in ("writes", "references", "ids"):
            vars(self).pop(name, None)

    @cached_property
    def writes(self) -> list[LoggedWrite]:
        """The writes that named the scope, oldest first."""
        named = {e.intent.index: e for log in self._logs.values() for e in log.writes_in(self.ref)}
        return [named[index] for index in sorted(named)]

    @cached_property
    def references(self) -> set[str]:
        """The references of the objects that those writes made or changed."""
        return {reference for write in self.writes for reference in write.objects}

    @property
    def people(self) -> list[SubjectRef]:
        """Those who have written in the scope since it, or they, were last erased."""
        return [ref for ref, log in self._logs.items() if any(map(self._named_scope, self._unerased(log)))]

    @cached_property
    def ids(self) -> dict[SubjectRef, str]:
        """The id of each person of whom the vault still has one. Data without a user has an empty id."""
        with self._ledger.read() as view:
            found = {ref: "" if ref == NOBODY else view.vault.get_sealed(ref, "id") for ref in self._logs}
        return {ref: each for ref, each in found.items() if each is not None}

    def objects(self, place: str, further: Collection[ObjectId] = ()) -> list[StoredObject]:
        """Return the recorded objects at a place, and those of `further` that the same people have."""
        found = []
        for ref in self._logs:
            with self._ledger.read() as view:
                found += [
                    each
                    for each in view.vault.objects(ref, place)
                    if (each.kind, each.id) in further
                    or view.vault.reference(each.kind, each.id) in self.references
                ]
        return found

    def last_writes(self, places: Collection[str]) -> dict[str, int]:
        """Return, by instance, the index of the last write that may have left a copy of the scope's there.

        At these places, so may any add of the same people's that does not record its scopes.
        """
        last: dict[str, int] = {}
        for log in self._logs.values():
            is_member = False
            for write in self._unerased(log):
                intent = write.intent
                may_be_in = self._named_scope(write) or (
                    intent.effect is Effect.WRITE and intent.place in places and not self.records(intent)
                )
                is_member |= may_be_in
                copies_all = is_member and intent.effect is Effect.DELETE_SUBJECT
                if may_be_in or copies_all or not self.references.isdisjoint(intent.objects):
                    last[intent.instance] = max(intent.index, last.get(intent.instance, -1))
        return last

    def has_live_objects(self, place: str) -> bool:
        """Whether a store at this place should show one of the scope's objects, for all that the log says."""
        with self._ledger.read() as view:
            proven = view.fact(f"proven/{place}")
        since = max(self._erased_at, proven.index if proven else -1)
        adds = {write.intent.index for write in self.writes}
        return any(
            each.write in adds
            and each.index > max(since, log.last_verified_at(place), log.last_subject_delete(place))
            for log in self._logs.values()
            for each in log.recorded_objects(place)
        )

    def records(self, intent: WriteEntry) -> bool:
        """Whether the write's entry would name the scope, had the write been in it."""
        since = self._recorded_since
        return intent.scopes is not None and since is not None and intent.index > since

    def query(self, place: str) -> ScopeQuery:
        """Return the scope as an adapter is asked for it."""
        calls, outside = self._calls(place), dict[str, bool]()

        def adds_at(user: str, at: datetime) -> set[bool | None]:
            """An add that is long overdue counts only where no other explains the time."""
            running = [(start, is_in) for start, end, is_in in calls.get(user, ()) if start <= at <= end]
            recent = [each for each in running if at - each[0] <= LONGEST_CALL]
            return {is_in for _, is_in in recent or running}

        def are_outside(ids: Collection[str]) -> set[str]:
            new = set(ids) - outside.keys()
            outside.update(dict.fromkeys(new, False) | dict.fromkeys(self._outside(new), True))
            return {key for key in ids if outside[key]}

        scope = self.scope
        return ScopeQuery(
            scope.field,
            scope.value,
            self._was_found or bool(self.writes),
            list(self.ids.values()),
            adds_at,
            are_outside,
        )

    def _calls(self, place: str) -> dict[str, list[tuple[datetime, datetime, bool | None]]]:
        """Return, by user, when each add ran, and whether it was in the scope. None if that is not known."""
        calls, never = defaultdict(list), datetime.max.replace(tzinfo=UTC)
        for ref, user in self.ids.items():
            for write in self._logs[ref].writes_with_copies:
                intent, outcome = write
                if intent.effect is Effect.WRITE and intent.place == place and intent.part_of is None:
                    is_in = self._named_scope(write) or (False if self.records(intent) else None)
                    calls[user].append(
                        (intent.time + CLOCK_STEP, outcome.time + CLOCK_STEP if outcome else never, is_in)
                    )
        return calls

    def _outside(self, ids: set[str]) -> Iterator[str]:
        """Yield the memories whose add recorded its scopes, and did not name this one."""
        with self._ledger.read() as view:
            owners = view.vault.owners("memory", ids)
            references = {key: view.vault.reference("memory", key) for key in owners}
        logs: dict[str, set[str]] = {}
        for key, refs in owners.items():
            for ref in (each for each in refs if each not in logs):
                writes = self._read_log(SubjectRef(ref)).writes.values()
                adds = (e for e in writes if e.intent.effect is Effect.WRITE and self.records(e.intent))
                logs[ref] = {reference for add in adds for reference in add.made or ()}
            if references[key] not in self.references and any(references[key] in logs[ref] for ref in refs):
                yield key

    def _named_scope(self, write: LoggedWrite) -> bool:
        return self.ref in (write.intent.scopes or ()) and write.status is not Status.REJECTED

    def _unerased(self, log: SubjectLog) -> list[LoggedWrite]:
        since = max(self._erased_at, log.last_verified_erasure.index if log.last_verified_erasure else -1)
        return [write for write in log.writes_with_copies if write.intent.index > since]

    def _read_log(self, ref: SubjectRef) -> SubjectLog:
        with self._ledger.read() as view:
            return SubjectLog.read(view, [ref])

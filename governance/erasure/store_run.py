"""One store's share of one round of an erasure: inventory, delete, purge and read back.

It runs on a thread that may be left hanging, so it keeps whatever it learns as it comes, and a class
that it has not read back counts as timed out. Once it is cancelled, it changes nothing more.
"""

import time
from collections.abc import Callable, Sequence
from functools import partial

from ...adapters.calls import Call, Effect, ObjectId, Outcome, Status, error_class
from ...adapters.copies import Attribution, CopyClass, Doubt, ReadResult, SubjectQuery
from ...ledger.transaction import Transaction
from ..backoff import backoff_attempts
from ..errors import LegalHoldError
from ..gate.intents import admit
from ..log.reports import Kind, ReasonCode
from ..state.subject_log import MEMORY_ERASURES
from ..stores.governed import GovernedStore
from ..subjects import ANYBODY, SubjectRef, subject_ref
from .observations import NO_ANSWER_IN_TIME, Observation
from .reasons import Reason
from .scope import Scope

_ATTEMPTS = 3


class StoreErasure:
    def __init__(self, governed: GovernedStore, scope: Scope, deadline: float, *, may_write: bool) -> None:
        self.governed, self._scope, self._deadline = governed, scope, deadline
        store = governed.store
        self._queries: dict[SubjectRef, SubjectQuery] = {}
        if chosen := scope.selection:
            self.classes = store.memory_copies()
            self._queries[chosen.owner] = SubjectQuery(
                chosen.subject,
                lambda *_: Attribution(set(), set()),
                deadline,
                known=set(chosen.objects[governed]),
            )
        else:
            self.classes = store.copies()
            for subject in map(store.normalize_subject, scope.person.ids):
                ref = subject_ref(governed.ledger, subject)
                self._queries[ref] = SubjectQuery(subject, governed.attribute_to(ref), deadline, may_write)
        self.before = dict.fromkeys((copy.name for copy in self.classes), NO_ANSWER_IN_TIME)
        self.after = dict(self.before)
        self.objects_before: frozenset[ObjectId] = frozenset()
        self.inventory_failure: Reason | None = None
        self.own_writes: set[int] = set()
        """The log indexes of this share's own deletes."""
        self.delete_called = False
        self.delete_outcomes: Sequence[Outcome] | None = None
        self.refusal: LegalHoldError | None = None
        self.residue_held = False
        self.purge_errors: dict[str, str] = {}
        self.cancelled = False

    @property
    def shows_data(self) -> bool:
        return any(seen.shows_data for seen in self.before.values())

    @property
    def delete_ok(self) -> bool:
        outcomes = self.delete_outcomes
        return outcomes is not None and all(
            each.status in (Status.APPLIED, Status.ACCEPTED) for each in outcomes
        )

    @property
    def delete_error(self) -> str | None:
        return next((outcome.error for outcome in self.delete_outcomes or () if outcome.error), None)

    @property
    def unlisted_ids(self) -> Reason | None:
        """Why a class that lists ids could not be read, or None. A delete would lose those ids for good."""
        listings = (self.before[copy.name] for copy in self.classes if copy.gives_ids)
        return next((seen.doubt for seen in listings if seen.count is None), None)

    def load_known_objects(self) -> None:
        """Tell the adapter which objects the ledger knows to be the subject's."""
        if not self._scope.selection:
            with self.governed.ledger.read() as view:
                for ref, query in self._queries.items():
                    known = view.vault.objects(ref, self.governed.place)
                    query.known.update(ObjectId(item.kind, item.id) for item in known)

    def look(self) -> None:
        """Read every class, and record nothing."""
        self.load_known_objects()
        for copy in self.classes:
            for attempt in backoff_attempts(self._deadline):
                self.before[copy.name] = seen = self._read(copy)
                if seen.count is not None or attempt == _ATTEMPTS:
                    break
        self.objects_before = frozenset(each for query in self._queries.values() for each in query.known)

    def take_inventory(self, of: Kind) -> None:
        """Read every class, and seal the ids in the ledger before a delete destroys them."""
        self.look()
        governed, found = (
            self.governed,
            {name: seen.count for name, seen in self.before.items() if seen.count},
        )
        # A memory whose owner nobody knows is given none: it may belong to someone under a hold.
        if not found or self.cancelled or ANYBODY in self._queries:
            return
        listed = {each for seen in self.before.values() for each in seen.objects}
        try:
            objects = {
                ref: governed.with_origins(query.known & listed) for ref, query in self._queries.items()
            }
        except Exception as error:
            self.before = dict.fromkeys(self.before, Observation(None, _failed(error)))
            return
        fields = {"subjects": list(objects), "instance": governed.instance, "shown": self.shows_data}

        def record(transaction: Transaction) -> None:
            governed.index(transaction, objects)
            transaction.append("inventory", of=of, found=found, **fields)

        governed.ledger.commit(record)

    def delete(self, actor: str | None) -> None:
        """Delete through the store's own API."""
        store = self.governed.store
        if chosen := self._scope.selection:
            ownerless = chosen.owner == ANYBODY
            if store.deletes_memories and not self.cancelled and (self.shows_data or not ownerless):
                objects, operation = tuple(chosen.objects[self.governed]), MEMORY_ERASURES[self._scope.kind]
                call = Call(operation, Effect.DELETE, objects=objects, anybody=ownerless)
                try:  # It passes the gate like anyone's delete, so a hold stops it.
                    send = partial(store.delete_memories, self._queries[chosen.owner])
                    self.delete_outcomes = [self._send(call, send, actor, recorded=True)]
                except LegalHoldError as refusal:
                    self.refusal = refusal
            return
        self.inventory_failure = self.unlisted_ids
        if not self.inventory_failure:
            recorded = store.delete_leaves_copies and any(seen.count for seen in self.before.values())
            self.delete_outcomes = [
                self._send(
                    Call("forget", Effect.DELETE_SUBJECT, (query.subject,)),
                    partial(store.delete, query),
                    None,
                    recorded=recorded,
                )
                for query in self._queries.values()
                if not self.cancelled
            ]

    def read_back(self, may_purge: Callable[[CopyClass], bool], *, wait_for_delete: bool) -> None:
        """Purge, then read every class. With `wait_for_delete`, repeat while a delete may be running late."""
        self._await_tasks()
        for attempt in backoff_attempts(self._deadline if wait_for_delete else 0):
            for copy in self.classes:
                if copy.purge and may_purge(copy) and not self.inventory_failure and not self.cancelled:
                    self._purge(copy.name, copy.purge)
            for copy in self.classes:
                seen = self._read(copy)
                if self.cancelled:
                    return
                self.after[copy.name] = seen
            failed = any(seen.count is None for seen in self.after.values())
            removable = (
                each for each in self.classes if not each.remedy and (not each.purge or may_purge(each))
            )
            late = any(self.after[copy.name].count for copy in removable)
            hopeless = self.inventory_failure or self.delete_error or not late
            if not (late or failed) or (hopeless and attempt >= _ATTEMPTS):
                return

    def _read(self, copy: CopyClass) -> Observation:
        results: list[ReadResult] = []
        failure = None
        for query in self._queries.values():
            try:
                results.append(result := copy.find(query))
            except Exception as error:
                failure = _failed(error)
            else:
                query.known.update(result.objects)
        rows = tuple(row for result in results for row in result.rows)
        doubts = (Reason(ReasonCode(result.doubt)) for result in results if result.doubt)
        return Observation(
            None if failure and (not rows or copy.gives_ids) else len(rows),
            failure or next(doubts, None),
            frozenset(each for result in results for each in result.objects),
            any(result.rows and result.doubt is not Doubt.STRANGE_ANSWER for result in results),
            rows,
        )

    def _send(self, call: Call, send: Callable[[], Outcome], actor: str | None, *, recorded: bool) -> Outcome:
        write = admit(self.governed, call, actor) if recorded else None
        if write:
            self.own_writes.add(write.intent.index)
        self.delete_called = True
        try:
            outcome: Outcome = write.send(send) if write else send()
        except Exception as error:
            return self.governed.store.failure(call, error)
        return outcome

    def _await_tasks(self) -> None:
        """Wait for a delete that the store has queued. Its end proves nothing: it only says when to read."""
        until = (time.monotonic() + self._deadline) / 2
        for task in (outcome.task for outcome in self.delete_outcomes or () if outcome.task):
            for _ in backoff_attempts(until):
                if self.cancelled or not self._is_running(task):
                    break

    def _is_running(self, task: str) -> bool:
        try:
            return self.governed.store.follow(task).status is Status.ACCEPTED
        except Exception:
            return False

    def _purge(self, name: str, purge: Callable[[SubjectQuery], None]) -> None:
        try:
            for query in self._queries.values():
                purge(query)
        except Exception as error:
            self.purge_errors[name] = error_class(error)
        else:
            self.purge_errors.pop(name, None)


def _failed(error: Exception) -> Reason:
    return Reason(ReasonCode.FAILED, error_class(error))

"""One store's share of one round of an erasure: inventory, delete, purge and read back.

It runs on a thread that may be left hanging, so it keeps whatever it learns as it comes, and a class
that it has not read back counts as timed out. Once it is cancelled, it changes nothing more.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial

from ...adapters.calls import Call, Effect, ObjectId, Outcome, Status, error_class, may_be_reused
from ...adapters.copies import CopyClass, RateLimited, RowForm, SubjectQuery
from ...adapters.http.retries import polling
from ...adapters.rights.fields import created_at
from ...ledger import QuietusError
from ...ledger.transaction import Transaction, View
from ..backoff import backoff_attempts
from ..errors import LegalHoldError, StoreFailedError, StoreRebuildingError
from ..gate.intents import admit
from ..log.reports import OUT_OF_TIME, Kind, ReasonCode
from ..state.declarations import MAY_BE_SIMULATED
from ..state.holds import all_holds, holds_on
from ..state.storage.rebuilds import turn
from ..state.subject_log import CORRECTION, MEMORY_ERASURES, SubjectLog
from ..stores.governed import GovernedStore
from ..subjects import ANYBODY, SubjectRef, subject_ref
from ..tracing import traced
from .memories import Correction, correction_content
from .observations import LEFT_FOR_AFTER, NO_ANSWER_IN_TIME, Observation
from .reading import StoreReader, failed
from .reasons import Reason
from .scope import Scope

_ATTEMPTS = 3


class StoreErasure:
    def __init__(
        self,
        governed: GovernedStore,
        scope: Scope,
        deadline: float,
        *,
        may_write: bool,
        in_batch: bool,
        reader: StoreReader | None = None,
    ) -> None:
        self.governed, self._scope, self._deadline = governed, scope, deadline
        self.reader = reader or StoreReader(governed, scope, deadline, may_write=may_write)
        in_batch &= not self.reader.filed.is_in_use  # The batch knows only the person's own queries.
        self.left_to_batch = [each for each in self.classes if in_batch and each.residue and each.for_many]
        """The classes that the batch purges and reads, once for all of its subjects."""
        self.before = dict.fromkeys((copy.name for copy in self.classes), NO_ANSWER_IN_TIME)
        self.after = dict(self.before)
        self.objects_before: frozenset[ObjectId] = frozenset()
        self.inventory_failure: Reason | None = None
        self.own_writes: set[int] = set()
        """The log indexes of this share's own deletes."""
        self.delete_called = False
        self.delete_outcomes: Sequence[Outcome] | None = None
        self.refusal: QuietusError | None = None
        self.kept_out: StoreRebuildingError | StoreFailedError | None = None
        """Why the share got no turn in a store that scrubs rebuild."""
        self.residue_held = False
        self.purges_dark_rows = False
        """All that has come back is rows whose key the erasure destroyed, so even a recheck removes them."""
        self.purge_errors: dict[str, str] = {}
        self.cancelled = self._has_turn = False

    @property
    def classes(self) -> Sequence[CopyClass]:
        return self.reader.classes

    @property
    def _own_classes(self) -> list[CopyClass]:
        """They are the present reader's, which knows its classes by their identity."""
        left = {each.name for each in self.left_to_batch}
        return [each for each in self.classes if each.name not in left]

    @property
    def _queries(self) -> dict[SubjectRef, SubjectQuery]:
        return self.reader.queries

    @property
    def leaves_all_residue(self) -> bool:
        return bool(self.left_to_batch) and not any(copy.residue for copy in self._own_classes)

    @property
    def shows_data(self) -> bool:
        return any(seen.shows_data for seen in self.before.values())

    @property
    def forms(self) -> set[RowForm]:
        """In a sealed store: the forms of the person's rows that have been read."""
        return {form for query in self._queries.values() for form in query.forms.copy()}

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

    @property
    def failure(self) -> Reason | None:
        """Why the store could not be looked at, or None."""
        reads = (self.before[copy.name] for copy in self.classes if not (copy.residue or copy.remedy))
        return next((seen.doubt for seen in reads if seen.has_failed), None)

    def take(self, steps: Callable[["StoreErasure"], None]) -> None:
        """Take the steps while no scrub rebuilds the store, which could hide rows and undo deletes."""
        with ExitStack() as stack:
            try:
                stack.enter_context(turn(self.governed, self._deadline))
            except (StoreRebuildingError, StoreFailedError) as error:
                self.kept_out, cause = error, error.__cause__
                self.leave_alone(
                    failed(cause) if isinstance(cause, Exception) else Reason(ReasonCode.TIMED_OUT)
                )
            if not self.cancelled:
                self._has_turn = self.governed.may_be_rebuilt
                steps(self)

    def leave_alone(self, reason: Reason) -> None:
        """Take no step. Every class counts as not read, for this reason."""
        self.before = dict.fromkeys(self.before, Observation(None, reason))
        self.after, self.cancelled = dict(self.before), True

    def look(self, *, with_controls: bool = False, every_class: bool = True) -> None:
        """Read every class, or all but the `after_only`, and record nothing but any control rows."""
        self.reader.load()
        skipped = {copy.name for copy in self.classes if copy.after_only and not every_class}
        self.before.update(dict.fromkeys(skipped, LEFT_FOR_AFTER))
        wanted = (each for each in self._own_classes if each.name not in skipped)
        for copy in sorted(wanted, key=lambda each: each.after_only):  # The manifest's classes come first.
            for attempt in backoff_attempts(self._deadline):
                self.before[copy.name] = seen = self.reader.read(copy)
                if seen.count is not None or seen.code in OUT_OF_TIME or attempt == _ATTEMPTS:
                    break
            if with_controls and seen.count is not None and not self.cancelled:
                self.before[copy.name] = self.reader.read_with_controls(copy, seen)
        self.objects_before = frozenset(each for query in self._queries.values() for each in query.known)

    @traced("inventory")
    def take_inventory(self, of: Kind) -> None:
        """Read what a delete would make unfindable, and seal the ids in the ledger."""
        with self.reader.taking_inventory():
            self.look(with_controls=self._scope.kind in (Kind.ERASURE, Kind.STORE_DELETE), every_class=False)
        governed, reader = self.governed, self.reader
        found = {name: seen.count for name, seen in self.before.items() if seen.count}
        controlled = self._scope.kind is not Kind.RECHECK and any(copy.control for copy in self.classes)
        # A memory whose owner nobody knows is given none: it may belong to someone under a hold.
        if not (found or controlled) or self.cancelled or ANYBODY in self._queries:
            return
        listed = {each for seen in self.before.values() for each in seen.objects}
        try:
            objects = {
                ref: governed.with_origins(query.known & listed) for ref, query in self._queries.items()
            }
        except Exception as error:
            self.before = dict.fromkeys(self.before, Observation(None, failed(error)))
            return
        fields: dict[str, object] = {
            "subjects": list(objects),
            "instance": governed.instance,
            "shown": self.shows_data,
            "found_for": sorted(reader.found_for),
            "visible": {ref: sorted(names) for ref, names in reader.visible.items()},
            # A reading that accounts for no object counts as having begun before them all.
            "since": reader.since if reader.needs_accounting else 0,
            "missed": reader.missed,
            "via": governed.client,
        }

        def record(transaction: Transaction) -> None:
            if found and governed.process_copy.instance:
                memories = {each.id for each in listed if each.kind == "memory"}
                if (
                    not memories
                    or memories - transaction.vault.owners("memory", memories, governed.place).keys()
                ):
                    fields["unrecorded"] = True
            may_be_simulated = any(transaction.vault.has_sealed(ref, MAY_BE_SIMULATED) for ref in objects)
            if may_be_simulated and (rows := self._listed_memories(transaction, listed)) is not None:
                fields["rows"] = sorted({transaction.vault.reference(*each) for each in rows})
            if early := reader.shown_early(transaction):
                fields["early"] = early
            governed.index(transaction, objects)
            transaction.append("inventory", of=of, found=found, **fields)

        governed.ledger.commit(record)

    def _listed_memories(self, view: View, listed: set[ObjectId]) -> list[ObjectId] | None:
        """Return the memories among the objects, or None if they do not account for all that was found."""
        first, turns = self.before[self.classes[0].name], self.before.get("messages")
        if first.count is None or first.count > len(first.objects):
            return None
        if turns and turns.rows:
            log = SubjectLog.read(view, list(self._queries))
            if not all(log.was_adding_at(self.governed.place, created_at(each)) for each in turns.rows):
                return None
        return [each for each in listed if each.kind in self.governed.store.memory_kinds]

    @traced("delete")
    def delete(self, actor: str | None) -> None:
        """Delete through the store's own API."""
        store = self.governed.store
        if isinstance(self._scope.selection, Correction):
            self._correct(self._scope.selection, actor)
            return
        if chosen := self._scope.selection:
            ownerless = chosen.owner == ANYBODY
            if store.deletes_memories and not self.cancelled and (self.shows_data or not ownerless):
                objects, operation = tuple(chosen.objects[self.governed]), MEMORY_ERASURES[self._scope.kind]
                call = Call(
                    operation,
                    Effect.DELETE,
                    self._new_owners(objects, chosen.subject),
                    objects,
                    anybody=ownerless,
                )
                try:  # It passes the gate like anyone's delete, so a hold stops it.
                    send = partial(store.delete_memories, self._queries[chosen.owner])
                    self.delete_outcomes = [self._send(call, send, actor, recorded=True)]
                except LegalHoldError as refusal:
                    self.refusal = refusal
            return
        self.inventory_failure = self.unlisted_ids or self._held_under_another_id()
        if not self.inventory_failure:
            recorded = store.delete_leaves_copies and any(seen.count for seen in self.before.values())
            recorded |= self.reader.filed.is_in_use and self.shows_data  # Others' holds may keep the rows.
            try:
                self.delete_outcomes = [
                    self._send(
                        Call("forget", Effect.DELETE_SUBJECT, (query.subject,)),
                        partial(self._delete_subject, ref, query),
                        actor,
                        recorded=recorded,
                    )
                    for ref, query in self._queries.items()
                    if not self.cancelled
                ] + self._delete_filed_rows()
            except LegalHoldError as refusal:
                if not self.reader.filed.is_in_use:
                    raise
                self.refusal, self.inventory_failure = refusal, Reason(ReasonCode.HELD_FOR_ANOTHER)

    @traced("read_back")
    def read_back(self, may_purge: Callable[[CopyClass], bool], *, wait_for_delete: bool) -> None:
        """Purge, then read every class. With `wait_for_delete`, repeat while a delete may be running late."""
        self._await_tasks()
        self.reader.filed.look_for_speaker()
        out_of_time = False
        for attempt in backoff_attempts(self._deadline if wait_for_delete else 0):
            for copy in self._own_classes:
                if copy.purge and may_purge(copy) and not self.inventory_failure and not self.cancelled:
                    self._purge(copy, copy.purge)
            for copy in self._own_classes:
                seen = self.reader.read(copy)
                if self.cancelled:
                    return
                out_of_time |= seen.code in OUT_OF_TIME
                self._note_read_back(copy.name, seen)
            failed = any(self.after[copy.name].count is None for copy in self._own_classes)
            removable = (
                each for each in self._own_classes if not each.remedy and (not each.purge or may_purge(each))
            )
            left = (self.after[copy.name] for copy in removable)
            late = any(seen.count and seen.code is not ReasonCode.HELD_FOR_ANOTHER for seen in left)
            hopeless = self.inventory_failure or self.delete_error or not late
            if out_of_time or not (late or failed) or (hopeless and attempt >= _ATTEMPTS):
                return

    def _correct(self, chosen: Correction, actor: str | None) -> None:
        """Write the new text. It passes the gate like anyone's update, so a hold or a fence stops it."""
        objects, content = tuple(chosen.objects[self.governed]), correction_content(chosen.text)
        call = Call(CORRECTION, Effect.UPDATE, objects=objects, content=content)
        send = partial(self.governed.store.correct, self._queries[chosen.owner])
        try:
            chosen.check()
            if not self.cancelled:
                self.delete_outcomes = [self._send(call, send, actor, recorded=True)]
        except QuietusError as refusal:
            self.refusal = refusal

    def _note_read_back(self, name: str, seen: Observation) -> None:
        """Keep a read, unless it is a repeat that ran out of time and found no more than the last one."""
        last = self.after[name]
        if last.count and seen.count == 0:
            # The delete was still running, and may since have written to an empty class, such as history.
            names = [each.name for each in self._own_classes]
            stale = [each for each in names[names.index(name) + 1 :] if self.after[each].count == 0]
            self.after.update(dict.fromkeys(stale, NO_ANSWER_IN_TIME))
        if seen.code not in OUT_OF_TIME or last.count is None or last.count < (seen.count or 0):
            self.after[name] = seen

    def keep_progress(self) -> None:
        """Keep how far the adapter came. If it was still at work, the store has not hung."""
        if self.reader.progress.keep(self.own_writes.copy()):
            unfinished = Observation(None, Reason(ReasonCode.UNFINISHED))
            self.after.update({name: unfinished for name, e in self.after.items() if e is NO_ANSWER_IN_TIME})

    def discard_read_back(self, deadline: float) -> None:
        """Count the share's own classes as not read back, until they are read again by a new deadline."""
        self.after.update((copy.name, NO_ANSWER_IN_TIME) for copy in self._own_classes)
        self._deadline = deadline
        for query in self._queries.values():
            query.deadline = deadline

    def _held_under_another_id(self) -> Reason | None:
        """Return a reason if the listed rows are a held person's, as when the store ignores letter case."""
        governed, listed = self.governed, self.before[self.classes[0].name].objects
        listed -= self.reader.filed.objects  # Each of those meets its own holds.
        named = {each for query in self._queries.values() for each in query.owner_values}
        refs = {subject_ref(governed.ledger, each) for each in named}
        with governed.ledger.read() as view:
            if not all_holds(view):
                return None
            writes = SubjectLog.read(view, list(self._queries)).writes.values()
            own = {reference for write in writes for reference in write.made or ()}
            ids = [e.id for e in listed if not (may_be_reused(e) or view.vault.reference(*e) in own)]
            owners = view.vault.owners("memory", ids, governed.place).values()
            refs |= {SubjectRef(ref) for each in owners for ref in each}
            others = sorted(refs - self._queries.keys())
            return Reason(ReasonCode.OTHER_ID) if others and holds_on(view, others) else None

    def _new_owners(self, objects: Sequence[ObjectId], subject: str) -> tuple[str, ...]:
        """Return whoever else the store says owns these objects now, so that their holds count too."""
        store, owners = self.governed.store, set[str | None]()
        for each in objects if store.gets_by_id else ():
            with suppress(Exception):  # The read-back will say what is wrong with the store.
                owners.add(found.subject if (found := store.get_object(each)) else None)
        return tuple(sorted(filter(None, owners - {subject})))

    def _delete_filed_rows(self) -> list[Outcome]:
        """Delete the person's memories under other users, and return an outcome only if that failed."""
        try:
            self.reader.filed.delete(has_turn=self._has_turn, is_cancelled=lambda: self.cancelled)
        except Exception as error:
            return [Outcome(Status.INDETERMINATE, error=error_class(error))]
        return []

    def _delete_subject(self, ref: SubjectRef, query: SubjectQuery) -> Outcome:
        """Delete by id what the listing missed, since the store's delete of a subject may miss it too."""
        governed, reader, deleted = self.governed, self.reader, []
        listed = self.before[self.classes[0].name].count is not None
        for key, each in reader.to_delete_by_id(ref) if governed.store.deletes_by_id and listed else ():
            with suppress(Exception):  # The object then shows in the read-back, or stays unaccounted for.
                if self.cancelled:
                    break
                if governed.store.delete_object(each):
                    deleted.append(key)
                else:
                    reader.absent.add(key)
        if deleted:
            fields = {"subjects": [ref], "instance": governed.instance, "objects": deleted}
            governed.ledger.defer(lambda transaction: transaction.append("deleted_by_id", **fields))
        return governed.store.delete(query)

    def _send(self, call: Call, send: Callable[[], Outcome], actor: str | None, *, recorded: bool) -> Outcome:
        write = admit(self.governed, call, actor, has_turn=self._has_turn) if recorded else None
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
            with polling(for_erasure=True):
                return self.governed.store.follow(task).status is Status.ACCEPTED
        except RateLimited:
            return True
        except Exception:
            return False

    @traced("purge")
    def _purge(self, copy: CopyClass, purge: Callable[[SubjectQuery], None]) -> None:
        name = copy.name
        try:
            for query in self._queries.values():
                purge(query)
            if copy.residue or not self.purges_dark_rows:
                self.reader.filed.purge(copy)
        except Exception as error:
            self.purge_errors[name] = error_class(error)
        else:
            self.purge_errors.pop(name, None)

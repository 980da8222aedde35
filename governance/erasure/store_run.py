"""One store's part in an erasure: inventory, delete, purge and read back.

It runs on a thread that may be left hanging, so whatever it learns is kept as it comes, and a class
that it has not read back counts as timed out. Once it is called off, it changes nothing more.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from ...adapters.calls import Call, Effect, ObjectId, Outcome, Status, error_class
from ...adapters.copies import CopyClass, Doubt, ReadResult, SubjectQuery
from ...ledger.transaction import Transaction
from ..concurrency import backoff_attempts
from ..gate.intents import admit
from ..receipts.receipt import Kind
from ..stores import GovernedStore
from ..subjects import subject_ref
from .verdict import NO_SIGHTING, Sighting, reason

_TRIES = 3


@dataclass
class Look:
    """What one class held, for the subject and all of its aliases."""

    sighting: Sighting
    findings: list[ReadResult] = field(default_factory=list)

    @property
    def objects(self) -> set[ObjectId]:
        return {ref for finding in self.findings for ref in finding.objects}

    @property
    def shows_data(self) -> bool:
        return any(finding.rows and finding.doubt is not Doubt.STRANGE_ANSWER for finding in self.findings)


class Visit:
    def __init__(
        self, governed: GovernedStore, ids: Sequence[str], deadline: float, *, may_write: bool = True
    ) -> None:
        self.governed, self._deadline = governed, deadline
        self.classes = governed.store.copies()
        self._searches = {
            (ref := subject_ref(governed.ledger, spelling)): SubjectQuery(
                spelling, governed.attribute_to(ref), deadline, may_write
            )
            for spelling in map(governed.store.normalize_subject, ids)
        }
        self.before: dict[str, Look] = {}
        self.older: set[ObjectId] = set()
        """The subject's objects at the inventory, listed or known to the ledger."""
        self.after: dict[str, Look] = {}
        self.own_writes: set[int] = set()
        self.delete_called = False
        self.delete_ok = False
        self.called_off = False
        self._problems: dict[str, str] = {}
        """By class: why an empty read-back would prove nothing."""
        self._delete_error: str | None = None
        self._tasks: list[str] = []

    @property
    def searches(self) -> int:
        """How many findings a class has when every read of it has succeeded."""
        return len(self._searches)

    def look(self) -> None:
        """The inventory, without recording it."""
        self._recall()
        for copy in self.classes:
            for attempt in backoff_attempts(self._deadline):
                self.before[copy.name] = look = self._look(copy)
                if look.sighting.count is not None or attempt == _TRIES:
                    break
        self.older = {ref for search in self._searches.values() for ref in search.known}

    def take_inventory(self, of: Kind) -> None:
        self.look()
        self._seal(of)

    def blindness(self) -> str | None:
        """Why a class that lists ids could not be read, or None. A delete would lose those ids for good."""
        looks = (self.before.get(copy.name) for copy in self.classes if copy.gives_ids)
        sightings = (look.sighting if look else NO_SIGHTING for look in looks)
        return next((sighting.doubt for sighting in sightings if sighting.count is None), None)

    def delete(self) -> None:
        blindness = self.blindness()
        searches = () if blindness else self._searches.values()
        self.note_delete([self._delete(search) for search in searches if not self.called_off], blindness)

    def note_delete(self, outcomes: Sequence[Outcome], blindness: str | None) -> None:
        if blindness:
            self._problems = {copy.name: blindness for copy in self.classes}
        self.delete_called |= bool(outcomes)
        self._delete_error = next((outcome.error for outcome in outcomes if outcome.error), None)
        self._tasks = [outcome.task for outcome in outcomes if outcome.task]
        self.delete_ok = all(outcome.status in (Status.APPLIED, Status.ACCEPTED) for outcome in outcomes)

    def spare_residue(self) -> None:
        """Under a hold, deleted rows' bytes are not scrubbed, so their classes cannot be verified."""
        self._problems.update({copy.name: reason("held") for copy in self.classes if copy.residue})

    def read_back(self, purges: Callable[[CopyClass], bool], *, patient: bool) -> None:
        """Purge, then read every class. If `patient`, again and again while a delete may be running late."""
        blind = bool(self._problems)
        self._follow_tasks()
        if not self.before:
            self._recall()
        for attempt in backoff_attempts(self._deadline if patient else 0):
            for copy in self.classes:
                if copy.purge and purges(copy) and not blind and not self.called_off:
                    self._purge(copy, copy.purge)
            for copy in self.classes:
                look = self._look(copy)
                if self.called_off:
                    return
                self.after[copy.name] = look
            failed = any(self.after[copy.name].sighting.count is None for copy in self.classes)
            going = (copy for copy in self.classes if not copy.remedy and (not copy.purge or purges(copy)))
            late = any(self.after[copy.name].sighting.count for copy in going)
            hopeless = blind or self._delete_error or not late
            if not (late or failed) or (hopeless and attempt >= _TRIES):
                return

    def sighting(self, copy: CopyClass, older: set[ObjectId] | None = None) -> Sighting:
        """What the read-back of a class comes to.

        `older` is given if the subject has since been written to, with no fence. Any other object may
        then be new and theirs to keep, or old and missed by a listing that was cut short.
        """
        look = self.after.get(copy.name)
        if not look or look.sighting.count is None:
            return look.sighting if look else NO_SIGHTING
        count = look.sighting.count
        if count and older is not None and look.objects and look.objects.isdisjoint(older):
            return Sighting(None, reason("written_since"))
        if copy.remedy and (count or look.sighting.doubt == reason(Doubt.NO_READ_BACK)):
            return Sighting(count, f"out_of_reach: {copy.remedy}")
        if count and self._delete_error:
            return Sighting(count, reason("failed", error=self._delete_error))
        if count and look.sighting.doubt == reason(Doubt.ORPHANS):
            return Sighting(count)  # Its own rows come first.
        return Sighting(count, self._problems.get(copy.name) or look.sighting.doubt)

    def _recall(self) -> None:
        with self.governed.ledger.read() as view:
            for ref, search in self._searches.items():
                search.known.update(
                    ObjectId(item.kind, item.id) for item in view.vault.objects(ref, self.governed.place)
                )

    def _look(self, copy: CopyClass) -> Look:
        findings: list[ReadResult] = []
        doubt = None
        for search in self._searches.values():
            try:
                findings.append(finding := copy.find(search))
            except Exception as error:
                doubt = reason("failed", error=error_class(error))
            else:
                search.known.update(finding.objects)
        count = sum(len(finding.rows) for finding in findings)
        if doubt and (not count or copy.gives_ids):
            return Look(Sighting(None, doubt), findings)
        doubts = (finding.doubt for finding in findings if finding.doubt)
        return Look(Sighting(count, doubt or next(map(reason, doubts), None)), findings)

    def _seal(self, of: Kind) -> None:
        """The ids go into the ledger before a delete destroys them."""
        governed, looks = self.governed, self.before
        found = {name: look.sighting.count for name, look in looks.items() if look.sighting.count}
        if not found or self.called_off:
            return
        listed = {ref for look in looks.values() for ref in look.objects}
        try:
            objects = {ref: governed.with_origins(s.known & listed) for ref, s in self._searches.items()}
        except Exception as error:
            looks.update(
                dict.fromkeys(looks, Look(Sighting(None, reason("failed", error=error_class(error)))))
            )
            return

        def record(transaction: Transaction) -> None:
            governed.index(transaction, objects)
            transaction.append(
                "inventory",
                subjects=list(self._searches),
                instance=governed.instance,
                of=of,
                found=found,
                shown=any(look.shows_data for look in looks.values()),
            )

        governed.ledger.commit(record)

    def _delete(self, search: SubjectQuery) -> Outcome:
        store = self.governed.store
        call, write = Call("forget", Effect.DELETE_SUBJECT, (search.subject,)), None
        if store.delete_leaves_copies and any(look.sighting.count for look in self.before.values()):
            write = admit(self.governed, call)
            self.own_writes.add(write.intent.index)
        self.delete_called = True
        try:
            outcome = store.delete(search)
        except Exception as error:
            outcome = store.failure(call, error)
        if write:
            write.settle(outcome)
        return outcome

    def _follow_tasks(self) -> None:
        """A task's word proves nothing: its end only says when to purge and read."""
        until = (time.monotonic() + self._deadline) / 2
        for task in self._tasks:
            for _ in backoff_attempts(until):
                if self.called_off or not self._is_running(task):
                    break

    def _is_running(self, task: str) -> bool:
        try:
            return self.governed.store.follow(task).status is Status.ACCEPTED
        except Exception:
            return False

    def _purge(self, copy: CopyClass, purge: Callable[[SubjectQuery], None]) -> None:
        try:
            for search in self._searches.values():
                purge(search)
        except Exception as error:
            if copy.residue:  # Any other class is judged by its read-back alone.
                self._problems[copy.name] = reason("failed", error=error_class(error))
        else:
            self._problems.pop(copy.name, None)

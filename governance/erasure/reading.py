"""Reading one store for one person, so that an empty answer means something.

A listing may skip a row, lag, or be blind to an id. So a recorded object that it lacks is asked for by
id, and a class that is not known to filter exactly is shown a control row.
"""

import time
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

from ...adapters.calls import ObjectId, Status, error_class, may_be_reused
from ...adapters.copies import CopyClass, Doubt, FetchedRow, ReadResult, Replacement, SubjectQuery
from ...ledger.transaction import View
from ..backoff import backoff_attempts
from ..fields.holds import has_held_speaker
from ..fields.rows import FiledRows
from ..log.entries import ControlEntry, InventoryEntry, of_type
from ..log.reports import Kind, ReasonCode
from ..state.holds import all_holds
from ..state.progress import Progress
from ..state.subject_log import SubjectLog
from ..stores.governed import GovernedStore, known_objects
from ..subjects import ScopeId, SubjectRef, subject_ref
from .accounting import Accounts
from .memories import Correction, erased_before, ownership, scopes_without_user, turns_are_held
from .observations import Observation
from .reasons import Reason, reason_of_error
from .scope import Scope

_CONTROL_SECONDS = 3
_SAMPLE = 25


class StoreReader:
    def __init__(self, governed: GovernedStore, scope: Scope, deadline: float, *, may_write: bool) -> None:
        self._governed, self._deadline, store = governed, deadline, governed.store
        self._chosen, self._whole_subject = scope.selection, not scope.selection
        self.queries: dict[SubjectRef, SubjectQuery] = {}
        if chosen := scope.selection:
            known = set(chosen.objects[governed])
            self.queries[chosen.owner] = query = SubjectQuery(
                chosen.subject, governed.attribute_to(chosen.owner), deadline, known=known
            )
            query.replacement = Replacement(chosen.text) if isinstance(chosen, Correction) else None
            self.classes = store.correction_copies() if query.replacement else store.memory_copies()
            if chosen.spares_turns and store.clears_turns:
                self.classes = [each for each in self.classes if each.name != "messages"]
            if not chosen.named_by_caller:
                query.may_be_anothers, query.live = ownership(governed, chosen.owner, known)
        else:
            self.classes = store.copies()
            for subject in map(store.normalize_subject, scope.person.ids):
                ref = subject_ref(governed.ledger, subject)
                self.queries[ref] = SubjectQuery(subject, governed.attribute_to(ref), deadline, may_write)
        is_of_person = self._whole_subject and scope.of is Kind.ERASURE and not scope.person.scope
        self.filed = FiledRows(governed, self.queries if is_of_person else {})
        """The person's rows under other users."""
        self.classes = [*self.classes, *self.filed.own_classes]
        self.progress = Progress(governed, self.queries if may_write and self._whole_subject else {})
        self.needs_accounting = (
            not (store.lists_completely and store.location_is_identity) and self._whole_subject
        )
        self.listings = {copy.name for copy in self.classes if copy is self.classes[0] or not copy.purge}
        """The classes that hold the memories themselves. A row in a history proves nothing about those."""
        self.since = 0
        """The log's size when the reading began."""
        self.visible: dict[SubjectRef, set[str]] = defaultdict(set)
        """By subject: the classes whose listing has shown a row with their id."""
        self.controlled = False
        """A control row has shown that the memories' listing is up to date."""
        self.found_for: set[SubjectRef] = set()
        self.absent: set[str] = set()
        """The references of the recorded objects that the store, asked by id, does not have."""
        self._gone: set[ObjectId] = set()
        """Those objects, and the past ones that the store does not have."""
        self._doubted: set[ObjectId] = set()
        """The objects that the store has under another owner, or under none."""
        self._unseen: set[str | None] = set()
        """The references of the live objects that no earlier read has shown."""
        self._unlisted: set[ObjectId] = set()
        """The subject's objects that only asking by id has shown."""
        self._recorded: dict[str, tuple[SubjectRef, ObjectId]] = {}
        self._writers: dict[str, set[str | None]] = {}
        """By reference: the clients that were given each live object's id."""
        self._same_clients = {governed.client}
        self._shown: set[ObjectId] = set()
        self._listed: set[tuple[SubjectRef, str]] = set()
        self._rows_without_ids: dict[tuple[SubjectRef, str], int] = {}
        self._log = SubjectLog((), ())

    def load(self) -> None:
        """Read from the ledger which objects are the subject's, and which of them are live."""
        governed = self._governed
        if chosen := self._chosen:
            for_speaker = has_held_speaker(governed, chosen.subject)
            with governed.ledger.read() as view:
                self.queries[chosen.owner].turns_are_held = for_speaker or turns_are_held(view, chosen.owner)
                scopes = scopes_without_user(view, chosen)
            if scopes:
                self.queries[chosen.owner].was_written_in = lambda ids: (
                    frozenset(subject_ref(governed.ledger, ScopeId(*each)) for each in ids.items()) in scopes
                )
            for ref, query in self.queries.items() if governed.store.derives else ():
                query.erased_before = erased_before(governed, ref, query.known)
                with governed.ledger.read() as view:
                    query.owners_objects = frozenset(known_objects(view, ref, governed.place).values())
            return
        with governed.ledger.read() as view:
            self.since, known = (
                view.size(),
                {ref: known_objects(view, ref, governed.place) for ref in self.queries},
            )
            # A restored ledger has lost owners that an adapter saw it give.
            restores = [f"{each.index} {each.at}" for each in view.facts_under("restore")]
            basis = governed.ledger.lookup.digest("basis", " ".join([governed.place, *restores])).hex()
            for ref, query in self.queries.items():
                query.basis = None if view.vault.has_lost_ids(ref, governed.place) else basis
            self.progress.load(view)
            self.filed.load()
            if self.needs_accounting:
                self._log = SubjectLog.read(view, list(self.queries))
        for recorded in self._log.recorded_objects(governed.place):
            if recorded.reference:
                self._writers.setdefault(recorded.reference, set()).add(recorded.client)
        self._unseen = {each.reference for each in Accounts.of(self._log, governed).unseen}
        for ref, objects in known.items():
            self.queries[ref].known.update(objects.values())
            self._recorded.update((key, (ref, each)) for key, each in objects.items() if key in self._writers)
        for ref, names in self._log.visible_classes(governed.place).items():
            self.visible[ref] |= names

    @contextmanager
    def taking_inventory(self) -> Iterator[None]:
        for query in self.queries.values():
            query.is_inventory = True
        try:
            yield
        finally:
            for query in self.queries.values():
                query.is_inventory = False

    def continued(self, deadline: float) -> "StoreReader":
        """Return this reader, with a new deadline and the objects that the ledger has learnt of since."""
        self._deadline = deadline
        for query in self.queries.values():
            query.deadline = deadline
        self.load()
        return self

    @property
    def missed(self) -> list[str]:
        """The references of the live objects that this reading has not shown."""
        shown = {key for key, (_, each) in self._recorded.items() if each in self._shown}
        missed = sorted(self._writers.keys() - shown)
        return (
            [] if self._most_rows_without_ids() >= len(missed) else missed
        )  # Such rows can only be counted.

    def shown_early(self, view: View) -> list[str]:
        """Return the references of the listed rows that an add with no answer yet may have made."""
        adds = (each for each in self._log.writes_with_copies if each.intent.effect.adds)
        if all(each.status is Status.APPLIED for each in adds):
            return []
        return sorted({view.vault.reference(*each) for each in self._shown} - self._writers.keys())

    def sees_subject(self, copy: CopyClass) -> bool:
        return all(copy.name in self.visible[ref] for ref in self.queries)

    def read(self, copy: CopyClass) -> Observation:
        results: list[ReadResult] = []
        failure = None
        for ref, query in self.queries.items():
            try:
                results += self._read(copy, ref, query)
                filed = list(self.filed.read(copy, ref, is_first=copy is self.classes[0]))
                self.found_for.update([ref] * (any(map(_shows_data, filed)) and not copy.residue))
                results += filed
            except Exception as error:
                failure = failed(error)
        rows = tuple(row for result in results for row in result.rows)
        doubts = (Reason(ReasonCode(result.doubt)) for result in results if result.doubt)
        return Observation(
            None if failure and (not rows or copy.gives_ids) else len(rows),
            failure or next(doubts, None),
            frozenset(each for result in results for each in result.objects),
            any(map(_shows_data, results)),
            rows,
        )

    def read_with_controls(self, copy: CopyClass, seen: Observation) -> Observation:
        """Plant a control row for each id that the class shows nothing of, and read the class again."""
        blind = [ref for ref in self.queries if copy.control and self._needs_control(copy, ref)]
        for ref in blind:
            self.visible[ref].discard(copy.name)  # What it showed before their last add says nothing of that.
            with suppress(Exception):  # The class then stays unproven.
                self._show_control(copy, ref)
        return self.read(copy) if blind else seen

    def to_delete_by_id(self, ref: SubjectRef) -> Iterator[tuple[str, ObjectId]]:
        """Yield the objects that the listing missed, and that are shown to be this subject's, here."""
        unasked = self._unseen.intersection(self.missed) - self.absent
        with self._governed.ledger.read() as view:
            if all_holds(view):  # A row that nobody has seen may have been given to the held person since.
                unasked.clear()
        for key, (owner, each) in self._recorded.items():
            is_ours = each in self._unlisted or (key in unasked and self._is_ours(key))
            if owner == ref and is_ours and each not in self._doubted:
                yield key, each

    def _most_rows_without_ids(self) -> int:
        counts = self._rows_without_ids
        return max(sum(counts.get((ref, name), 0) for ref in self.queries) for name in self.listings)

    def _read(self, copy: CopyClass, ref: SubjectRef, query: SubjectQuery) -> Iterator[ReadResult]:
        result = copy.find(query)
        query.known.update(result.objects)
        if copy.name in self.listings:
            self._shown.update(result.objects)
            for key, (_, each) in self._recorded.items():
                if each in self._shown and len(self._writers[key]) == 1:
                    self._same_clients |= self._writers[key]
        if _shows_data(result):
            self.visible[ref].add(copy.name)
            self._listed.add((ref, copy.name))
            self.found_for.update([ref] * (not copy.residue))
            if copy.name in self.listings:
                self._rows_without_ids[ref, copy.name] = max(0, len(result.rows) - len(result.objects))
        self._accept_late_controls(copy, ref, result.controls)
        if copy.control and query.may_write:
            for leftover in result.controls:
                with suppress(Exception):  # It is hidden, and the next erasure tries again.
                    copy.control.remove(leftover)
        yield result
        if copy is self.classes[0] and self.needs_accounting and result.doubt in (None, Doubt.OTHER_ID):
            yield self._ask_by_id(ref, query, set(result.objects))

    def _ask_by_id(self, ref: SubjectRef, query: SubjectQuery, listed: set[ObjectId]) -> ReadResult:
        """Ask for each known memory that the listing lacks: it may be skipped, or hidden by a soft delete."""
        store, rows, doubt = self._governed.store, {}, None
        live = {each: key for key, (owner, each) in self._recorded.items() if owner == ref}
        past = () if store.lists_completely else (each for each in query.known if each.kind == "memory")
        unseen = {each for each in live if live[each] in self._unseen} - self._shown
        # A soft delete is the store's habit, so some of the other ids are enough to show it.
        others = sorted({*live, *past} - listed - unseen, key=lambda each: (each not in self._shown, each))
        for each in (
            sorted({*unseen, *self._unlisted, *others[:_SAMPLE]} & query.known - listed)
            if store.gets_by_id
            else ()
        ):
            settled = each in self._gone or (each in self._shown and store.lists_completely)
            if settled and each not in self._unlisted:
                continue
            try:
                found = store.get_object(each)
            except Exception:
                if each in self._unlisted or not store.get_raises_if_absent:
                    raise
                continue
            is_ours = found and each in live and self._is_ours(live[each])
            if found and (found.subject == query.subject or (found.subject is None and is_ours)):
                rows[each] = found.row
                self._unlisted.add(each)
            elif found and self._may_be_ours(ref, each, found, query, bool(is_ours)):
                doubt = Doubt.NOT_LISTED if found.subject is None else Doubt.OTHER_ID
                self._doubted.add(each)
            else:
                self._gone.add(each)
                self.absent.update([live[each]] if each in live else ())
        self._shown.update(rows)
        self.found_for.update([ref] * bool(rows))
        return ReadResult(list(rows.values()), list(rows), doubt)

    def _may_be_ours(
        self, ref: SubjectRef, each: ObjectId, found: FetchedRow, query: SubjectQuery, is_ours: bool
    ) -> bool:
        """Whether a row that does not name the subject may be theirs all the same."""
        if found.subject is None:
            return self._owners(each) in ([], [ref])
        if is_ours or found.subject.strip().casefold() == query.subject.strip().casefold():
            return True
        # Once the listing is empty, only the last receipt remembers that the subject's rows had this owner.
        _, report = self._log.last_reports.get(self._governed.instance, (-1, None))
        was_doubted = report and ReasonCode.OTHER_ID in report.reason_codes and self._owners(each) == [ref]
        return bool(was_doubted) or found.subject in query.owner_values

    def _is_ours(self, key: str) -> bool:
        """Whether the id was given out by this very store, and can be nobody's but this subject's."""
        ref, each = self._recorded[key]
        return (
            not may_be_reused(each)
            and self._owners(each) == [ref]
            and self._writers[key] <= self._same_clients
        )

    def _owners(self, each: ObjectId) -> list[str]:
        with self._governed.ledger.read() as view:
            return view.vault.owners(each.kind, [each.id], self._governed.place).get(each.id, [])

    def _needs_control(self, copy: CopyClass, ref: SubjectRef) -> bool:
        log, place = self._log, self._governed.place
        if (ref, copy.name) in self._listed:
            return False
        if copy is self.classes[0] and (
            Accounts.of(log, self._governed).unseen or log.has_unseen_objects(place, -1, self.listings)
        ):
            return True
        last = of_type(log.since_last_add(place), InventoryEntry)[-1:]
        return not any(copy.name in (each.visible or {}).get(ref, ()) for each in last)

    def _accept_late_controls(self, copy: CopyClass, ref: SubjectRef, keys: Collection[str]) -> None:
        """Count an earlier attempt's control row, which a backend that indexes late shows only now."""
        if not keys:
            return
        with self._governed.ledger.read() as view:
            shown = {view.vault.reference("control", key) for key in keys}
        planted = of_type(self._log.since_last_add(self._governed.place), ControlEntry)
        if any(each.object in shown and each.copy == copy.name for each in planted):
            self.visible[ref].add(copy.name)
            self._listed.add((ref, copy.name))
            self.controlled |= copy is self.classes[0]

    def _show_control(self, copy: CopyClass, ref: SubjectRef) -> None:
        governed, query, key = self._governed, self.queries[ref], str(uuid.uuid4())
        assert copy.control
        fields = {"subjects": [ref], "instance": governed.instance, "copy": copy.name}
        governed.ledger.commit(
            lambda each: each.append("control", object=each.vault.reference("control", key), **fields)
        )
        try:
            copy.control.plant(query, key)
            now = time.monotonic()
            for _ in backoff_attempts(min((now + self._deadline) / 2, now + _CONTROL_SECONDS)):
                if key in copy.find(query).controls:
                    self.visible[ref].add(copy.name)
                    self.controlled |= copy is self.classes[0]
                    return
        finally:
            copy.control.remove(key)


def failed(error: Exception) -> Reason:
    return reason_of_error(error_class(error))


def _shows_data(result: ReadResult) -> bool:
    return bool(result.rows) and result.doubt is not Doubt.STRANGE_ANSWER

"""`Governor`: everything that can be asked of one ledger and its stores. It only delegates."""

import atexit
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import date, timedelta
from functools import partial
from typing import Any, Literal, Self, overload
from uuid import UUID

from ..adapters.copies import UnclaimedRow
from ..ledger import Ledger
from ..ledger.lazy import LazyLedger
from ..ledger.location import Location
from .actor import actor_fields
from .approvals import actions
from .approvals.desk import DeskForTwo
from .approvals.procedure import Approvals
from .attention.concerns import Concern, concerns
from .attention.vendor_request import VendorRequest, vendor_request
from .correction import FoundMemory, correct, find_memories, forget_memories
from .doctor import Checkup, check_up
from .drift.baseline import Baseline, named_subjects, take_baseline
from .drift.comparison import Drift, find_drift
from .erasure.memories import select_by_id, stores_named
from .erasure.preview import Preview, preview
from .erasure.procedure import erase
from .erasure.recheck import recheck, watched
from .erasure.remedies import claim, purge_orphans, unclaimed
from .erasure.run import ErasureRun
from .erasure.scope import Scope
from .errors import InvalidInputError
from .export import Export, export
from .fields.dropping import drop_field
from .history.citation import Citations, cite
from .history.queries import AsOf, Axis, Provenance, as_of, provenance_of
from .history.scope_timeline import scope_timeline
from .history.timeline import Event, Timeline
from .holds import Holds
from .log.reports import Kind
from .mentions.inferred import inferred, review_inferred
from .mentions.model import Mentions, Review, require_decisions
from .mentions.reasons import KeptMention, kept_mentions
from .mentions.review import review_mentions
from .mentions.scan import SCAN_TIMEOUT, mentions_of
from .reads import DEFAULT_DAYS, Reads, attach_read_log, days_to_keep, reads_of
from .receipts.filing import Selection, all_receipts, receipt_by_id, receipts_of, some_receipts
from .receipts.printing import Issuer
from .receipts.receipt import Receipt
from .requests.archive import archive
from .requests.certificates import page_of
from .requests.rechecked import close_answered
from .restriction.orders import Restriction, restrict, restrictions, unrestrict
from .retention import Retention, RetentionRule, RetentionRun
from .scrub.procedure import ScrubReport, scrub
from .sealing.procedure import Progress, SealReport, convert
from .state.fence import readmit
from .state.leaving import leave_all
from .stores.fields import ask_each_for_fields
from .stores.person import Person
from .stores.roster import Instance, list_instances, retire, retire_dead
from .stores.store_set import OnDelete, Policy, StoreSet, as_store
from .subjects import SubjectId, in_scope
from .validation import (
    DEFAULT_TIMEOUT,
    memory_id_text,
    require_flags,
    require_name,
    require_number,
    require_text,
    require_timeout,
)

atexit.register(leave_all)  # After the ledger's handler, so it runs while the ledger is open.


class Governor:
    """Erases from all of its stores under one receipt.

    A store is any client that `wrap()` takes. Only the writes made through a wrapped one are recorded.
    """

    def __init__(
        self,
        ledger: Location | Ledger | LazyLedger | None = None,
        stores: Mapping[str, Any] | None = None,
        *,
        on_delete: Literal["observe", "purge", "forget"] = "observe",
        on_receipt: Callable[[Receipt], object] | None = None,
        watch_days: float = 90,
        keep_content: bool = False,
        subject_fields: Iterable[str] | Mapping[str, Iterable[str]] = (),
        log_reads: bool = False,
        read_log_days: float = DEFAULT_DAYS,
    ) -> None:
        if on_delete not in list(OnDelete):
            raise InvalidInputError(f"on_delete must be one of {', '.join(OnDelete)}")
        if on_receipt is not None and not callable(on_receipt):
            raise InvalidInputError("on_receipt must be a function that takes a receipt")
        if not isinstance(keep_content, bool):
            raise InvalidInputError("keep_content must be True or False")
        watch = timedelta(days=require_number("watch_days", watch_days, 36500))
        read_days = days_to_keep(log_reads, read_log_days)
        adapted = {require_name("a store", name): as_store(client) for name, client in (stores or {}).items()}
        ask_each_for_fields(adapted, subject_fields)
        opened = ledger if isinstance(ledger, LazyLedger) else Ledger.shared(ledger)
        self.store_set = StoreSet(
            opened, adapted, Policy(OnDelete(on_delete), on_receipt, watch, keep_content)
        )
        """For Quietus's own doors. It is no part of the public interface."""
        self.approvals = approvals = Approvals(self.store_set)
        self.holds = Holds(
            self.store_set, lambda hold: approvals.ask_if_needed(lambda: actions.Release(hold))
        )
        attach_read_log(self.store_set, read_days)

    @property
    def ledger(self) -> Ledger:
        return self.store_set.ledger

    @overload
    def forget(
        self,
        subject_id: SubjectId,
        *,
        scope: str | None = ...,
        requested_by: str = ...,
        aliases: Iterable[SubjectId] = ...,
        derived: bool = ...,
        dry_run: Literal[False] = ...,
        expected_manifest: str | None = ...,
        timeout: float = ...,
    ) -> Receipt: ...
    @overload
    def forget(self, subject_id: SubjectId, *, dry_run: Literal[True], **options: Any) -> Preview: ...
    @overload
    def forget(self, subject_id: SubjectId, *, dry_run: bool, **options: Any) -> Receipt | Preview: ...
    def forget(  # type: ignore[misc]
        self,
        subject_id: SubjectId,
        *,
        scope: str | None = None,
        requested_by: str = "system",
        aliases: Iterable[SubjectId] = (),
        derived: bool = False,
        dry_run: bool = False,
        expected_manifest: str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> Receipt | Preview:
        """Erase a person, and return a signed receipt whatever the stores do.

        With a `scope`, such as `run_id`, erase all that has the id in that field, whoever's it is.
        """
        ids = self.store_set.ids(in_scope(subject_id, scope), aliases)
        require_text("requested_by", requested_by)
        if not isinstance(derived, bool):
            raise InvalidInputError("derived must be True or False")
        stores = self._readable(timeout)
        asked = Scope.erasure(
            stores.person(ids), requested_by, expected_manifest=expected_manifest, with_derived=derived
        )
        run = ErasureRun(stores, asked, timeout)
        if dry_run:
            return preview(run)
        self.approvals.ask_if_needed(
            lambda: actions.Erase.of(ids, requested_by, derived), timeout, expected_manifest=expected_manifest
        )
        return stores.announce(erase(run))

    @overload
    async def aforget(
        self, subject_id: SubjectId, *, dry_run: Literal[False] = ..., **options: Any
    ) -> Receipt: ...
    @overload
    async def aforget(self, subject_id: SubjectId, *, dry_run: Literal[True], **options: Any) -> Preview: ...
    @overload
    async def aforget(self, subject_id: SubjectId, *, dry_run: bool, **options: Any) -> Receipt | Preview: ...
    async def aforget(
        self, subject_id: SubjectId, *, dry_run: bool = False, **options: Any
    ) -> Receipt | Preview:
        """`forget`, without blocking the loop. Cancelling it does not abandon the erasure."""
        self.store_set.adopt_loop()
        return await self.store_set.threads.erasures.run(
            partial(self.forget, subject_id, dry_run=dry_run, **options)
        )

    def forget_memory(
        self,
        memory_id: str | int | UUID,
        *,
        store: str | None = None,
        requested_by: str = "system",
        timeout: float = DEFAULT_TIMEOUT,
    ) -> Receipt:
        """Erase one memory with its history. Its subject keeps the others, and is not fenced."""
        key = memory_id_text(memory_id)
        require_text("requested_by", requested_by)
        stores = self._readable(timeout)
        self.approvals.ask_if_needed(
            lambda: actions.EraseMemories([key], store, requested_by=requested_by), timeout
        )
        scope = Scope.memories(select_by_id(stores_named(stores, store), key), Kind.MEMORY, requested_by)
        return stores.announce(erase(ErasureRun(stores, scope, timeout)))

    async def aforget_memory(self, memory_id: str | int | UUID, **options: Any) -> Receipt:
        """`forget_memory`, without blocking the loop."""
        self.store_set.adopt_loop()
        return await self.store_set.threads.erasures.run(partial(self.forget_memory, memory_id, **options))

    def mentions(
        self,
        subject_id: SubjectId,
        terms: Iterable[str],
        *,
        store: str | None = None,
        timeout: float = SCAN_TIMEOUT,
    ) -> Mentions:
        """Return the other subjects' data that has one of the person's names, emails or other terms."""
        [subject] = self.store_set.ids(subject_id)
        return self.mentions_of({subject: terms}, store=store, timeout=timeout)[subject]

    def mentions_of(
        self,
        terms: Mapping[SubjectId, Iterable[str]],
        *,
        store: str | None = None,
        timeout: float = SCAN_TIMEOUT,
    ) -> dict[SubjectId, Mentions]:
        """`mentions`, for many people in one pass over the stores."""
        return mentions_of(self._readable(timeout), terms, store=store, timeout=timeout)

    def review_mentions(
        self,
        subject_id: SubjectId,
        terms: Iterable[str],
        decisions: Mapping[str, Review],
        *,
        requested_by: str = "system",
        store: str | None = None,
        timeout: float = SCAN_TIMEOUT,
    ) -> Receipt:
        """Redact, erase or keep each hit, by its key. Then search again, and sign what remains."""
        stores = self._readable(timeout)
        terms = list(terms) if isinstance(terms, Iterator) else terms
        self._ask_for_review(subject_id, terms, decisions, store, requested_by, timeout)
        return review_mentions(
            stores, subject_id, terms, decisions, requested_by=requested_by, store=store, timeout=timeout
        )

    def kept_mentions(self, certificate_id: str) -> list[KeptMention]:
        """Return the hits that a review kept, with the reviewer's reasons."""
        return kept_mentions(self.ledger, certificate_id)

    def find_memories(
        self,
        subject_id: SubjectId,
        query: str | None = None,
        *,
        limit: int | None = None,
        store: str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> list[FoundMemory]:
        """Return all of a person's memories or, with a query, the best matches first."""
        return find_memories(self.store_set, subject_id, query, limit=limit, store=store, timeout=timeout)

    def forget_memories(
        self,
        subject_id: SubjectId,
        memory_ids: Iterable[str | int | UUID],
        *,
        store: str | None = None,
        requested_by: str = "system",
        timeout: float = DEFAULT_TIMEOUT,
    ) -> Receipt:
        """Erase some of a person's memories under one receipt. An id that is not theirs refuses them all."""
        self.approvals.ask_if_needed(
            lambda: actions.EraseMemories(
                actions.chosen_ids(memory_ids),
                store,
                self.store_set.ids(subject_id)[0],
                require_text("requested_by", requested_by),
            ),
            timeout,
        )
        return forget_memories(
            self.store_set, subject_id, memory_ids, store=store, requested_by=requested_by, timeout=timeout
        )

    def correct(
        self,
        memory_id: str | int | UUID,
        text: str,
        expected: str | None = None,
        *,
        store: str | None = None,
        requested_by: str = "system",
        timeout: float = DEFAULT_TIMEOUT,
    ) -> Receipt:
        """Replace a memory's text and erase its old versions, unless its text is no longer `expected`."""
        self.approvals.ask_if_needed(
            lambda: actions.Correct(
                memory_id_text(memory_id), text, expected, store, require_text("requested_by", requested_by)
            ),
            timeout,
        )
        return correct(
            self.store_set, memory_id, text, expected, store=store, requested_by=requested_by, timeout=timeout
        )

    async def acorrect(
        self, memory_id: str | int | UUID, text: str, expected: str | None = None, **options: Any
    ) -> Receipt:
        """`correct`, without blocking the loop."""
        self.store_set.adopt_loop()
        work = partial(self.correct, memory_id, text, expected, **options)
        return await self.store_set.threads.erasures.run(work)

    def inferred(
        self, subject_id: SubjectId, *, store: str | None = None, timeout: float = DEFAULT_TIMEOUT
    ) -> Mentions:
        """Return the undecided memories that were inferred from calls in which the person spoke."""
        return inferred(self._readable(timeout), subject_id, store=store, timeout=timeout)

    def review_inferred(
        self,
        subject_id: SubjectId,
        decisions: Mapping[str, Review],
        *,
        requested_by: str = "system",
        store: str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> Receipt:
        """Erase or keep each of those, by its key. If the person is erased, return a new receipt of that."""
        stores = self._readable(timeout)
        self._ask_for_review(subject_id, None, decisions, store, requested_by, timeout)
        receipt = review_inferred(
            stores, subject_id, decisions, requested_by=requested_by, store=store, timeout=timeout
        )
        return close_answered(self.ledger, receipt)

    def drop_subject_field(self, name: str, *, store: str | None = None) -> list[str]:
        """Stop taking a field's value for a person's id, and return the store's other subject fields."""
        return drop_field(self.store_set.choose(store), name)

    def apply_retention(
        self, rules: Iterable[RetentionRule], *, dry_run: bool = False, repeat: bool = True
    ) -> RetentionRun:
        """Erase the memories that any rule finds too old, under one receipt for each subject."""
        if not dry_run:
            rules = list(rules)
            self.approvals.ask_if_needed(lambda: actions.ApplyRetention(list(rules), repeat))
        return Retention(self._readable(), rules).run(dry_run=dry_run, repeat=repeat)

    def recheck(
        self, subject_id: SubjectId, *, scope: str | None = None, timeout: float = DEFAULT_TIMEOUT
    ) -> Receipt:
        """Look again, under a receipt that follows the last. Finishes an erasure that a crash cut short."""
        ids, stores = self.store_set.ids(in_scope(subject_id, scope)), self._readable(timeout)
        return stores.announce(close_answered(self.ledger, recheck(stores, stores.person(ids), timeout)))

    @property
    def requests(self) -> DeskForTwo:
        return DeskForTwo(self.store_set, self.approvals)

    def export(
        self, subject_id: SubjectId, *, aliases: Iterable[SubjectId] = (), timeout: float = DEFAULT_TIMEOUT
    ) -> Export:
        """Return what each store holds on a person now, with the ledger's history of it."""
        ids, stores = self.store_set.ids(subject_id, aliases), self._readable(timeout)
        return export(stores, stores.person(ids), timeout)

    def timeline(self, subject_id: SubjectId, *, scope: str | None = None) -> list[Event]:
        """Return what the ledger says was done to a subject's data, oldest first."""
        person = self._person(in_scope(subject_id, scope))
        if person.scope:
            return scope_timeline(self.ledger, person.scope)
        self.ledger.flush()
        with self.ledger.read() as view:
            return Timeline(view, person.refs).events(self.ledger)

    def reads(self, subject_id: SubjectId, *, aliases: Iterable[SubjectId] = ()) -> Reads:
        """Return who read a person's data, oldest first, with the gaps in that list."""
        return reads_of(self.store_set, self.store_set.person(self.store_set.ids(subject_id, aliases)))

    def baseline(self, subjects: Iterable[SubjectId] = (), *, timeout: float = DEFAULT_TIMEOUT) -> Baseline:
        """Record what each store holds now: for these subjects, or for all that can be found."""
        return take_baseline(self._readable(timeout), named_subjects(self.store_set, subjects), timeout)

    def drift(self, subjects: Iterable[SubjectId] = (), *, timeout: float = DEFAULT_TIMEOUT) -> Drift:
        """Return what was added, changed or removed without Quietus."""
        return find_drift(self._readable(timeout), named_subjects(self.store_set, subjects), timeout)

    def provenance(self, memory_id: str | int | UUID, *, store: str | None = None) -> Provenance:
        """Return a memory's chain of versions, with who wrote each."""
        return provenance_of(self.ledger, memory_id, store)

    def as_of(
        self,
        t: date | str,
        *,
        subject_id: SubjectId,
        axis: Axis = "recorded",
        known_at: date | str | None = None,
    ) -> AsOf:
        """Return a subject's memories as recorded by `t`, or as declared to be valid at `t`."""
        return as_of(self.ledger, self._person(subject_id).refs, t, axis, known_at)

    def cite(self, results: Any, *, store: str | None = None) -> Citations:
        """Return who wrote each search hit, when, and whether it still matches the record."""
        return cite(self.ledger, results, store)

    def watched(self) -> list[str]:
        """Return the erased subjects that are still to be looked at again."""
        return watched(self.ledger)

    def readmit(self, subject_id: SubjectId, *, scope: str | None = None) -> bool:
        """Let a person who came back write again, under every alias. Return whether they were fenced."""
        person, actor = self._person(in_scope(subject_id, scope)), actor_fields()
        return self.ledger.commit(lambda transaction: readmit(transaction, person, **actor))

    def restrict(
        self,
        subject_id: SubjectId,
        *,
        reason: str,
        aliases: Iterable[SubjectId] = (),
        memory_id: str | int | UUID | None = None,
    ) -> Restriction:
        """Keep a person's data, or one memory, and stop its use. Return once every process obeys."""
        return restrict(self.store_set, self.store_set.ids(subject_id, aliases), reason, memory_id)

    def unrestrict(self, subject_id: SubjectId, *, memory_id: str | int | UUID | None = None) -> bool:
        """Lift the restriction of a person, or of one memory. Return whether there was one."""
        return unrestrict(self.store_set, self.store_set.ids(subject_id), memory_id)

    def restrictions(self, subject_id: SubjectId | None = None) -> list[Restriction]:
        """Return the restrictions in force, on one person or on anyone, oldest first."""
        return restrictions(self.store_set, None if subject_id is None else self.store_set.ids(subject_id))

    def receipts(
        self,
        subject_id: SubjectId | None = None,
        *,
        scope: str | None = None,
        verdict: str | None = None,
        newest_first: bool = False,
        offset: int = 0,
        limit: int | None = None,
    ) -> list[Receipt]:
        """Return one subject's receipts, or everyone's, oldest first. `verdict` may be `not_verified`."""
        ledger, selection = self.ledger, Selection(verdict, newest_first, offset, limit)
        if subject_id is None and scope is not None:
            raise InvalidInputError("scope says which field an id is in: give the id too")
        if subject_id is None:
            return all_receipts(ledger) if selection == Selection() else some_receipts(ledger, selection)
        [subject] = self.store_set.ids(in_scope(subject_id, scope))
        return receipts_of(ledger, subject, Person.named(ledger, self.store_set, [subject]).refs, selection)

    def receipt(self, certificate_id: str, subject_id: SubjectId | None = None) -> Receipt:
        """Return one receipt. Given an id that it is for, it names that id even after the watch has ended."""
        subject = None if subject_id is None else self.store_set.ids(subject_id)[0]
        return receipt_by_id(self.ledger, certificate_id, subject)

    def certificate(
        self, certificate_id: str, subject_id: SubjectId | None = None, *, issuer: Issuer | None = None
    ) -> str:
        """Return a receipt as a signed page for the person."""
        return page_of(self.ledger, self.receipt(certificate_id, subject_id), issuer)

    def certificates(self, *, issuer: Issuer | None = None, **filters: Any) -> bytes:
        """Return a zip archive of the certificates of the requests that `requests.list(**filters)` has."""
        return archive(self.ledger, self.requests.list(**filters), issuer)

    def attention(self) -> list[Concern]:
        """Return what needs a person's attention, the most urgent first."""
        if any(self.store_set):
            self.store_set.require_readable()
        return concerns(self.store_set)

    def vendor_request(
        self, subjects: Iterable[SubjectId] = (), *, store: str | None = None
    ) -> VendorRequest:
        """Write the request for a store's vendor to delete what its API cannot: of these people, or all."""
        return vendor_request(self.store_set, named_subjects(self.store_set, subjects), store)

    def doctor(self, *, timeout: float = DEFAULT_TIMEOUT) -> list[Checkup]:
        """Write, see, erase and read back a throwaway subject in each store."""
        return [check_up(self.store_set, governed, timeout) for governed in self._readable(timeout)]

    def scrub(
        self, *, dry_run: bool = False, sole_writer: bool = False, timeout: float = DEFAULT_TIMEOUT
    ) -> list[ScrubReport]:
        """Have each store rewrite the storage that keeps deleted rows, once for all erasures since the last.

        `sole_writer` is your word that every writer of the stores goes through Quietus.
        """
        require_flags(dry_run=dry_run, sole_writer=sole_writer)
        stores = self._readable(timeout)
        return scrub(stores, stores, dry_run=dry_run, sole_writer=sole_writer, timeout=timeout)

    def seal(
        self,
        *,
        dry_run: bool = False,
        sole_writer: bool = False,
        timeout: float = DEFAULT_TIMEOUT,
        progress: Progress = None,
    ) -> list[SealReport]:
        """Seal the older rows of each store that was wrapped with `seal`, and then scrub it."""
        options = {"dry_run": dry_run, "sole_writer": sole_writer}
        return convert(self._readable(timeout), seal=True, timeout=timeout, progress=progress, **options)

    def unseal(
        self, *, dry_run: bool = False, timeout: float = DEFAULT_TIMEOUT, progress: Progress = None
    ) -> list[SealReport]:
        """Put every row of each sealed store back in the clear, so that plain Mem0 can read it."""
        options = {"dry_run": dry_run, "sole_writer": False}
        if not dry_run:
            self.approvals.ask_if_needed(actions.Unseal, timeout)
        return convert(self._readable(timeout), seal=False, timeout=timeout, progress=progress, **options)

    def instances(self) -> list[Instance]:
        return list_instances(self.ledger)

    def retire(self, instance: str) -> None:
        """Record that an instance's copies are destroyed, so that receipts stop waiting for it."""
        self.approvals.ask_if_needed(lambda: actions.Retire(instance))
        retire(self.ledger, instance)

    def retire_dead(self) -> list[str]:
        """Record that the own copies of every dead process are destroyed, and return those instances."""
        self.approvals.ask_if_needed(lambda: actions.Retire(None))
        return retire_dead(self.ledger)

    def purge_orphans(self) -> dict[str, int]:
        """Remove the history that deletes from before the ledger left. Return each store's count of rows."""
        self.approvals.ask_if_needed(lambda: actions.PurgeOrphans([e.instance for e in self._readable()]))
        return {governed.name: purge_orphans(governed) for governed in self._readable()}

    def unclaimed(
        self,
        subject_id: SubjectId,
        *,
        scope: str | None = None,
        store: str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> list[UnclaimedRow]:
        """Return the rows that an erasure leaves because they may be another collection's or person's."""
        [subject] = self.store_set.ids(in_scope(subject_id, scope))
        return unclaimed(self._readable(timeout).choose(store), subject, timeout)

    def claim(
        self,
        subject_id: SubjectId,
        rows: Iterable[str],
        *,
        ours: bool,
        scope: str | None = None,
        store: str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> int:
        """Say whether these unclaimed rows are this store's and, if they are chat turns, this subject's."""
        [subject] = self.store_set.ids(in_scope(subject_id, scope))
        return claim(self._readable(timeout).choose(store), subject, rows, ours, timeout)

    def close(self) -> None:
        """Record what is waiting, end the threads, and let go of the ledger. The clients stay open."""
        self.store_set.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _person(self, subject_id: SubjectId) -> Person:
        return self.store_set.person(self.store_set.ids(subject_id))

    def _ask_for_review(
        self,
        subject_id: SubjectId,
        terms: Iterable[str] | None,
        decisions: Mapping[str, Review],
        store: str | None,
        requested_by: str,
        timeout: float,
    ) -> None:
        def review() -> actions.Action:
            sought = None if terms is None else actions.given_terms(terms)
            [subject], asker = self.store_set.ids(subject_id), require_text("requested_by", requested_by)
            return actions.CarryOutReview(require_decisions(decisions), sought, subject, store, asker)

        self.approvals.ask_if_needed(review, timeout)

    def _readable(self, timeout: float = DEFAULT_TIMEOUT) -> StoreSet:
        require_timeout(timeout)
        self.store_set.require_readable()
        return self.store_set

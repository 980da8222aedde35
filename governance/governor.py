"""`Governor`: one ledger, its stores, and everything that can be asked of them."""

import logging
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import wait
from datetime import date, timedelta
from functools import partial
from typing import Any, Literal, Self, overload
from uuid import UUID

from ..adapters.calls import Call, error_class
from ..adapters.described import Adapter
from ..adapters.inference import store_for
from ..adapters.loop import HomeLoop, running_loop
from ..adapters.store import Store, UnsupportedStore
from ..ledger import Ledger, QuietusError
from ..ledger.location import Location
from ..ledger.transaction import Transaction
from .actor import actor_fields
from .concurrency import in_thread
from .doctor import Checkup, check_up
from .drift.baseline import Baseline, named_subjects, take_baseline
from .drift.comparison import Drift, find_drift
from .erasure import recheck as watch
from .erasure.memories import erase_part
from .erasure.one_memory import locate
from .erasure.preview import Preview
from .erasure.procedure import dry_run as preview
from .erasure.procedure import erase
from .erasure.remedies import Instance, list_instances, purge_orphans, retire
from .erasure.run import Inquiry
from .errors import InvalidInputError, NotFoundError, UnsupportedStoreError
from .export import Export, export
from .history.citation import Citations, cite
from .history.queries import AsOf, Axis, Provenance, as_of, provenance_of
from .history.timeline import Event, events
from .intercept import DeletePolicy, OnDelete, Passage
from .receipts.filing import fetch_receipt
from .receipts.receipt import Kind, Receipt
from .requests.desk import Desk
from .retention import Retention, RetentionRun
from .retention_rule import RetentionRule
from .state.fence import Person, fenced_with, lift_fence
from .state.holds import Holds
from .state.kept_content import KeepingStore
from .stores import GovernedStore
from .subjects import SubjectId, alias_texts, subject_text
from .validation import require_name, require_number, require_text

DEFAULT_TIMEOUT = 30
MAX_TIMEOUT = 3600

logger = logging.getLogger("quietus")


class Governor:
    """Erases from all of its stores under one receipt.

    A store is any client that `wrap()` takes. Only the writes made through a wrapped one are recorded.
    """

    def __init__(
        self,
        ledger: Location | Ledger | None = None,
        stores: Mapping[str, Any] | None = None,
        *,
        on_delete: Literal["observe", "purge", "forget"] = "observe",
        on_receipt: Callable[[Receipt], object] | None = None,
        watch_days: float = 90,
        keep_content: bool = False,
    ) -> None:
        if on_delete not in list(OnDelete):
            raise InvalidInputError(f"on_delete must be one of {', '.join(OnDelete)}")
        if on_receipt is not None and not callable(on_receipt):
            raise InvalidInputError("on_receipt must be a function that takes a receipt")
        if not isinstance(keep_content, bool):
            raise InvalidInputError("keep_content must be True or False")
        self._watch = timedelta(days=require_number("watch_days", watch_days, 36500))
        adapted = {require_name("a store", name): as_store(client) for name, client in (stores or {}).items()}
        self.ledger = Ledger.shared(ledger)
        governed = KeepingStore if keep_content else GovernedStore
        self._stores = {name: governed(self.ledger, name, store) for name, store in adapted.items()}
        self._all = list(self._stores.values())
        self.holds = Holds(self.ledger, self._all)
        self._callback_loop = HomeLoop()
        # Not a method: a cycle through the policy would keep the clients alive after their last use.
        self._announce = partial(_announce, on_receipt, self._callback_loop)
        self._policy = DeletePolicy(OnDelete(on_delete), self._all, DEFAULT_TIMEOUT, self._announce)
        self._on_close: Callable[[Governor], None] | None = None

    @overload
    def forget(
        self,
        subject_id: SubjectId,
        *,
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
        requested_by: str = "system",
        aliases: Iterable[SubjectId] = (),
        derived: bool = False,
        dry_run: bool = False,
        expected_manifest: str | None = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> Receipt | Preview:
        """Erase a person, and return a signed receipt whatever the stores do."""
        ids = [subject_text(subject_id), *alias_texts(aliases)]
        require_text("requested_by", requested_by)
        require_number("timeout", timeout, MAX_TIMEOUT)
        if not isinstance(derived, bool):
            raise InvalidInputError("derived must be True or False")
        self._require_stores()
        inquiry = Inquiry(self.ledger, self._all, self._person(ids), timeout, with_derived=derived)
        if dry_run:
            return preview(inquiry)
        receipt = erase(inquiry, requested_by, expected_manifest)
        for each in inquiry.derived_receipts:
            self._announce(each)
        return self._announce(receipt)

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
        self._adopt_loop()
        return await in_thread(partial(self.forget, subject_id, dry_run=dry_run, **options))

    def forget_memory(
        self,
        memory_id: str | int | UUID,
        *,
        store: str | None = None,
        requested_by: str = "system",
        timeout: float = DEFAULT_TIMEOUT,
    ) -> Receipt:
        """Erase one memory with its history. Its subject keeps the others, and is not fenced."""
        key = require_text("a memory's id", str(memory_id) if type(memory_id) in (int, UUID) else memory_id)  # type: ignore[arg-type]
        require_text("requested_by", requested_by)
        require_number("timeout", timeout, MAX_TIMEOUT)
        self._require_stores()
        if not (stores := [each for each in self._all if store in (None, each.name)]):
            raise InvalidInputError(f"there is no such store: choose from {', '.join(self._stores)}")
        part = locate(stores, key)
        return self._announce(erase_part(self.ledger, part, Kind.MEMORY, requested_by, timeout))

    async def aforget_memory(self, memory_id: str | int | UUID, **options: Any) -> Receipt:
        """`forget_memory`, without blocking the loop."""
        self._adopt_loop()
        return await in_thread(partial(self.forget_memory, memory_id, **options))

    def apply_retention(
        self, rules: Iterable[RetentionRule], *, dry_run: bool = False, repeat: bool = True
    ) -> RetentionRun:
        """Erase the memories that any rule finds too old, under one receipt for each subject."""
        self._require_stores()
        return Retention(self.ledger, self._all, rules).run(self._announce, dry_run=dry_run, repeat=repeat)

    def recheck(self, subject_id: SubjectId, *, timeout: float = DEFAULT_TIMEOUT) -> Receipt:
        """Look again, under a receipt that follows the last. Finishes an erasure that a crash cut short."""
        ids = [subject_text(subject_id)]
        require_number("timeout", timeout, MAX_TIMEOUT)
        self._require_stores()
        return self._announce(watch.recheck(self.ledger, self._all, self._person(ids), timeout, self._watch))

    @property
    def requests(self) -> Desk:
        return Desk(self)

    def export(
        self, subject_id: SubjectId, *, aliases: Iterable[SubjectId] = (), timeout: float = DEFAULT_TIMEOUT
    ) -> Export:
        """What each store holds on a person now, with the ledger's history of it."""
        ids = [subject_text(subject_id), *alias_texts(aliases)]
        require_number("timeout", timeout, MAX_TIMEOUT)
        self._require_stores()
        return export(Inquiry(self.ledger, self._all, self._person(ids), timeout))

    def timeline(self, subject_id: SubjectId) -> list[Event]:
        """What the ledger says was done to a subject's data, oldest first."""
        refs = self._person([subject_text(subject_id)]).refs
        self.ledger.flush()
        with self.ledger.read() as view:
            return events(view, refs)

    def baseline(self, subjects: Iterable[SubjectId] = (), *, timeout: float = DEFAULT_TIMEOUT) -> Baseline:
        """Record what each store holds now: for these subjects, or for all that can be found."""
        self._require_stores()
        return take_baseline(
            self._all, named_subjects(subjects), require_number("timeout", timeout, MAX_TIMEOUT)
        )

    def drift(self, subjects: Iterable[SubjectId] = (), *, timeout: float = DEFAULT_TIMEOUT) -> Drift:
        """What was added, changed or removed without Quietus."""
        self._require_stores()
        return find_drift(
            self._all, named_subjects(subjects), require_number("timeout", timeout, MAX_TIMEOUT)
        )

    def provenance(self, memory_id: str | int | UUID, *, store: str | None = None) -> Provenance:
        """A memory's chain of versions, with who wrote each."""
        return provenance_of(self.ledger, memory_id, store)

    def as_of(
        self,
        t: date | str,
        *,
        subject_id: SubjectId,
        axis: Axis = "recorded",
        known_at: date | str | None = None,
    ) -> AsOf:
        """A subject's memories as recorded by `t`, or as declared to be valid at `t`."""
        return as_of(self.ledger, self._person([subject_text(subject_id)]).refs, t, axis, known_at)

    def cite(self, results: Any, *, store: str | None = None) -> Citations:
        """Who wrote each search hit, when, and whether it still matches the record."""
        return cite(self.ledger, results, store)

    def watched(self) -> list[str]:
        """The erased subjects that are still to be looked at again."""
        return watch.watched(self.ledger)

    def readmit(self, subject_id: SubjectId) -> bool:
        """Let a person who came back write again, under every alias. Returns whether they were fenced."""
        refs, by = self._person([subject_text(subject_id)]).refs, actor_fields()

        def work(transaction: Transaction) -> bool:
            if group := fenced_with(transaction, refs):
                lift_fence(transaction, "readmission", group, group, **by)
            return bool(group)

        return self.ledger.commit(work)

    def receipts(self, subject_id: SubjectId | None = None) -> list[Receipt]:
        """One subject's receipts, or everyone's, oldest first."""
        subject = None if subject_id is None else subject_text(subject_id)
        refs = None if subject is None else Person.named(self.ledger, self._all, [subject]).refs
        with self.ledger.read() as view:
            entries = view.facts_under("receipt") if refs is None else view.trail(refs)
            return [
                fetch_receipt(self.ledger, view, entry, subject)
                for entry in entries
                if entry.type == "receipt"
            ]

    def receipt(self, certificate_id: str) -> Receipt:
        with self.ledger.read() as view:
            if entry := certificate_id.isascii() and view.fact(f"receipt/{certificate_id}"):
                return fetch_receipt(self.ledger, view, entry)
        raise NotFoundError("the ledger has no receipt with this id")

    def doctor(self, *, timeout: float = DEFAULT_TIMEOUT) -> list[Checkup]:
        """Write, see, erase and read back a throwaway subject in each store."""
        require_number("timeout", timeout, MAX_TIMEOUT)
        self._require_stores()
        return [check_up(governed, timeout) for governed in self._all]

    def instances(self) -> list[Instance]:
        return list_instances(self.ledger)

    def retire(self, instance: str) -> None:
        """Record that an instance's copies are destroyed, so that receipts stop waiting for it."""
        retire(self.ledger, instance)

    def purge_orphans(self) -> dict[str, int]:
        """Remove the history that deletes from before the ledger left. Returns each store's count of rows."""
        self._require_stores()
        return {governed.name: purge_orphans(governed) for governed in self._all}

    def close(self) -> None:
        """Record what is waiting, and let go of the ledger. The clients stay open."""
        if self._on_close:
            self._on_close(self)
        wait(list(self._policy.filings))
        for governed in self._all:
            governed.store.close()
        self.ledger.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    # For the doors.

    def _admit(
        self, governed: GovernedStore, call: Call, actor: str | None = None, caller: Store | None = None
    ) -> Passage:
        return Passage(governed, call, self._policy, actor, caller)

    def _adopt_loop(self) -> None:
        for loop in (self._callback_loop, *(governed.store.loop for governed in self._all)):
            if loop:
                loop.adopt()

    def _person(self, ids: list[str]) -> Person:
        return Person.named(self.ledger, self._all, ids).with_earlier_aliases(self.ledger, self._all)

    def _require_stores(self) -> None:
        if not self._all:
            raise InvalidInputError(
                "there is no store to look in: configure one, under [stores] in quietus.toml"
            )
        if running_loop() and any(governed.store.loop for governed in self._all):
            raise QuietusError(
                "this call would block the loop that an async client needs: await `aforget`, or use a thread"
            )


def _announce(on_receipt: Callable[[Receipt], object] | None, loop: HomeLoop, receipt: Receipt) -> Receipt:
    try:
        if on_receipt:
            loop.resolve(on_receipt(receipt))
    except Exception as error:
        logger.error("on_receipt raised %s. The receipt is in the ledger", error_class(error))
    return receipt


def as_store(client: Any, adapter: Adapter | None = None) -> Store:
    if isinstance(client, Store):
        return client
    if isinstance(governor := getattr(client, "_self_governor", None), Governor):  # A wrapped client.
        return governor._all[0].store
    try:
        return store_for(client, adapter)
    except UnsupportedStore as error:
        raise UnsupportedStoreError(str(error)) from None

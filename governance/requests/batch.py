"""Previewing and then running many requests in the background, for the doors that cannot wait.

A ledger has one batch at a time. It is kept sealed in the vault, so that every worker can show its progress,
and the log does not grow by it. Its run erases only what its preview showed.
"""

import secrets
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from enum import StrEnum
from functools import partial

from msgspec import convert

from ...adapters.calls import error_class
from ...ledger import Ledger, QuietusError
from ...ledger.transaction import Transaction, View
from ..errors import NotFoundError
from ..stores.store_set import StoreSet
from .answers import Answer, Obstacle
from .decisions import RequestConflictError
from .desk import Desk
from .model import RequestKind, RequestStatus, Resolver
from .processing import Oversight

_KEEPER = "request batch"
_KEPT_SECONDS = 86400
_LEFT_ALONE = (Obstacle.WAITS, Obstacle.NO_MAP, Obstacle.EMAIL_IS_ID, Obstacle.RESOLVER_FAILED)
"""The preview could not show whom such a request would erase, or said that it would erase nobody yet."""


class Phase(StrEnum):
    PREVIEWING = "previewing"
    PREVIEWED = "previewed"
    RUNNING = "running"
    FINISHED = "finished"
    STOPPED = "stopped"
    """By somebody, by an error, or by the end of its process."""

    @property
    def is_busy(self) -> bool:
        return self in (Phase.PREVIEWING, Phase.RUNNING)


@dataclass(frozen=True)
class Progress:
    id: str
    phase: Phase
    done: int
    total: int
    to_erase: int = 0
    """How many requests the preview found ready to be erased."""
    confirmed: bool = False
    problem: str | None = None
    deleted: int = 0
    """How many more people are deleted, and wait for their receipts."""


@dataclass(frozen=True)
class BatchRow:
    """One request, as the preview found it or as the run left it."""

    reference: str
    kind: RequestKind
    status: RequestStatus
    subject_ids: Sequence[str]
    obstacle: Obstacle | None
    warning: str | None
    confirmation: str | None
    """Set if confirming the batch runs this request."""

    @property
    def is_ready(self) -> bool:
        return bool(self.confirmation) and not self.obstacle


class Batch:
    def __init__(self, stores: StoreSet, resolver: Resolver | None, timeout: float) -> None:
        self._stores, self._ledger, self._desk = stores, stores.ledger, Desk(stores)
        self._resolver, self._timeout = resolver, timeout

    def progress(self) -> Progress | None:
        with self._ledger.read() as view:
            return self._progress(view)

    def rows(self, offset: int = 0, limit: int | None = None) -> list[BatchRow]:
        """Return the requests that the current phase has dealt with, in the order in which it did."""
        with self._ledger.read() as view:
            return list(_rows(view, progress, offset, limit)) if (progress := self._progress(view)) else []

    def preview(self, references: Sequence[str]) -> Progress:
        """Begin a new batch, unless one is busy. Return the batch that there is now."""

        def begin(transaction: Transaction) -> Progress:
            if (current := self._progress(transaction)) and current.phase.is_busy:
                return current
            transaction.vault.shred_locator(_KEEPER)
            return self._save(transaction, new)

        waiting = [each.reference for each in map(self._desk.get, references) if not each.status.closed]
        new = Progress(secrets.token_hex(8), Phase.PREVIEWING, 0, len(waiting))
        if (progress := self._ledger.commit(begin)) == new:
            self._start(new, waiting, None)
        return progress

    def confirm(self, batch_id: str) -> Progress:
        """Run the requests as that batch's preview showed them. Confirming again changes nothing."""

        def begin(transaction: Transaction) -> tuple[Progress, dict[str, str] | None]:
            progress = self._require(transaction, batch_id)
            if progress.confirmed:
                return progress, None
            if progress.phase is not Phase.PREVIEWED:
                raise RequestConflictError("this preview is not complete")
            expected = {e.reference: e.confirmation for e in _rows(transaction, progress) if e.confirmation}
            transaction.vault.shred_locator(_KEEPER)  # The preview's rows name people.
            running = replace(progress, phase=Phase.RUNNING, done=0, total=len(expected), confirmed=True)
            return self._save(transaction, running), expected

        progress, expected = self._ledger.commit(begin)
        if expected is not None:
            self._start(progress, None, expected)
        return progress

    def stop(self, batch_id: str) -> Progress:
        """Stop the batch after the request that it is on. Those who are deleted still get their receipts."""

        def stop(transaction: Transaction) -> Progress:
            progress = self._require(transaction, batch_id)
            return (
                self._save(transaction, replace(progress, phase=Phase.STOPPED))
                if progress.phase.is_busy
                else progress
            )

        return self._ledger.commit(stop)

    def _start(
        self, progress: Progress, references: Sequence[str] | None, expected: dict[str, str] | None
    ) -> None:
        closing, stopped = threading.Event(), threading.Event()

        def record(step: Callable[[Transaction], bool]) -> None:
            if not self._ledger.commit(step):
                stopped.set()

        oversight = Oversight(
            on_pause=lambda count: record(partial(self._count_deleted, progress.id, count)),
            is_stopped=lambda: stopped.is_set() or closing.is_set(),
        )
        answers = self._desk.run_together(
            references,
            resolver=self._resolver,
            dry_run=not progress.confirmed,
            timeout=self._timeout,
            expected=expected,
            oversight=oversight,
        )

        def on_close(stores: StoreSet) -> None:
            closing.set()

        def work() -> None:
            phase, problem = Phase.FINISHED if progress.confirmed else Phase.PREVIEWED, None
            try:
                for answer in answers:
                    record(partial(self._add, progress.id, answer))
                phase = Phase.STOPPED if oversight.is_stopped() else phase
            except Exception as error:
                phase, problem = (
                    Phase.STOPPED,
                    str(error) if isinstance(error, QuietusError) else error_class(error),
                )
            self._stores.on_close.discard(on_close)
            self._ledger.defer(partial(self._end, progress.id, phase, problem))

        self._stores.on_close.add(on_close)
        self._stores.threads.erasures.start(work)

    def _add(self, batch_id: str, answer: Answer, transaction: Transaction) -> bool:
        """Record one answer. Return whether the batch is to go on."""
        if not ((progress := self._progress(transaction)) and progress.id == batch_id):
            return False
        request, found = answer.request, answer.receipt or answer.preview
        runs = (
            request.kind is RequestKind.ERASURE
            and answer.obstacle not in _LEFT_ALONE
            and not progress.confirmed
        )
        row = BatchRow(
            request.reference,
            request.kind,
            request.status,
            () if progress.confirmed else request.subject_ids,
            answer.obstacle,
            found.warning if found and not progress.confirmed else None,
            answer.confirmation if runs else None,
        )
        transaction.vault.put_sealed(_KEEPER, f"row/{progress.done}", asdict(row))
        done, to_erase = progress.done + 1, progress.to_erase + row.is_ready
        deleted = max(0, min(progress.deleted - bool(answer.receipt), progress.total - done))
        self._save(transaction, replace(progress, done=done, to_erase=to_erase, deleted=deleted))
        return progress.phase.is_busy

    def _count_deleted(self, batch_id: str, count: int, transaction: Transaction) -> bool:
        """Record how many people wait for their receipts. Return whether the batch is to go on."""
        if not ((progress := self._progress(transaction)) and progress.id == batch_id):
            return False
        return self._save(transaction, replace(progress, deleted=count)).phase.is_busy

    def _end(self, batch_id: str, phase: Phase, problem: str | None, transaction: Transaction) -> None:
        if (progress := self._progress(transaction)) and progress.id == batch_id and progress.phase.is_busy:
            self._save(transaction, replace(progress, phase=phase, problem=problem, deleted=0))

    def _save(self, transaction: Transaction, progress: Progress) -> Progress:
        state = {"progress": asdict(progress), "process": self._ledger.liveness.name(), "at": time.time()}
        transaction.vault.put_sealed(_KEEPER, "state", state)
        return progress

    def _progress(self, view: View) -> Progress | None:
        if not (state := view.vault.get_sealed(_KEEPER, "state")) or _is_old(state):
            return None
        phase = Phase(state["progress"]["phase"])
        cut_short = phase.is_busy and not self._ledger.liveness.is_alive(state["process"])
        return Progress(**{**state["progress"], "phase": Phase.STOPPED if cut_short else phase})

    def _require(self, view: View, batch_id: str) -> Progress:
        if (progress := self._progress(view)) and progress.id == batch_id:
            return progress
        raise NotFoundError("this preview is out of date, or a newer one has taken its place")


def expire_batch(ledger: Ledger) -> None:
    """Destroy a batch that nobody has touched for a day."""

    def shred(transaction: Transaction) -> None:
        if (state := transaction.vault.get_sealed(_KEEPER, "state")) and _is_old(state):
            transaction.vault.shred_locator(_KEEPER)

    ledger.commit(shred)


def _is_old(state: dict[str, float]) -> bool:
    return state["at"] < time.time() - _KEPT_SECONDS


def _rows(view: View, progress: Progress, offset: int = 0, limit: int | None = None) -> Iterator[BatchRow]:
    for number in range(progress.done)[offset:][:limit]:
        row = view.vault.get_sealed(_KEEPER, f"row/{number}")
        yield convert(row, BatchRow)

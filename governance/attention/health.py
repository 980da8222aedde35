"""Whether the stores answer, the schedule's jobs succeed, and the ledger is intact.

What one process learns, it leaves as a note in the vault. So every worker sees it, and the log does not grow.
"""

import time
import weakref
from collections.abc import Collection, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial

from ...ledger import Ledger, LedgerUnavailableError
from ...ledger.tlog.entry import timestamp
from ...ledger.transaction import Transaction
from ...ledger.verify.faults import Fault, Verification
from ..erasure.reading import StoreReader
from ..erasure.scope import Scope
from ..stores.governed import GovernedStore
from ..stores.person import Person

SMALL_LEDGER = 2000
"""A ledger of up to this many entries is checked whole each time that anyone asks."""
_NOTES = "health"
_PROBE_SECONDS = 5.0
_NOBODY = ("quietus-nobody", "2147480009", "00000000-0000-4000-8000-000000000009")
"""A store may take only numbers or only UUIDs as ids."""
_probes: "weakref.WeakKeyDictionary[GovernedStore, Future[bool]]" = weakref.WeakKeyDictionary()


@dataclass(frozen=True)
class JobFailure:
    job: str
    problem: str
    since: str


@dataclass(frozen=True)
class LedgerCheck:
    at: str
    found: Verification


def failing_stores(stores: Sequence[GovernedStore]) -> list[str]:
    """Ask each store for nobody's memories, and return the names of those that fail or do not answer."""
    probes = {}
    for each in stores:
        if (probe := _probes.get(each)) is None or probe.done():  # A store that hangs keeps only one thread.
            probe = _probes[each] = each.pool.start(partial(_answers, each))
        probes[each.name] = probe
    done, _ = wait(probes.values(), _PROBE_SECONDS)
    return [name for name, probe in probes.items() if probe not in done or not probe.result()]


def _answers(governed: GovernedStore) -> bool:
    deadline = time.monotonic() + _PROBE_SECONDS
    for subject in _NOBODY:
        with suppress(Exception):
            scope = Scope.erasure(Person.named(governed.ledger, [governed], [subject]))
            reader = StoreReader(governed, scope, deadline, may_write=False)
            if not (reader.classes and reader.read(reader.classes[0]).has_failed):
                return True
    return False


def failing_jobs(ledger: Ledger) -> list[JobFailure]:
    with ledger.read() as view:
        return [JobFailure(**each) for each in view.vault.get_sealed(_NOTES, "jobs") or ()]


def note_job(ledger: Ledger, job: str, problem: str | None, jobs: Collection[str]) -> None:
    """Note how a job's round ended, and drop the notes of all but `jobs`. It writes only if that is news."""

    def updated(before: Sequence[JobFailure]) -> list[JobFailure]:
        since = next((each.since for each in before if each.job == job), timestamp())
        others = [each for each in before if each.job != job and each.job in jobs]
        return sorted(others + ([JobFailure(job, problem, since)] if problem else []), key=lambda e: e.job)

    def record(transaction: Transaction) -> None:
        before = [JobFailure(**each) for each in transaction.vault.get_sealed(_NOTES, "jobs") or ()]
        transaction.vault.put_sealed(_NOTES, "jobs", list(map(asdict, updated(before))))

    if updated(noted := failing_jobs(ledger)) != noted:
        ledger.commit(record)


def check_ledger(ledger: Ledger) -> LedgerCheck:
    """Verify the whole ledger, and note the result."""
    check = LedgerCheck(timestamp(), ledger.verify())
    with suppress(LedgerUnavailableError):  # Then `can_record` shows the damage.
        ledger.commit(lambda transaction: transaction.vault.put_sealed(_NOTES, "ledger", asdict(check)))
    return check


def last_check(ledger: Ledger) -> LedgerCheck | None:
    """Verify a small ledger now. For a large one, return the check that was noted last, if any."""
    with ledger.read() as view:
        is_small = view.size() <= SMALL_LEDGER
        note = None if is_small else view.vault.get_sealed(_NOTES, "ledger")
    if not note:
        return LedgerCheck(timestamp(), ledger.verify()) if is_small else None
    faults = tuple(Fault(**each) for each in note["found"].pop("faults"))
    return LedgerCheck(note["at"], Verification(**note["found"], faults=faults))


def can_record(ledger: Ledger) -> bool:
    """Whether the ledger opens for writing, and matches its signed checkpoint."""
    try:
        ledger.commit(lambda transaction: None)
    except LedgerUnavailableError:
        return False
    return True

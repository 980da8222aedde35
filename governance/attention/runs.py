"""When the schedule's jobs last ran, and when a checkpoint was last published.

These are notes in the vault, as `health`'s are. Each is renewed at most once a minute.
"""

import os
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass

from ...ledger import Ledger, LedgerUnavailableError
from ...ledger.transaction import Transaction, View

_NOTES = "health"
_RENEW_SECONDS = 60


@dataclass(frozen=True)
class JobRun:
    every: float
    """The seconds between its rounds."""
    ended: float
    """When its last round ended, well or badly, in seconds since 1970. It is 0 before the first."""


def last_runs(ledger: Ledger) -> dict[str, JobRun]:
    with ledger.read() as view:
        return _runs(view)


def note_run(ledger: Ledger, job: str, jobs: Mapping[str, float]) -> None:
    """Note that a job's round has ended. `jobs` gives the interval of every job that is on."""

    def record(transaction: Transaction) -> None:
        ended = {name: run.ended for name, run in _runs(transaction).items()} | {job: time.time()}
        runs = {name: asdict(JobRun(every, ended.get(name, 0))) for name, every in jobs.items()}
        transaction.vault.put_sealed(_NOTES, "runs", runs)

    noted = last_runs(ledger)
    if {name: run.every for name, run in noted.items()} != jobs or _is_stale(noted[job].ended):
        ledger.commit(record)


def last_anchor(ledger: Ledger, folder: str | os.PathLike[str]) -> float:
    """Return when the folder was last given the latest checkpoint, or was found to have it. 0 if never."""
    with ledger.read() as view:
        return float(view.vault.get_sealed(_NOTES, _anchor_note(ledger, folder)) or 0)


def note_anchor(ledger: Ledger, folder: str | os.PathLike[str]) -> None:
    name = _anchor_note(ledger, folder)
    with suppress(LedgerUnavailableError):  # Publishing needs only to read the ledger.
        if _is_stale(last_anchor(ledger, folder)):
            ledger.commit(lambda transaction: transaction.vault.put_sealed(_NOTES, name, time.time()))


def _runs(view: View) -> dict[str, JobRun]:
    return {job: JobRun(**run) for job, run in (view.vault.get_sealed(_NOTES, "runs") or {}).items()}


def _anchor_note(ledger: Ledger, folder: str | os.PathLike[str]) -> str:
    return f"anchor/{ledger.lookup.reference('anchors', os.path.abspath(folder))}"


def _is_stale(noted: float) -> bool:
    return abs(time.time() - noted) >= _RENEW_SECONDS

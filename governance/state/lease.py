"""A lease gives a job to one process on the ledger. It ends when that process releases it or dies."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ...ledger import Ledger
from ...ledger.transaction import Transaction, View
from ..backoff import backoff_attempts
from ..log.entries import LeaseEntry, read_fact

_NOTE = "lease"
_thread_locks: dict[tuple[str, str], threading.Lock] = {}


class LeaseTakenError(Exception):
    """Another process or thread kept the lease for as long as the caller could wait."""


class Lease:
    def __init__(self, ledger: Ledger, name: str, entry_type: str | None = None, **fields: str) -> None:
        """With an `entry_type`, the lease is a fact in the log, set by such an entry with these fields.

        Without one it is a note in the vault, so that a lease that is taken often does not grow the log.
        """
        self._ledger, self._name, self._entry_type, self._fields = ledger, name, entry_type, fields

    def holder(self, view: View) -> str | None:
        """Return the live process that has the lease."""
        if self._entry_type:
            entry = read_fact(view, self._name, LeaseEntry)
            process = entry.process if entry else None
        else:
            process = (view.vault.get_sealed(self._name, _NOTE) or {}).get("process")
        return process if process and self._ledger.liveness.is_alive(process) else None

    def acquire(self) -> bool:
        """Take the lease if it is free. Return whether this process has it."""
        this_process = self._ledger.liveness.name()

        def take(transaction: Transaction) -> str:
            if holder := self.holder(transaction):
                return holder
            self._record(transaction, this_process)
            return this_process

        with self._ledger.read() as view:
            holder = self.holder(view)
        return (holder or self._ledger.commit(take)) == this_process

    def release(self) -> None:
        def give_up(transaction: Transaction) -> None:
            if self.holder(transaction) == self._ledger.liveness.name():
                self._record(transaction, None)

        with self._ledger.read() as view:
            is_anothers = self.holder(view) not in (None, self._ledger.liveness.name())
        if not is_anothers:
            self._ledger.commit(give_up)

    @contextmanager
    def held(self, until: float = math.inf) -> Iterator[None]:
        """Wait for the lease, and keep it from this process's other threads too."""
        liveness = self._ledger.liveness
        lock = _thread_locks.setdefault((liveness.name(), self._name), threading.Lock())
        if not lock.acquire(timeout=max(0, min(until - time.monotonic(), threading.TIMEOUT_MAX))):
            raise LeaseTakenError
        with ExitStack() as stack:
            stack.callback(lock.release)
            stack.enter_context(liveness.kept_alive())
            stack.callback(self.release)
            if not any(self.acquire() for _ in backoff_attempts(until)):
                raise LeaseTakenError
            yield

    def _record(self, transaction: Transaction, process: str | None) -> None:
        if self._entry_type:
            change = {"sets" if process else "clears": [self._name]}
            transaction.append(self._entry_type, process=process, **self._fields, **change)
        else:
            transaction.vault.put_sealed(self._name, _NOTE, {"process": process} if process else {})


def poller_lease(ledger: Ledger, instance: str) -> Lease:
    """Return the lease of the process that answers for an instance. Erasures wait for that process."""
    return Lease(ledger, f"listener/{instance}", "listener", instance=instance)

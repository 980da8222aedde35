"""A store set's way into the read log.

A process has one recorder for each store and setting, however often it wraps a client. A fork drops them all:
the parent commits what it had, and the child's first read begins a session of its own.
"""

import atexit
import os
import sys
import threading
import time
import weakref
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial

from ...ledger import Ledger, LedgerUnavailableError
from ..actor import actor_fields
from ..errors import InvalidInputError
from ..state.declarations import declared
from ..stores.store_set import StoreSet
from ..validation import require_flags, require_number
from .batches import Row, Seen
from .recorder import Recorder, Target

DEFAULT_DAYS = 90


class _Process:
    """This process's recorders, with how many taps use each."""

    def __init__(self) -> None:
        self.taps: weakref.WeakSet[Tap] = weakref.WeakSet()
        self.users: Counter[Recorder] = Counter()
        self.after_fork()

    def after_fork(self) -> None:
        for recorder in self.users:
            recorder.abandon()
        for tap in self.taps:
            tap.recorders = {}
        self.lock, self.users = threading.RLock(), Counter()
        self.shared: dict[tuple[Ledger, str, float | None], Recorder] = {}
        self._ends_with_worker = False

    def use(self, recorder: Recorder) -> None:
        self.users[recorder] += 1
        if not self._ends_with_worker and (workers := sys.modules.get("multiprocessing.util")):
            workers.Finalize(None, self.end_all, exitpriority=0)  # Its children run no exit handlers.
            self._ends_with_worker = True

    def release(self, recorder: Recorder) -> None:
        with self.lock:
            self.users -= Counter([recorder])
            is_last = recorder not in self.users
            if is_last:
                self.shared = {key: each for key, each in self.shared.items() if each is not recorder}
        if is_last:
            recorder.end()
        else:
            recorder.flush()

    def end_all(self) -> None:
        with self.lock:
            recorders, self.users, self.shared = list(self.users), Counter(), {}
            for tap in self.taps:
                tap.recorders = {}
        for recorder in recorders:
            recorder.end()

    def tap_unlogged(self, ledger: Ledger, place: str) -> bool:
        """Have the clients of a place with logging off tell of their reads. Return whether there is one."""
        with self.lock:
            taps = [tap for tap in self.taps if not tap.days]
        found = False
        for tap in taps:
            stores = tap.stores()
            if not (stores and stores.is_open and stores.location == ledger.location):
                continue
            if any(each.place == place for each in stores):
                stores.read_log, found = tap, True
        return found


_process = _Process()
atexit.register(_process.end_all)  # After the ledger's handler, so it runs while the ledger is open.
os.register_at_fork(after_in_child=_process.after_fork)


class Tap:
    def __init__(self, stores: StoreSet, days: float | None) -> None:
        """With no `days`, logging is off, and only the fact that this process reads is recorded."""
        self.stores, self.days = weakref.ref(stores), days
        self.recorders: dict[str, Recorder] = {}
        self._is_open, self._first_reads = False, dict[str, float]()

    def record(
        self, store: str, subjects: Sequence[str], rows: Iterable[Row], actor: str | None = None
    ) -> None:
        read = None
        if self.days:
            token = actor or actor_fields().get("actor")
            read = Seen(time.time(), token, declared().actor, subjects, tuple(rows))
        elif not self._is_open:  # Only the ledger knows whether anyone wants to be told.
            self._first_reads.setdefault(store, time.time())
            return
        since = read.time if read else time.time()
        while (recorder := self.recorders.get(store) or self._recorder(store, since)) and not recorder.add(
            read
        ):
            pass  # Another thread has just closed the set.

    def on_open(self, stores: StoreSet) -> None:
        """Begin the logged sessions. With logging off, leave the read path unless another process logs."""
        self._is_open = True
        if self.days:
            for name in stores.adapters:
                recorder = self._recorder(name, time.time())
                if recorder and not recorder.has_begun and not recorder.flush():
                    recorder.add(None)  # Its thread goes on trying.
            return
        with suppress(LedgerUnavailableError), stores.ledger.read() as view:
            if not view.facts_under("read_log"):
                stores.read_log = None
                return
        for name, since in list(self._first_reads.items()):
            if recorder := self._recorder(name, since):
                recorder.add(None)

    def close(self, stores: StoreSet) -> None:
        with _process.lock:
            recorders, self.recorders = self.recorders, {}
        for recorder in recorders.values():
            _process.release(recorder)

    def _recorder(self, name: str, since: float) -> Recorder | None:
        if not (stores := self.stores()):
            return None
        with _process.lock:
            if name not in self.recorders:
                make = partial(Recorder, stores.location, name, self.days, since)
                if stores.is_open:
                    key = stores.ledger, stores.choose(name).place, self.days
                    recorder = _process.shared.setdefault(key, make(partial(_target, *key)))
                else:
                    recorder = make(partial(_target_once_open, stores, name, self.days))
                _process.use(recorder)
                stores.on_close.add(self.close)
                self.recorders[name] = recorder
            return self.recorders[name]


def _target(ledger: Ledger, place: str, days: float | None) -> Target:
    return Target(ledger, place, bool(days) and _process.tap_unlogged(ledger, place))


def _target_once_open(stores: StoreSet, name: str, days: float | None) -> Target:
    return _target(stores.ledger, stores.choose(name).place, days)


def days_to_keep(log_reads: bool, days: float) -> float | None:
    """Check the two settings, and return for how long reads are kept, or None if they are not logged."""
    require_flags(log_reads=log_reads)
    if not require_number("read_log_days", days, 36500):
        raise InvalidInputError("read_log_days must be more than 0")
    return days if log_reads else None


def logs_reads(stores: StoreSet) -> bool:
    return isinstance(stores.read_log, Tap) and bool(stores.read_log.days)


def attach_read_log(stores: StoreSet, days: float | None) -> None:
    """Log the set's reads, and keep the records for `days`. With None, tell only that it reads unlogged."""
    if stores.adapters:
        stores.read_log = tap = Tap(stores, days)
        with _process.lock:
            _process.taps.add(tap)
        stores.on_close.add(tap.close)  # It also keeps the tap, while `read_log` is None.
        stores.when_open(tap.on_open)


def flush_reads(ledger: Ledger) -> bool:
    """Commit the reads that this process has buffered for a ledger, and return whether that worked."""
    with _process.lock:
        recorders = [each for each in _process.users if each.location == ledger.location]
    return all(each.flush() for each in recorders)

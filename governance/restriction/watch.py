"""What this process knows of the restrictions, so that a read need not ask the ledger.

A thread asks the ledger a few times a second. A read trusts its answer for `OBEY_SECONDS`, and after that
waits for a new one, as in a fork or a process that was frozen. Only while the ledger does not answer is an
older one used, or this host's copy on disk, and then only up to the staleness limit.
"""

import atexit
import logging
import math
import os
import threading
import time
import weakref
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import orjson

from ...ledger import Ledger, LedgerUnavailableError, QuietusError
from ...ledger.keys.crypto import LookupKey
from ...ledger.local_copy import LocalCopy, wrapped_lookup_key
from ...ledger.location import PostgresUrl
from ...ledger.transaction import View
from ..errors import InvalidInputError
from ..state.restrictions import NEVER, Restricted, restricted_now
from ..stores.fields import fields_of
from ..stores.store_set import StoreSet

OBEY_SECONDS = 1.0
STALENESS_SECONDS = 300.0
_POLL_SECONDS, _PATIENCE_SECONDS, _SAVE_SECONDS = 0.25, 2.0, 5.0
_STALENESS, _EXPECT = "QUIETUS_RESTRICTION_STALENESS", "QUIETUS_EXPECT_RESTRICTIONS"

# Unlike `monotonic`, it goes on while the machine is suspended.
_clock = (
    partial(time.clock_gettime, time.CLOCK_BOOTTIME) if hasattr(time, "CLOCK_BOOTTIME") else time.monotonic
)

logger = logging.getLogger("quietus")


class Known(NamedTuple):
    restricted: Restricted
    lookup: LookupKey | None


NOTHING_KNOWN = Known(NEVER, None)


class Fallback:
    """What stands in for a ledger that does not answer."""

    def __init__(self, location: Path | PostgresUrl) -> None:
        self.copy, self._location = LocalCopy(location, "restrictions"), location
        self.staleness, self._is_expected = _staleness(), os.environ.get(_EXPECT, "0") not in ("", "0")
        self._loaded: tuple[float, Known] | None = None

    def best(self, known: Known | None = None, age: float = math.inf) -> Known:
        """Return the later of the copy and what was known `age` seconds ago, or raise if that is too old."""
        if (at := self.copy.confirmed_at()) and (copys_age := abs(time.time() - at)) < age:
            if not (loaded := self._loaded) or loaded[0] != at:
                value, lookup = self.copy.load()
                people, memories, change, hosts = orjson.loads(value)
                restricted = Restricted(frozenset(people), memories, change, frozenset(hosts))
                loaded = self._loaded = at, Known(restricted, lookup)
            known, age = loaded[1], copys_age
        known = known or NOTHING_KNOWN
        if age > self.staleness and (known.restricted.change or self._is_expected):
            raise LedgerUnavailableError(
                f"the ledger at {self._location} has not confirmed its restrictions to this host in the last "
                f"{self.staleness:g} seconds, so reads are refused until it answers"
            )
        return known


class Watch:
    _can_be_seen: bool

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._fallback = weakref.ref(ledger), Fallback(ledger.location)
        self._users: weakref.WeakSet[StoreSet] = weakref.WeakSet()
        self._known: Known | None = None
        self._confirmed = self._saved = -math.inf
        self._has_warned = False
        self._reset()

    @classmethod
    def of(cls, ledger: Ledger) -> "Watch":
        return _watches.get(ledger) or _watches.setdefault(ledger, cls(ledger))

    def if_fresh(self) -> Known | None:
        """Return the restrictions if the ledger has just confirmed them. It takes no lock."""
        return self._known if _clock() < self._fresh_until else None

    def now(self) -> Known:
        """Return the restrictions, waiting briefly for the ledger if need be."""
        if known := self.if_fresh():
            return known
        began = _clock()
        if not (self._thread or self._is_failing):
            self._ask()
        with self._changed:
            while self._confirmed < began and not self.if_fresh():
                left = min(self._asked or began, began) + _PATIENCE_SECONDS - _clock()
                if self._is_failing or left <= 0:
                    break
                self._wake.set()
                self._changed.wait(left)
            else:
                assert self._known
                return self._known
            known, age = self._known, _clock() - self._confirmed
        return self._fallback.best(known, age)

    def keep_for(self, stores: StoreSet) -> None:
        """Go on asking the ledger until this store set is closed or freed."""
        if not (self._thread and stores in self._users):
            with self._changed:
                self._users.add(stores)
                stores.on_close.add(self._release)
                self._start()

    def refresh(self) -> None:
        """Ask the ledger now, and keep the answer, on disk too."""
        if not (ledger := self._ledger()):
            return
        can_be_seen = self._can_be_seen = self._can_be_seen or _shows_itself(ledger)
        began, wall_time = _clock(), time.time()
        with ledger.read() as view:
            restricted = restricted_now(ledger, view)
            if restricted.anything:
                self._learn_fields(view)
            is_news = not self._known or restricted.change != self._known.restricted.change
            is_due = is_news or began - self._saved > min(_SAVE_SECONDS, self._fallback.staleness / 4)
            wrapped = wrapped_lookup_key(view) if is_due and restricted.change else b""
        with self._changed:
            if began < self._confirmed:
                return
            self._known, self._confirmed, self._is_failing = Known(restricted, ledger.lookup), began, False
            self._fresh_until = began + OBEY_SECONDS * can_be_seen
            self._changed.notify_all()
        if wrapped or is_news:
            self._saved = began
            self._save(restricted, wall_time, ledger.lookup, wrapped)

    def _learn_fields(self, view: View) -> None:
        """Give each store the fields that another process has set. A mere reader never meets the gate."""
        with self._changed:
            users = [each for each in self._users if each.is_open]
        for governed in (each for stores in users for each in stores):
            governed.store.subject_fields |= fields_of(view, governed.place)

    def _save(self, restricted: Restricted, at: float, lookup: LookupKey, wrapped: bytes) -> None:
        copy = self._fallback.copy
        try:
            if wrapped:
                value = [restricted.people, restricted.memories, restricted.change, restricted.hosts]
                copy.save(orjson.dumps(value, default=sorted), at, lookup, wrapped)
            elif (copy.confirmed_at() or at) < at:  # It is of a ledger that this one has replaced.
                copy.remove()
        except OSError as error:
            if not self._has_warned:
                self._has_warned = True
                logger.warning("Quietus cannot keep the restrictions on disk for an outage: %s", error)

    def _reset(self) -> None:
        self._changed, self._wake = threading.Condition(), threading.Event()
        self._thread: threading.Thread | None = None
        self._asked: float | None = None
        """When the open question was put."""
        self._fresh_until = -math.inf
        self._is_failing = self._can_be_seen = False

    def _start(self) -> None:
        if self._thread or _exiting.is_set():
            return
        with suppress(RuntimeError):  # The interpreter is shutting down.
            thread = threading.Thread(target=self._poll, name="quietus-restrictions", daemon=True)
            thread.start()
            self._thread, self._is_failing = thread, False

    def _poll(self) -> None:
        try:
            while self._is_wanted():
                self._wake.clear()
                self._ask()
                self._wake.wait(_POLL_SECONDS)
        finally:
            with self._changed:
                if self._thread is threading.current_thread():
                    self._thread = None

    def _is_wanted(self) -> bool:
        with self._changed:
            if not self._users:
                self._thread = None
            return bool(self._users)

    def _ask(self) -> None:
        self._asked = _clock()
        try:
            self.refresh()
        except QuietusError:
            with self._changed:
                self._is_failing = True
                self._changed.notify_all()
        finally:
            self._asked = None

    def _release(self, stores: StoreSet | None = None) -> None:
        """Stop asking for this store set, or for all. The thread must not reopen a ledger that is closing."""
        with self._changed:
            self._users -= {stores} if stores is not None else set(self._users)
            thread = None if self._users else self._thread
            self._wake.set()
        if thread and thread is not threading.current_thread():
            thread.join(_POLL_SECONDS if self._is_failing else _PATIENCE_SECONDS)


def wait_until_obeyed(ledger: Ledger) -> None:
    """Return once every process that can reach the ledger knows of the changes made so far."""
    until = _clock() + OBEY_SECONDS
    with suppress(LedgerUnavailableError):
        Watch.of(ledger).refresh()
        if isinstance(ledger.location, Path) and set(ledger.liveness.alive()) <= {ledger.liveness.name()}:
            return
    time.sleep(max(0.0, until - _clock()))


def _shows_itself(ledger: Ledger) -> bool:
    """On a folder, `restrict` waits only if it sees another process, so an unseen one asks each time."""
    try:
        return not isinstance(ledger.location, Path) or bool(ledger.liveness.name())
    except LedgerUnavailableError:
        return False


def _staleness() -> float:
    with suppress(ValueError):
        if OBEY_SECONDS <= (seconds := float(os.environ.get(_STALENESS) or STALENESS_SECONDS)) <= 86400:
            return seconds
    raise InvalidInputError(f"{_STALENESS} is a number of seconds, from {OBEY_SECONDS:g} to 86400")


def _after_fork() -> None:
    """A child has no thread to tell it of a restriction, so its first read asks again."""
    for watch in list(_watches.values()):
        watch._reset()


@atexit.register  # After the ledger's handler, so it runs while the ledger is open.
def _stop_all() -> None:
    _exiting.set()
    for watch in list(_watches.values()):
        watch._release()


_exiting = threading.Event()
_watches: weakref.WeakKeyDictionary[Ledger, Watch] = weakref.WeakKeyDictionary()
os.register_at_fork(after_in_child=_after_fork)

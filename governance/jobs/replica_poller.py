"""Noticing, in the background, the erasures that wait for this process's own copies.

Each instance has a thread, so that no tenant waits for another. It ends with the instance's last
client, and holds one only while it answers. A forked child leaves what it inherits to its parent, whose
connections those are.
"""

import atexit
import logging
import os
import threading
import time
import weakref
from contextlib import suppress
from typing import Any

from ...adapters.calls import error_class
from ...ledger import Ledger, LedgerUnavailableError
from ...ledger.transaction import Transaction, View
from ..erasure.replicas import answer, owes_answer
from ..governor import DEFAULT_TIMEOUT, Governor, as_store
from ..state.holds import holds_on
from ..stores import GovernedStore

_POLL_SECONDS, _RETRY_SECONDS, _LONGEST_PAUSE, _EXIT_SECONDS = 0.25, 1.0, 30.0, 2.0
_NEWS = """
SELECT idx FROM checkpoints WHERE idx >= ?
UNION SELECT idx FROM standing WHERE name >= 'alert/' AND name < 'alert0' AND idx >= ?
"""

logger = logging.getLogger("quietus")


class _Listener:
    def __init__(self, governed: GovernedStore) -> None:
        self.governors: weakref.WeakValueDictionary[int, Governor] = weakref.WeakValueDictionary()
        self.clients: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        """They outlive their governors where each request wraps a shared client."""
        self._ledger, self._instance, self._name = governed.ledger, governed.instance, governed.name
        self._backup_days = governed.store.backup_retention_days
        self._cursor: int | None = None
        self._due: dict[str, tuple[float, int]] = {}
        """By subject: when to try, and how many tries there were."""
        self._announced = False

    def poll(self) -> None:
        with self._ledger.read() as view:
            size = view.size()
            news = [] if size == self._cursor else self._news(view)
            unannounced = size != self._cursor and self._is_unannounced(view)
        if unannounced:
            self._ledger.commit(self._announce)
            self._announced = True
        self._cursor = size
        for ref in news:
            self._due.setdefault(ref, (0, 0))
        for ref, (at, tries) in list(self._due.items()):
            if at <= time.monotonic() and not _process.exiting.is_set():
                pause = min(_RETRY_SECONDS * 3 ** min(tries, 9), _LONGEST_PAUSE)
                self._due[ref] = time.monotonic() + pause, tries + 1
                if self._settle(ref, retry=tries > 0):
                    del self._due[ref]

    def withdraw(self) -> None:
        def record(transaction: Transaction) -> None:
            name = f"listener/{self._instance}"
            if (entry := transaction.fact(name)) and entry["process"] == self._ledger.liveness.name():
                transaction.append("listener", instance=self._instance, process=None, clears=[name])

        if self._announced:
            self._ledger.commit(record)

    def _news(self, view: View) -> list[str]:
        if self._cursor is None:
            entries = view.facts_under("watch")
        else:
            rows = view.sql.execute(_NEWS, (self._cursor, self._cursor)).fetchall()
            entries = [entry for (index,) in rows for entry in view.entries(index, 1)]
        return [entry.subjects[0] for entry in entries if entry.subjects]

    def _is_unannounced(self, view: View) -> bool:
        """The only instance of a ledger has nobody to tell."""
        if entry := view.fact(f"listener/{self._instance}"):
            return not self._ledger.liveness.is_alive(entry["process"])
        return len(view.facts_under("instance")) > 1

    def _announce(self, transaction: Transaction) -> None:
        instance, process = self._instance, self._ledger.liveness.name()
        transaction.append("listener", instance=instance, process=process, sets=[f"listener/{instance}"])

    def _settle(self, ref: str, *, retry: bool) -> bool:
        """Whether there is no more to do."""
        with self._ledger.read() as view:
            if not owes_answer(view, self._instance, ref, retry=retry):
                return True
            if self._is_held(view, ref):
                return False
        if not (governor := self._governor()):
            return False
        stores = [each for each in governor._all if each.instance == self._instance][:1]
        if receipt := stores and answer(stores, ref, DEFAULT_TIMEOUT):
            governor._announce(receipt)
        with self._ledger.read() as view:
            if not receipt:
                return not self._is_held(view, ref)
            return not owes_answer(view, self._instance, ref, retry=True)

    def _is_held(self, view: View, ref: str) -> bool:
        fence = view.fact(f"fence/{ref}")
        return bool(fence and holds_on(view, fence.subjects))

    def _governor(self) -> Governor | None:
        with _process.lock:
            governors, clients = list(self.governors.values()), list(self.clients.values())
        if governors or not clients:
            return governors[-1] if governors else None
        store = as_store(clients[-1])
        store.backup_retention_days = self._backup_days
        return Governor(self._ledger, {self._name: store})


class _Process:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock, self.exiting = threading.RLock(), threading.Event()
        self.listeners: dict[tuple[Ledger, str], _Listener] = {}
        self.threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()

    def listener(self, governed: GovernedStore) -> _Listener:
        """Call it with the lock held."""
        key = governed.ledger, governed.instance
        if key not in self.listeners:
            self.listeners[key] = _Listener(governed)
            thread = threading.Thread(target=self._run, args=(key,), name="quietus-listener", daemon=True)
            with suppress(RuntimeError):  # The interpreter is shutting down.
                thread.start()
                self.threads.add(thread)
        return self.listeners[key]

    def leave(self) -> None:
        self.exiting.set()
        deadline = time.monotonic() + _EXIT_SECONDS
        for thread in list(self.threads):
            thread.join(max(0, deadline - time.monotonic()))

    def _run(self, key: tuple[Ledger, str]) -> None:
        gone = False
        while not gone and not self.exiting.wait(_POLL_SECONDS):
            with self.lock:
                listener = self.listeners[key]
                if gone := not (listener.governors or listener.clients):
                    del self.listeners[key]
            try:
                (listener.withdraw if gone else listener.poll)()
            except LedgerUnavailableError:
                continue
            except Exception as error:
                logger.error("answering an erasure made elsewhere raised %s", error_class(error))


_process = _Process()
atexit.register(_process.leave)
os.register_at_fork(after_in_child=_process.reset)


def listen(governor: Governor) -> None:
    """Answer for its stores' own copies, until it is closed or their clients are freed."""
    for governed in (each for each in governor._all if each.store.replica or each.is_per_host):
        with _process.lock:
            listener = _process.listener(governed)
            listener.governors[id(governor)] = governor
            if (client := getattr(governed.store, "client", None)) is not None:
                listener.clients[id(client)] = client
        governor._on_close = _stop


def _stop(governor: Governor) -> None:
    with _process.lock:
        for governed in governor._all:
            if listener := _process.listeners.get((governed.ledger, governed.instance)):
                listener.governors.pop(id(governor), None)
                listener.clients.pop(id(getattr(governed.store, "client", None)), None)

"""Noticing, in the background, the erasures that wait for this process's own copies, rebuilds and seals.

Each instance has one thread, so that no tenant waits for another. The thread ends when the instance's
last store set is closed or its last client is freed, and it holds a client only while it purges. A
forked child starts its own when it first uses a client that it inherited.
"""

import atexit
import logging
import os
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from ...adapters.calls import error_class
from ...ledger import Ledger, LedgerUnavailableError
from ...ledger.transaction import View
from ..backoff import backoff_pause
from ..erasure.recheck import purge_replica
from ..erasure.replicas import owes_purge
from ..errors import StoreFailedError, StoreRebuildingError, UnsupportedStoreError
from ..log.entries import RebuildEntry, SealEntry, SurveyEntry, parse_entry, place_of, read_fact
from ..log.seals import seal_of
from ..state.fence import fence_on
from ..state.holds import holds_on
from ..state.lease import poller_lease
from ..state.storage.rebuilds import catch_up, last_rebuild
from ..stores.ephemeral import retire_freed
from ..stores.governed import GovernedStore
from ..stores.handles import Handles
from ..stores.presence import note_presence
from ..stores.sealing import follow_seal
from ..stores.store_set import Policy, StoreSet, as_store
from ..subjects import SubjectRef
from ..validation import DEFAULT_TIMEOUT

_POLL_SECONDS, _RETRY_SECONDS, _LONGEST_PAUSE, _STOP_SECONDS = 0.25, 2.0, 30.0, 2.0
_PRESENCE_SECONDS = 60.0

logger = logging.getLogger("quietus")


class _ReplicaPoller:
    def __init__(self, governed: GovernedStore) -> None:
        self.store_sets: weakref.WeakValueDictionary[int, StoreSet] = weakref.WeakValueDictionary()
        self.clients: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        """They outlive their store sets where each request wraps a shared client."""
        self.stopped = threading.Event()
        self.thread = threading.Thread(target=self._run, name="quietus-replica", daemon=True)
        self._ledger, self._instance, self._name = governed.ledger, governed.instance, governed.name
        self.process_copy, self._adapter = governed.process_copy, getattr(governed.store, "adapter", None)
        self._backup_days = governed.store.backup_retention_days
        self._lease, self._has_lease = poller_lease(self._ledger, self._instance), False
        self._own_copies, self._noted = governed.store.keeps_own_copies, time.monotonic()
        self._cursor: int | None = None
        self._rebuild: RebuildEntry | None = None
        self._seal: SealEntry | None = None
        self._followed: SealEntry | None = None
        self._reopen_at, self._reopen_failures = 0.0, 0
        self._due: dict[SubjectRef, tuple[float, int]] = {}
        """By subject: when to try, and how many tries there were."""

    def stop_if_unused(self) -> bool:
        with _registry.lock:
            if not (self.store_sets or self.clients or self.stopped.is_set()):
                self.stopped.set()
                del _registry.pollers[self._ledger, self._instance]
        return self.stopped.is_set()

    def announce(self) -> None:
        """Take the lease now if the store has older rows, since any erasure at all may wait for those."""
        with suppress(LedgerUnavailableError):
            with self._ledger.read() as view:
                survey = read_fact(view, f"survey/{place_of(self._instance)}", SurveyEntry)
            if survey and survey.older_rows and not self._has_lease:
                self._has_lease = self._lease.acquire()

    def _run(self) -> None:
        unused = False
        while not (self.stopped.wait(_POLL_SECONDS) or (unused := self.stop_if_unused())):
            try:
                self._poll()
                self._note_presence()
            except LedgerUnavailableError:
                continue
            except Exception as error:
                logger.error("answering an erasure made elsewhere raised %s", error_class(error))
        if unused:  # The collector drops a client's weak references before it reports the freed copies.
            time.sleep(_POLL_SECONDS)
        retire_freed()
        if self._has_lease and (self._ledger, self._instance) not in _registry.pollers:
            with suppress(LedgerUnavailableError):
                self._lease.release()

    def _note_presence(self) -> None:
        if time.monotonic() - self._noted >= _PRESENCE_SECONDS:
            self._ledger.commit(
                partial(
                    note_presence, ledger=self._ledger, instance=self._instance, own_copies=self._own_copies
                )
            )
            self._noted = time.monotonic()

    def _poll(self) -> None:
        with self._ledger.read() as view:
            changed = (size := view.size()) != self._cursor
            news = self._news(view) if changed else []
            if changed:
                self._rebuild = last_rebuild(view, place_of(self._instance))
                self._seal = seal_of(view, place_of(self._instance))
            # The only instance of a ledger has nobody to tell.
            wanted = changed and not self._lease.holder(view) and len(view.facts_under("instance")) > 1
        if wanted:
            self._has_lease = self._lease.acquire()
        self._cursor = size
        if self._rebuild and self._reopen_at <= time.monotonic():
            self._reopen_clients()
        for ref in news:
            self._due.setdefault(ref, (0, 0))
        if self._seal != self._followed:
            self._follow_seal()
        for ref, (at, tries) in list(self._due.items()):
            if at <= time.monotonic() and not self.stopped.is_set():
                pause = backoff_pause(tries + 1, _RETRY_SECONDS, _LONGEST_PAUSE)
                self._due[ref] = time.monotonic() + pause, tries + 1
                if self._answer(ref, retry=tries > 0):
                    del self._due[ref]

    def _follow_seal(self) -> None:
        with _registry.lock:
            store_sets = list(self.store_sets.values())
        try:
            for governed in (e for each in store_sets for e in each if e.instance == self._instance):
                follow_seal(governed)
        except (StoreFailedError, UnsupportedStoreError) as error:
            logger.error("this replica's history is not converted, until it is next wrapped: %s", error)
        self._followed = self._seal

    def _reopen_clients(self) -> None:
        """Renew the handles that a rebuild has made stale, since a read does not ask the ledger."""
        with _registry.lock:
            store_sets, clients = list(self.store_sets.values()), list(self.clients.values())
        place = place_of(self._instance)
        stores = [each for store_set in store_sets for each in store_set if each.instance == self._instance]
        try:
            for governed in stores:
                if governed.handles.renewed_after != self._rebuild:
                    catch_up(governed, until=0)
            for client in clients:
                if Handles.of(client, place).renewed_after != self._rebuild:
                    catch_up(self._store_set_for(client).choose(), until=0)
        except StoreRebuildingError:
            return
        except (StoreFailedError, UnsupportedStoreError) as error:
            logger.error("a client could not be reopened after a rebuild: %s", error)
            self._reopen_failures += 1
            pause = backoff_pause(self._reopen_failures, _RETRY_SECONDS, _LONGEST_PAUSE)
            self._reopen_at = time.monotonic() + pause
        else:
            self._reopen_failures = 0

    def _news(self, view: View) -> list[SubjectRef]:
        """Return the subjects with a new receipt or alert, or at first all that are on watch."""
        entries = view.facts_under("watch") if self._cursor is None else view.news(self._cursor, "alert")
        return [entry.subjects[0] for entry in map(parse_entry, entries) if entry.subjects]

    def _answer(self, ref: SubjectRef, *, retry: bool) -> bool:
        """Purge the subject if that is owed. Return whether there is no more to do."""
        with self._ledger.read() as view:
            if not self._owes_purge(view, ref, retry=retry):
                return True
            if _is_held(view, ref):
                return False
        if not (stores := self._store_set()):
            return False
        replica = next((each for each in stores if each.instance == self._instance), None)
        if receipt := replica and purge_replica(stores, replica, ref, DEFAULT_TIMEOUT):
            stores.announce(receipt)
        with self._ledger.read() as view:
            return not (self._owes_purge(view, ref, retry=True) if receipt else _is_held(view, ref))

    def _owes_purge(self, view: View, ref: SubjectRef, *, retry: bool) -> bool:
        instances = filter(None, (self._instance, self.process_copy.instance))
        return any(owes_purge(view, instance, ref, retry=retry) for instance in instances)

    def _store_set(self) -> StoreSet | None:
        with _registry.lock:
            store_sets, clients = list(self.store_sets.values()), list(self.clients.values())
        if store_sets or not clients:
            return store_sets[-1] if store_sets else None
        return self._store_set_for(clients[-1])

    def _store_set_for(self, client: Any) -> StoreSet:
        store = as_store(client, self._adapter)
        store.backup_retention_days = self._backup_days
        return StoreSet(self._ledger, {self._name: store}, Policy())


class _Registry:
    """This process's pollers, by ledger and instance."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.lock, self.pollers = threading.RLock(), dict[tuple[Ledger, str], _ReplicaPoller]()

    def stop_all(self) -> None:
        """At exit. The leases are left, since they end with the process."""
        for poller in (pollers := list(self.pollers.values())):
            poller.stopped.set()
        _join(pollers)


_registry = _Registry()
atexit.register(_registry.stop_all)
os.register_at_fork(after_in_child=_registry.reset)


def start_polling(stores: StoreSet) -> None:
    """Answer erasures for the set's own copies, until the set is closed or its clients are freed."""
    for governed in stores:
        start = partial(_poll_for, weakref.ref(stores), governed.name)
        if governed.store.replica or governed.is_per_host or governed.may_be_rebuilt:
            start()
        governed.process_copy.start_answering = start
        with suppress(LedgerUnavailableError):
            governed.process_copy.use()
    stores.on_close.add(_stop_polling)


def _poll_for(reference: Callable[[], StoreSet | None], name: str) -> None:
    if not (stores := reference()):
        return
    governed = stores.choose(name)
    with _registry.lock:
        if not (poller := _registry.pollers.get(key := (stores.ledger, governed.instance))):
            poller = _registry.pollers[key] = _ReplicaPoller(governed)
            with suppress(RuntimeError):  # The interpreter is shutting down.
                poller.thread.start()
        poller.store_sets[id(stores)], poller.process_copy = stores, governed.process_copy
        if (client := getattr(governed.store, "client", None)) is not None:
            with suppress(TypeError):  # It takes no weak reference.
                poller.clients[id(client)] = client
    poller.announce()


def _stop_polling(stores: StoreSet) -> None:
    stopped = []
    with _registry.lock:
        for governed in stores:
            if poller := _registry.pollers.get((stores.ledger, governed.instance)):
                poller.store_sets.pop(id(stores), None)
                poller.clients.pop(id(getattr(governed.store, "client", None)), None)
                stopped += [poller] * poller.stop_if_unused()
    _join(stopped)
    for governed in stores:
        if (stores.ledger, governed.instance) not in _registry.pollers:
            with suppress(LedgerUnavailableError):
                governed.process_copy.stop_answering()


def _join(pollers: list[_ReplicaPoller]) -> None:
    until = time.monotonic() + _STOP_SECONDS
    for poller in pollers:
        with suppress(RuntimeError):  # It never started, or it is this thread.
            poller.thread.join(max(0, until - time.monotonic()))


def _is_held(view: View, ref: SubjectRef) -> bool:
    fence = fence_on(view, ref)
    return bool(fence and holds_on(view, fence.subjects))

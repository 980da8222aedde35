"""The sealing keys that this process holds in memory, so that a search does not ask the ledger.

While it holds any, a thread watches the log, and drops each key that an erasure has destroyed. A write never
trusts the cache to say which key is current: a row that was sealed under a destroyed key would be lost.
"""

import os
import secrets
import threading
import weakref
from contextlib import suppress
from typing import Self

from ...adapters.sealing import SealKey, SealSettings, UnknownKey
from ...ledger import Ledger, LedgerUnavailableError
from ...ledger.keys.crypto import KEY_SIZE
from ...ledger.tlog.note import from_base64, to_base64
from ...ledger.transaction import Transaction, View
from ..log.entries import SealEntry, SealKeyEntry, parse_as
from ..log.seals import KEYS_BY_ID, LAST_KEY_END, keeper_of, key_facts, key_with_id, last_key_of, seal_of
from ..subjects import SubjectRef

POLL_SECONDS = 0.25
_MOST_KEYS = 4096
_NAME = "key"


class KeyCache:
    _cursor: int | None
    """The log's size when the thread last looked. None while there is no thread."""

    def __init__(self, ledger: Ledger) -> None:
        self.ledger, self._stop, self._lock = ledger, threading.Event(), threading.RLock()
        self._reset()

    @classmethod
    def of(cls, ledger: Ledger) -> "KeyCache":
        return _caches.get(id(ledger)) or _caches.setdefault(id(ledger), cls(ledger))

    def settings(self, place: str) -> SealSettings | None:
        if known := self._settings.get(place):
            return known[1]
        self._watch()
        with self.ledger.read() as view:
            return self.note(seal_of(view, place))

    def note(self, entry: SealEntry | None) -> SealSettings | None:
        """Take a place's settings from an entry, unless a later one has given them."""
        if not entry:
            return None
        self._watch()
        with self._lock:
            if entry.index > self._settings.get(entry.place, (-1, None))[0]:
                self._settings[entry.place] = entry.index, SealSettings(entry.state, frozenset(entry.fields))
            return self._settings[entry.place][1]

    def of_subject(self, ref: SubjectRef) -> SealKey | None:
        if key := self._current.get(ref):
            return key
        self._watch()
        with self.ledger.read() as view:
            return self._load(view, last_key_of(view, ref))

    def by_id(self, key_id: str) -> SealKey | None:
        if known := self._keys.get(key_id):
            return known[1]
        if key_id in self._destroyed:
            return None
        self._watch()
        with self.ledger.read() as view:
            if not (entry := key_with_id(view, key_id)):
                raise UnknownKey
            return self._load(view, entry)

    def for_writing(self, place: str, ref: SubjectRef) -> SealKey | None:
        """Return the current key once it is durable and journaled, or None if writes are in the clear."""
        self._watch()
        with self.ledger.read() as view:
            seal, key = seal_of(view, place), None
            if seal and seal.state.seals_writes:
                key = self._load(view, last_key_of(view, ref))
        if not (settings := self.note(seal)):
            raise LedgerUnavailableError("the ledger no longer says that this store is sealed: wrap it again")
        while settings.state.seals_writes and not key:
            self.ledger.commit(lambda transaction: _make_key(transaction, ref))
            with self.ledger.read() as view:
                key = self._load(view, last_key_of(view, ref))
        return key

    def refresh(self) -> None:
        """Drop the keys that have been destroyed, and renew the settings."""
        stop, cursor = self._stop, self._cursor
        if cursor is None:
            return
        with self.ledger.read() as view:
            if (size := view.size()) == cursor:
                return
            last = view.fact(LAST_KEY_END)
            changed = view.facts_since(KEYS_BY_ID, cursor) if last and last.index >= cursor else []
            entries = [seal_of(view, place) for place in list(self._settings)]
        if size < cursor:  # The ledger has been restored.
            self.clear()
            return
        for entry in (parse_as(each, SealKeyEntry) for each in changed):
            if entry.is_end:
                self._drop(entry.id)
        for each in entries:
            self.note(each)
        with self._lock:
            if not stop.is_set():  # After `clear`, a cursor would keep the next thread from starting.
                self._cursor = size

    def clear(self) -> None:
        """Drop everything, and end the thread. The next use starts again."""
        with self._lock:
            self._stop.set()
            self._reset()

    def _reset(self) -> None:
        self._cursor = None
        self._settings: dict[str, tuple[int, SealSettings]] = {}
        self._keys: dict[str, tuple[SubjectRef, SealKey]] = {}
        self._current: dict[SubjectRef, SealKey] = {}
        self._destroyed: set[str] = set()

    def _watch(self) -> None:
        """Start the thread. It must begin at an earlier place in the log than any key is read from."""
        if self._cursor is not None:
            return
        with self.ledger.read() as view:
            size = view.size()
        with self._lock, suppress(RuntimeError):  # The interpreter is shutting down.
            if self._cursor is None:
                self._cursor, self._stop = size, threading.Event()
                arguments = weakref.ref(self), self._stop
                threading.Thread(target=self._poll, args=arguments, name="quietus-keys", daemon=True).start()

    @classmethod
    def _poll(cls, reference: "weakref.ref[Self]", stop: threading.Event) -> None:
        while not stop.wait(POLL_SECONDS) and (cache := reference()):
            with suppress(LedgerUnavailableError):
                cache.refresh()
            del cache

    def _load(self, view: View, entry: SealKeyEntry | None) -> SealKey | None:
        if not entry:
            return None
        if entry.is_end:
            self._drop(entry.id)
            return None
        if known := self._keys.get(entry.id):
            return known[1]
        [ref] = entry.subjects
        if not (secret := view.vault.get_sealed(keeper_of(ref), _NAME)):
            raise LedgerUnavailableError(
                "a sealing key is gone, and no erasure is recorded for it. If one was cut short, forget the "
                "person again. Otherwise run `quietus verify`"
            )
        key = SealKey(entry.id, from_base64(secret))
        with self._lock:
            if key.id not in self._destroyed:  # The thread may have seen its end since the view was opened.
                self._keys[key.id], self._current[ref] = (ref, key), key
            if len(self._keys) > _MOST_KEYS:
                self._evict(next(iter(self._keys)))
        return key

    def _drop(self, key_id: str) -> None:
        with self._lock:
            self._destroyed.add(key_id)
            self._evict(key_id)

    def _evict(self, key_id: str) -> None:
        if (known := self._keys.pop(key_id, None)) and self._current.get(known[0]) is known[1]:
            del self._current[known[0]]


def destroy_key(transaction: Transaction, ref: SubjectRef) -> None:
    """Destroy a subject's key, if they have one. Call `refresh_caches` once that has committed."""
    if (entry := last_key_of(transaction, ref)) and not entry.is_end:
        transaction.vault.shred_locator(keeper_of(ref))
        root, facts = transaction.vault.slots.root_in_use().id.hex(), key_facts(ref, entry.id)
        transaction.append(
            "seal_key_end", subjects=[ref], id=entry.id, root=root, sets=[*facts, LAST_KEY_END]
        )


def refresh_caches() -> None:
    for cache in list(_caches.values()):
        with suppress(LedgerUnavailableError):  # Its thread tries again.
            cache.refresh()


def _make_key(transaction: Transaction, ref: SubjectRef) -> None:
    if not (entry := last_key_of(transaction, ref)) or entry.is_end:
        key_id = secrets.token_hex(8)
        transaction.vault.put_sealed(keeper_of(ref), _NAME, to_base64(os.urandom(KEY_SIZE)))
        transaction.append("seal_key", subjects=[ref], id=key_id, sets=key_facts(ref, key_id))


def _after_fork() -> None:
    """A child has no thread to tell it of an erasure, so it keeps none of its parent's keys."""
    for cache in list(_caches.values()):
        cache._stop, cache._lock = threading.Event(), threading.RLock()
        cache.clear()


_caches: weakref.WeakValueDictionary[int, KeyCache] = weakref.WeakValueDictionary()
os.register_at_fork(after_in_child=_after_fork)

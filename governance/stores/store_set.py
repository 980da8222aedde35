"""`StoreSet`: a ledger, its stores and their policy. It is what the doors and the rules work with."""

import logging
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum
from typing import Any, Protocol

from ...adapters.calls import error_class
from ...adapters.described import Adapter
from ...adapters.inference import store_for
from ...adapters.loop import HomeLoop, running_loop
from ...adapters.store import Store, UnsupportedStore
from ...ledger import Ledger, QuietusError
from ...ledger.errors import LedgerDownError
from ...ledger.lazy import LazyLedger
from ..concurrency import Threads
from ..errors import InvalidInputError, UnsupportedStoreError
from ..receipts.receipt import Receipt
from ..subjects import SubjectId, alias_texts, subject_text
from .governed import GovernedStore
from .person import Person
from .sealing import is_sealing, keys_of, open_sealing, refuse_if_marked

logger = logging.getLogger("quietus")


class OnDelete(StrEnum):
    """What Quietus does after the application has deleted a subject through the store's own API."""

    OBSERVE = "observe"
    PURGE = "purge"
    FORGET = "forget"


@dataclass(frozen=True)
class Policy:
    on_delete: OnDelete = OnDelete.OBSERVE
    on_receipt: Callable[[Receipt], object] | None = None
    watch: timedelta = timedelta(days=90)
    keep_content: bool = False


class ReadLog(Protocol):
    def record(
        self,
        store: str,
        subjects: Sequence[str],
        rows: Iterable[tuple[str | None, Sequence[str]]],
        actor: str | None = None,
    ) -> None:
        """Note a read that a store has answered, even with nothing. It never raises or needs an open ledger.

        Call it in the reader's own context, before the answer is returned. `subjects` are the ids that the
        read asked about. `rows` has each returned row's id, with the ids of the people that the row itself
        names. `actor` is a token's name.
        """


class StoreSet:
    """Nothing that it owns refers back to it: a cycle would keep an embedded store's files locked."""

    def __init__(self, ledger: Ledger | LazyLedger, stores: Mapping[str, Store], policy: Policy) -> None:
        """A lazy ledger is opened by the first use of `ledger` or of a governed store."""
        self._ledger, self.policy, self.threads = ledger, policy, Threads()
        self.location = ledger.location
        self.adapters = dict(stores)
        """All that a read needs, so that it never touches the ledger."""
        self._governed: dict[str, GovernedStore] | None = None
        self._opening: dict[int, threading.Lock] = {}
        """By process, since a fork may inherit one that is held."""
        self.on_open: Callable[[StoreSet], None] | None = None
        self._when_open: list[Callable[[StoreSet], None]] = []
        self.read_log: ReadLog | None = None
        """Look at it for each read: it may be set after the client was wrapped."""
        self._callback_loop = HomeLoop()
        self.on_close: set[Callable[[StoreSet], None]] = set()
        """Background jobs put here the functions that stop them."""
        for store in self.adapters.values():
            if not is_sealing(store):
                refuse_if_marked(store)
        if isinstance(ledger, Ledger):
            self._open_on(ledger)

    @property
    def ledger(self) -> Ledger:
        if isinstance(self._ledger, LazyLedger):
            self.open()
        assert isinstance(self._ledger, Ledger)
        return self._ledger

    @property
    def adapter(self) -> Store:
        """The only store of a wrapped client."""
        [store] = self.adapters.values()
        return store

    @property
    def is_open(self) -> bool:
        return isinstance(self._ledger, Ledger)

    def open(self) -> None:
        if isinstance(lazy := self._ledger, LazyLedger):
            self._open_on(lazy.open())

    def open_if_up(self) -> bool:
        """Open the set unless its ledger is down, and return whether it is open."""
        if isinstance(lazy := self._ledger, LazyLedger) and (ledger := lazy.if_up()):
            with suppress(LedgerDownError):
                self._open_on(ledger)
        return self.is_open

    def when_open(self, start: Callable[["StoreSet"], None]) -> None:
        """Call `start` now if the set is open, and otherwise once it is. It is for the set's maker."""
        if self.is_open:
            start(self)
        else:
            self._when_open.append(start)

    def _open_on(self, ledger: Ledger) -> None:
        with self._opening.setdefault(os.getpid(), threading.Lock()):
            if self._governed is not None:
                return
            opened = {
                name: GovernedStore(ledger, name, store, self.threads, self.policy.keep_content)
                for name, store in self.adapters.items()
            }
            for governed in opened.values():
                open_sealing(governed)
            self._governed = opened
            self._ledger = ledger
        while self._when_open:
            self._when_open.pop(0)(self)
        if self.on_open:
            self.on_open(self)

    @property
    def _stores(self) -> dict[str, GovernedStore]:
        self.open()
        assert self._governed is not None
        return self._governed

    def __iter__(self) -> Iterator[GovernedStore]:
        return iter(self._stores.values())

    def ids(self, subject_id: object, aliases: Iterable[SubjectId] = ()) -> list[str]:
        """Return a subject's id and its aliases as these stores spell them."""
        stores = [governed.store for governed in self]
        return [subject_text(subject_id, stores), *alias_texts(aliases, stores)]

    def choose(self, name: str | None = None) -> GovernedStore:
        """Return the store of this name. A name is needed only if there are several stores."""
        if name is None and len(self._stores) == 1:
            [name] = self._stores
        if name is None or name not in self._stores:
            known = ", ".join(self._stores) or "there is none"
            raise InvalidInputError(f"store must name a configured store: {known}")
        return self._stores[name]

    def person(self, ids: Sequence[str]) -> Person:
        """Return the person with these ids, and with the aliases that an earlier erasure gave them."""
        person = Person.named(self.ledger, self, ids)
        with self.ledger.read() as view:
            earlier = [each for ref in person.refs for each in view.vault.get_sealed(ref, "aliases") or ()]
        return Person.named(self.ledger, self, [*ids, *earlier]) if earlier else person

    def require_readable(self) -> None:
        """Raise unless there is a store, and this thread can wait for every store's answers."""
        if not self._stores:
            raise InvalidInputError(
                "there is no store to look in: configure one, under [stores] in quietus.toml"
            )
        if running_loop() and any(governed.store.loop for governed in self):
            raise QuietusError(
                "this call would block the loop that an async client needs: await `aforget`, or use a thread"
            )

    def adopt_loop(self) -> None:
        """Run the async clients' calls, and an async `on_receipt`, on the running loop from now on."""
        for loop in (self._callback_loop, *(store.loop for store in self.adapters.values())):
            if loop:
                loop.adopt()

    def announce(self, receipt: Receipt) -> Receipt:
        """Pass the receipt to `on_receipt`, and return it whatever that function does."""
        try:
            if self.policy.on_receipt:
                self._callback_loop.resolve(self.policy.on_receipt(receipt))
        except Exception as error:
            logger.error("on_receipt raised %s. The receipt is in the ledger", error_class(error))
        return receipt

    def close(self) -> None:
        while self.on_close:
            self.on_close.pop()(self)
        self.threads.close()
        self._callback_loop.close()
        for store in self.adapters.values():
            store.close()
            if (keys := keys_of(store)) and keys.is_open:
                keys.cache.clear()
        if self.is_open:
            self.ledger.close()


def store_set_behind(client: object) -> StoreSet | None:
    """Return the store set of a client that `wrap()` governs, or None for any other client."""
    stores = getattr(client, "_self_stores", None)  # wrapt keeps only such names on a proxy.
    return stores if isinstance(stores, StoreSet) else None


def as_store(client: Any, adapter: Adapter | None = None) -> Store:
    """Return the adapter's view of any client that `wrap()` takes."""
    if isinstance(client, Store):
        return client
    if stores := store_set_behind(client):
        return stores.adapter
    try:
        return store_for(client, adapter)
    except UnsupportedStore as error:
        raise UnsupportedStoreError(str(error)) from None

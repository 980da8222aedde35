"""`StoreSet`: a ledger, its stores and their policy. It is what the doors and the rules work with."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum
from typing import Any

from ...adapters.calls import error_class
from ...adapters.described import Adapter
from ...adapters.inference import store_for
from ...adapters.loop import HomeLoop, running_loop
from ...adapters.store import Store, UnsupportedStore
from ...ledger import Ledger, QuietusError
from ..concurrency import Threads
from ..errors import InvalidInputError, UnsupportedStoreError
from ..receipts.receipt import Receipt
from ..subjects import SubjectId, alias_texts, subject_text
from .governed import GovernedStore
from .person import Person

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


class StoreSet:
    """Nothing that it owns refers back to it: a cycle would keep an embedded store's files locked."""

    def __init__(self, ledger: Ledger, stores: Mapping[str, Store], policy: Policy) -> None:
        self.ledger, self.policy, self.threads = ledger, policy, Threads()
        self._stores = {
            name: GovernedStore(ledger, name, store, self.threads, policy.keep_content)
            for name, store in stores.items()
        }
        self._callback_loop = HomeLoop()
        self.on_close: set[Callable[[StoreSet], None]] = set()
        """Background jobs put here the functions that stop them."""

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
        for loop in (self._callback_loop, *(governed.store.loop for governed in self)):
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
        for governed in self:
            governed.store.close()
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
        return stores.choose().store
    try:
        return store_for(client, adapter)
    except UnsupportedStore as error:
        raise UnsupportedStoreError(str(error)) from None

"""A store as the ledger knows it.

Its *place* is where the shared data lives. Its *instance* is `<place>-<replica>`: one client's view
of that place, with the copies that only this client can read, such as Mem0's history file. Where
hosts share a ledger, a store at a loopback address or a path is an instance for each of them.
"""

import copy
import logging
import os
import socket
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

from ..adapters.calls import ObjectId
from ..adapters.copies import Attribute, Attribution
from ..adapters.store import Store
from ..ledger import Ledger, LedgerUnavailableError
from ..ledger.location import PostgresUrl
from ..ledger.transaction import Transaction
from ..ledger.vault.vault import StoredObject

logger = logging.getLogger("quietus")


def place_of(instance: str) -> str:
    return instance.partition("-")[0]


def unwrapped(place: str) -> str:
    """Stands for whichever replicas made objects at this place without Quietus."""
    return f"{place}-unwrapped"


class GovernedStore:
    place: str
    instance: str
    _registered: bool

    def __init__(self, ledger: Ledger, name: str, store: Store) -> None:
        self.ledger, self.name, self.store = ledger, name, store
        store.location = store.location or f"name:{name}"
        self._places: dict[str, str] = {}
        self._instances: dict[str, str] = {}
        host = os.environ.get("QUIETUS_HOST") or socket.gethostname()
        self._host = ledger.lookup.digest("host", host).hex()[:8] if store.on_this_host else None
        self.is_per_host = bool(self._host and not store.replica and isinstance(ledger.location, PostgresUrl))
        self._stand_at(self._place_of(store) or self._digest(store.location))
        try:
            self.register()
        except LedgerUnavailableError as error:
            logger.warning("Quietus will refuse writes until the ledger can record: %s", error)

    def through(self, caller: Store) -> tuple["GovernedStore", bool]:
        """The same store under a caller's credentials, and whether those open our own project."""
        place = self._place_of(caller)
        twin = copy.copy(self)
        twin.store = caller
        if place and place != self.place:
            twin._stand_at(place)
        return twin, place == self.place

    def register(self) -> None:
        """Make the instance known, so that an erasure made elsewhere can miss it."""
        if self._registered:
            return
        with self.ledger.read() as view:
            known = view.fact(f"instance/{self.instance}")
        if not known:
            older_copies = self.store.has_own_copies()
            self.ledger.commit(lambda transaction: self._announce(transaction, older_copies))
        self._registered = True

    def with_origins(self, objects: Collection[ObjectId]) -> list[StoredObject]:
        here = set(self.store.made_here(objects)) if objects else ()
        return [StoredObject(ref.kind, ref.id, self.instance if ref in here else None) for ref in objects]

    def index(self, transaction: Transaction, objects: Mapping[str, list[StoredObject]]) -> list[str]:
        """Seal each subject's object ids. Returns their references."""
        index = transaction.vault.index
        return [ref for subject, items in objects.items() for ref in index(subject, self.place, items)]

    def attribute_to(self, subject: str | None) -> Attribute:
        def attribute(kind: str, ids: Iterable[str]) -> Attribution:
            wanted = set(ids)
            self.ledger.flush()
            with self.ledger.read() as view:
                owners = view.vault.owners(kind, wanted)
            return Attribution({key for key in owners if subject in owners[key]}, wanted - owners.keys())

        return attribute

    def _stand_at(self, place: str) -> None:
        if place not in self._instances:
            self._instances[place] = self._instance_at(place)
        self.place, self.instance, self._registered = place, self._instances[place], False

    def _instance_at(self, place: str) -> str:
        """The host that used a store before its ledger moved to PostgreSQL keeps that instance."""
        plain = f"{place}-{self.ledger.lookup.digest('replica', self.store.replica).hex()[:8]}"
        if not self.is_per_host:
            return plain
        with suppress(LedgerUnavailableError), self.ledger.read() as view:
            if (known := view.fact(f"instance/{plain}")) and known.get("host") == self._host:
                return plain
        return f"{place}-{self._host}"

    def _digest(self, location: str | None) -> str:
        return self.ledger.lookup.digest("place", location or "").hex()[:10]

    def _place_of(self, store: Store) -> str | None:
        """None if the store will not say. An answer is kept, so that an outage does not move the store."""
        if not (lookup := store.project_lookup()):
            return self._digest(store.location)
        credential, ask = lookup
        name = f"project/{self.ledger.lookup.reference('credential', credential)}"
        if name not in self._places:
            with self.ledger.read() as view:
                known = view.fact(name)
            try:
                place = known["place"] if known else self._digest(ask())
            except Exception:
                return None
            if not known:
                self.ledger.defer(lambda transaction: transaction.append("project", sets=[name], place=place))
            self._places[name] = place
        return self._places[name]

    def _announce(self, transaction: Transaction, older_copies: bool) -> None:
        if not transaction.fact(f"instance/{self.instance}"):
            transaction.append(
                "instance",
                sets=[f"instance/{self.instance}"],
                instance=self.instance,
                name=self.name,
                kind=self.store.kind,
                older_copies=older_copies,
                process=self.ledger.liveness.name() if self.store.volatile else None,
                **({"host": self._host} if self._host else {}),
            )

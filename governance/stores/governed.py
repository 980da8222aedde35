"""A store as the ledger knows it.

Its *place* is where the shared data lives. Its *instance* is `<place>-<replica>`: one client's view
of that place, with the copies that only this client can read, such as Mem0's history file. Where
hosts share a ledger, a store at a loopback address or a path is an instance for each of them.
"""

import copy
import logging
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial

from ...adapters.calls import ObjectId, error_class
from ...adapters.copies import Attribute, Attribution
from ...adapters.feed_index import ReadsFeeds
from ...adapters.store import Store, UnsupportedStore
from ...ledger import Ledger, LedgerUnavailableError, QuietusError
from ...ledger.location import PostgresUrl
from ...ledger.tlog.note import to_base64
from ...ledger.transaction import Transaction, View
from ...ledger.vault.vault import StoredObject
from ..concurrency import Threads
from ..errors import StoreFailedError, UnsupportedStoreError
from ..log.entries import InstanceEntry, MarkerEntry, ProjectEntry, read_fact, read_facts
from ..subjects import SubjectRef
from .ephemeral import arrive, is_serverless
from .feed_index import LedgerFeedIndex
from .fields import open_fields
from .handles import Handles
from .presence import host_name
from .process_copy import ProcessCopy

logger = logging.getLogger("quietus")


def unwrapped_instance(place: str) -> str:
    """Return the instance that stands for whichever replicas made objects at a place without Quietus."""
    return f"{place}-unwrapped"


def replaced_instance(place: str) -> str:
    """Return the instance that stands for the parts that were put into a place's clients after wrapping."""
    return f"{place}-replaced"


def known_instance(view: View, instance: str) -> InstanceEntry | None:
    return read_fact(view, f"instance/{instance}", InstanceEntry)


def known_objects(view: View, ref: SubjectRef, place: str) -> dict[str, ObjectId]:
    """Return the subject's objects at a place, past and present, by their references in the log."""
    objects = (ObjectId(item.kind, item.id) for item in view.vault.objects(ref, place))
    return {view.vault.reference(*each): each for each in objects}


class GovernedStore:
    place: str
    instance: str
    process_copy: ProcessCopy
    handles: Handles
    _registered: int | None
    """The process that has recorded the instance."""

    def __init__(
        self, ledger: Ledger, name: str, store: Store, threads: Threads, keeps_content: bool
    ) -> None:
        self.ledger, self.name, self.store = ledger, name, store
        self.threads, self.pool, self.keeps_content = threads, threads.pool_for_store(), keeps_content
        store.location = store.location or f"name:{name}"
        if isinstance(store, ReadsFeeds):
            store.feed_index = partial(LedgerFeedIndex, ledger)
        self._client: tuple[str | None, str | None] = None, None
        self._rebuilds: bool | None = None
        self._places: dict[str, str] = {}
        self._instances: dict[str, str] = {}
        self.may_be_frozen = store.ephemeral or is_serverless()
        """A call must not return before its outcome is recorded, or the write could later seem late."""
        host = host_name()
        self._host = ledger.lookup.digest("host", host).hex()[:8] if store.on_this_host else None
        self.is_per_host = bool(self._host and not store.replica and isinstance(ledger.location, PostgresUrl))
        self._move_to(self._place_of(store) or self._digest(store.location))
        try:
            self.use()
        except LedgerUnavailableError as error:
            logger.warning("Quietus will refuse writes until the ledger can record: %s", error)

    def as_caller(self, caller: Store) -> tuple["GovernedStore", bool]:
        """Return this store under a caller's credentials, and whether they open the configured project."""
        place = self._place_of(caller)
        twin = copy.copy(self)
        twin.store = caller
        if place and place != self.place:
            twin._move_to(place)
        if place != self.place and isinstance(caller, ReadsFeeds):
            caller.feed_index = None  # A stranger's project may be of any size.
        return twin, place == self.place

    def register(self) -> None:
        """Record the instance, so that an erasure in another process knows that it has not read this one."""
        if self._registered != os.getpid():
            self._register()

    def use(self) -> None:
        """Record all that an erasure elsewhere must know before this process changes the store."""
        self.register()
        self.process_copy.use()

    @property
    def has_to_record(self) -> bool:
        """Whether `use` would touch the ledger."""
        return self._registered != os.getpid() or self.process_copy.has_to_record

    @property
    def may_be_rebuilt(self) -> bool:
        """Whether a scrub or a conversion copies the store's live rows, or the store will not say."""
        if self.store.sealing and self.store.sealing.keys:
            return True
        if self._rebuilds is None:
            with suppress(Exception):
                self._rebuilds = bool((plan := self.store.scrub_plan()) and plan.rebuilds)
        return self._rebuilds is not False

    @property
    def instances(self) -> list[str]:
        """The instances that a read through this client covers."""
        return [self.instance, *filter(None, [self.process_copy.instance])]

    @property
    def client(self) -> str | None:
        """Tells this client from others at a place whose location may stand for more than one store."""
        client_id = None if self.store.location_is_identity else self.store.client_id
        if client_id != self._client[0]:
            self._client = client_id, client_id and self.client_digest(client_id)
        return self._client[1]

    def client_digest(self, client_id: str) -> str:
        return to_base64(self.ledger.lookup.digest("client", client_id))[:6]

    def with_origins(self, objects: Collection[ObjectId]) -> list[StoredObject]:
        """Return the objects as the vault keeps them, with this instance as the origin of those it made."""
        here = set(self.store.made_here(objects)) if objects else ()
        return [StoredObject(*each, self.instance if each in here else None) for each in objects]

    def index(self, transaction: Transaction, objects: Mapping[SubjectRef, list[StoredObject]]) -> list[str]:
        """Seal each subject's object ids in the vault, and return the objects' references."""
        index = transaction.vault.index
        return [each for ref, items in objects.items() for each in index(ref, self.place, items)]

    def attribute_to(self, ref: SubjectRef | None) -> Attribute:
        """Return the function by which an adapter asks the ledger which objects are this subject's."""

        def attribute(kind: str, ids: Iterable[str]) -> Attribution:
            wanted = set(ids)
            self.ledger.flush()
            with self.ledger.read() as view:
                owners = view.vault.owners(kind, wanted)
                instances = read_facts(view, "instance", InstanceEntry) if owners else ()
                several = len({each.place for each in instances} | {self.place}) > 1
                here = view.vault.owners(kind, owners, self.place) if several else owners
            own = {key for key in owners if ref in owners[key]}
            return Attribution(own, wanted - owners.keys(), frozenset(owners.keys() - here.keys()))

        return attribute

    @contextmanager
    def reporting_failures(self) -> Iterator[None]:
        """Turn whatever the store raises into an error of ours, without the vendor's message."""
        try:
            yield
        except QuietusError:
            raise
        except UnsupportedStore as error:
            raise UnsupportedStoreError(f"the store {self.name} cannot do that: {error}") from None
        except Exception as error:
            raise StoreFailedError(f"the store {self.name} failed: {error_class(error)}") from error

    def _register(self) -> None:
        if not self._registered and (marker := self.store.marker or self.store.section):
            self._move_to(self._place_by_marker(marker))
        with self.ledger.read() as view:
            known, surveyed = view.fact(f"instance/{self.instance}"), view.fact(f"survey/{self.place}")
        older_rows = None
        if not surveyed:
            with suppress(Exception):  # It is asked again when it is next opened.
                older_rows = self.store.has_older_rows(self.attribute_to(None))
        if not known or older_rows is not None:
            older_copies = not known and self.store.has_own_copies()
            self.ledger.commit(lambda transaction: self._record(transaction, older_copies, older_rows))
        open_fields(self.ledger, self.store, self.instance)
        arrive(self.ledger, self.instance, self.store, own_copies=self.store.keeps_own_copies)
        self._registered = os.getpid()

    def _move_to(self, place: str) -> None:
        if place not in self._instances:
            self._instances[place] = self._instance_at(place)
        self.place, self.instance, self._registered = place, self._instances[place], None
        self.process_copy = ProcessCopy.of(self.ledger, self.instance, self.store)
        self.handles = Handles.of(getattr(self.store, "client", self.store), place)

    def _instance_at(self, place: str) -> str:
        """Name the instance. A host that used the store before a move to PostgreSQL keeps its old name."""
        plain = f"{place}-{self.ledger.lookup.digest('replica', self.store.replica).hex()[:8]}"
        if not self.is_per_host:
            return plain
        with suppress(LedgerUnavailableError), self.ledger.read() as view:
            if (known := known_instance(view, plain)) and known.host == self._host:
                return plain
        return f"{place}-{self._host}"

    def _digest(self, location: str | None) -> str:
        return self.ledger.lookup.digest("place", location or "").hex()[:10]

    def _place_of(self, store: Store) -> str | None:
        """Return the store's place, or None if it will not say. The log keeps the answer for outages."""
        if not (lookup := store.project_lookup()):
            return self._digest(store.location)
        credential, ask = lookup
        name = f"project/{self.ledger.lookup.reference('credential', credential)}"
        if name not in self._places:
            with self.ledger.read() as view:
                known = read_fact(view, name, ProjectEntry)
            try:
                place = known.place if known else self._digest(ask())
            except Exception:
                return None
            if not known:
                self.ledger.defer(lambda transaction: transaction.append("project", sets=[name], place=place))
            self._places[name] = place
        return self._places[name]

    def _place_by_marker(self, marker: str) -> str:
        """Return the store's place. The first marker seen at a location keeps that location's own place."""
        plain, digest = self._digest(self.store.location), self._digest(f"{self.store.location} {marker}")

        def first_marker(transaction: Transaction) -> str:
            if known := read_fact(transaction, f"marker/{plain}", MarkerEntry):
                return known.marker
            transaction.append("marker", marker=digest, sets=[f"marker/{plain}"])
            return digest

        with self.ledger.read() as view:
            known = read_fact(view, f"marker/{plain}", MarkerEntry)
        return plain if (known.marker if known else self.ledger.commit(first_marker)) == digest else digest

    def _record(self, transaction: Transaction, older_copies: bool, older_rows: bool | None) -> None:
        if older_rows is not None and not transaction.fact(survey := f"survey/{self.place}"):
            transaction.append("survey", instance=self.instance, older_rows=older_rows, sets=[survey])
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

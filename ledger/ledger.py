"""The ledger: a signed, append-only log, safe for many threads, processes and hosts."""

import atexit
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar

from .backends.protocol import Storage
from .backends.sqlite.folder import open_folder
from .commit.commits import GroupCommit
from .commit.committer import Committer
from .commit.journal import Journal, explain_restores
from .errors import LedgerDownError, LedgerUnavailableError, NotGenuineError
from .keys.crypto import LookupKey
from .keys.keyring import KeyKind
from .location import Location, PostgresUrl, resolve
from .options import LedgerOptions
from .outage import Probe
from .schema import NEWEST_SCHEMA
from .tlog.chain import key_chain
from .tlog.checkpoint import Checkpoint
from .tlog.entry import Entry
from .tlog.note import Signer, VerifierKey
from .tlog.tree import consistency_proof
from .transaction import Transaction, View
from .verify.faults import Verification
from .verify.verification import verify_log

T = TypeVar("T")
_PAGE = 2000
_KNOCK_SECONDS = 1.0


class Ledger:
    """A ledger in a folder or at a PostgreSQL URL: `location`, else `$QUIETUS_LEDGER`, else `~/.quietus`.

    With `options`, no environment variable is read.
    """

    def __init__(
        self, location: Location | None = None, *, create: bool = True, options: LedgerOptions | None = None
    ) -> None:
        options = options or LedgerOptions.from_environment()
        self.location = resolve(location or options.default_location)
        self._storage = _open_storage(self.location, options.keys, create=create and not options.expected_key)
        self.key_set, self.liveness = self._storage.key_set, self._storage.liveness
        self._probe = Probe[None](self.location)
        with _registry_lock:  # The fork handlers must know of a ledger before it connects.
            _connected.add(self)
        try:
            self.lookup = self._lookup_key()
            self.journal = Journal(self.lookup, options.journal)
            self._committer = Committer(self._storage, self.lookup, self.journal, self.location)
            self._commits = GroupCommit(self._committer.run)
            self._require_own_signing_key()
            self._require_expected_key(options.expected_key)
        except BaseException:
            self._storage.database.close()
            raise
        with _registry_lock:
            _open.add(self)

    @classmethod
    def shared(cls, location: "Location | Ledger | None", options: LedgerOptions | None = None) -> "Ledger":
        """Return this process's one `Ledger` for a location, so that its writers share commits."""
        if isinstance(location, Ledger):
            return location
        options = options or LedgerOptions.from_environment()
        place = resolve(location or options.default_location)
        found = ledger = _shared.get(place)
        if ledger is None or not ledger._storage.is_in_place():
            opened = cls(place, options=options)  # Under no lock, so a hung database holds up no other.
            with _registry_lock:
                if (ledger := _shared.get(place)) is None or ledger is found:
                    ledger = _shared[place] = opened
                    _recent.append(ledger)
            if ledger is not opened:
                opened.close()
        ledger._require_expected_key(options.expected_key)
        return ledger

    @staticmethod
    def is_shared(place: Path | PostgresUrl) -> bool:
        """Return whether `shared` has this location open."""
        return place in _shared

    def require_answer(self, *, with_lock: bool) -> None:
        """Raise `LedgerDownError` if the ledger is locked or out of reach. Other faults are left to show."""
        if not (self._probe.failing or isinstance(self.location, Path)):
            with suppress(LedgerUnavailableError), self._storage.database.transaction(write=with_lock):
                return
            self._probe.failing = True
        self._knock()
        self._probe.failing = False

    def refuse_if_down(self) -> None:
        """After a failed commit, raise within a second unless the ledger answers again."""
        if self._probe.failing:
            self._probe.ask(self._knock, _KNOCK_SECONDS)

    @property
    def verifier_key(self) -> str:
        """The public key that signs now, as a C2SP verifier key."""
        with self.read() as view:
            return str(self.signer(view).key)

    @property
    def trusted(self) -> list[VerifierKey]:
        """Every key that has signed this log, oldest first."""
        with self.read() as view:
            return key_chain(view.rotations(), self.key_set.public) or [self.signer(view).key]

    def checkpoint(self) -> str:
        """Return the latest signed checkpoint. A copy that is kept elsewhere is an anchor."""
        self.flush()
        with self.read() as view:
            return view.checkpoint()

    def entries(self, start: int = 0) -> Iterator[Entry]:
        self.flush()
        while True:
            with self.read() as view:
                page = view.entries(start, _PAGE)
            if not page:
                return
            yield from page
            start = page[-1].index + 1

    def consistency_proof(self, old_size: int, size: int) -> list[bytes]:
        """Return the RFC 6962 proof that the log at `size` entries extends the log at `old_size`."""
        with self.read() as view:
            if not 0 < old_size <= size <= view.size():
                raise ValueError(f"the sizes must be in order, from 1 to {view.size()}")
            return consistency_proof(old_size, size, view.node)

    def verify(
        self,
        *,
        keys: Iterable[str] = (),
        anchors: Iterable[str] = (),
        progress: Callable[[int, int], None] | None = None,
    ) -> Verification:
        """Check the whole log against `keys` (by default its own) and against earlier checkpoints."""
        self.flush()
        self.key_set.reload()
        trusted = [VerifierKey.parse(key) for key in keys] or self.key_set.public
        return explain_restores(verify_log(self.read, trusted, list(anchors), progress), self.read)

    def read(self) -> AbstractContextManager[View]:
        """Open a snapshot. Close it soon: in a folder, this process's writers wait for it."""
        return self._committer.read()

    def commit(self, work: Callable[[Transaction], T]) -> T:
        """Run `work` in a transaction, and return its result once the commit is durable.

        `work` may run on another thread, and more than once, so it must touch only the transaction.
        """
        try:
            return self._commits.commit(work)
        except LedgerUnavailableError:
            self._probe.failing = True
            raise

    def defer(self, work: Callable[[Transaction], object]) -> None:
        """Queue `work` for the next commit, and return without waiting for it."""
        self._commits.defer(work)
        if _exiting.is_set():  # Called from a later exit handler, when nothing waits for the timer.
            self.flush()

    def flush(self) -> None:
        self._commits.flush()

    def close(self) -> None:
        """Commit deferred work, stop the ledger's threads and disconnect. Any later use reopens the ledger.

        On PostgreSQL the lease is renewed until nothing in the log relies on this process, because other
        governors may share this ledger.
        """
        self._commits.close()
        self.liveness.close()
        self._storage.database.close()

    def signer(self, view: View) -> Signer:
        return self._committer.signer(view)

    def _knock(self) -> None:
        try:
            self._storage.knock()
        except LedgerDownError:
            raise
        except LedgerUnavailableError:
            return

    def _lookup_key(self) -> LookupKey:
        with self._storage.database.transaction(write=False) as sql:
            (version,) = sql.execute("SELECT version FROM ledger").fetchone() or (0,)
            if version > NEWEST_SCHEMA:
                raise LedgerUnavailableError(
                    f"the ledger at {self.location} was written by a newer Quietus: its schema is version "
                    f"{version}, and this one reads up to {NEWEST_SCHEMA}. Upgrade Quietus"
                )
            (wrapped,) = sql.execute("SELECT lookup_key FROM ledger").fetchone() or (b"",)
        return LookupKey(self.key_set.root_of(wrapped).unwrap(wrapped, "lookup"))

    def _require_own_signing_key(self) -> None:
        """Raise if a supplied key did not sign the checkpoint.

        A ledger that keeps its own key opens even with a damaged checkpoint, so that it can be verified.
        """
        if self.key_set.rings[KeyKind.SIGNING].supplied:
            try:
                with self.read() as view:
                    Checkpoint.open(view.checkpoint(), [self.signer(view).key])
            except NotGenuineError:
                raise LedgerUnavailableError(
                    f"the ledger at {self.location} is not signed by the supplied key"
                ) from None

    def _require_expected_key(self, expected: str) -> None:
        if expected and expected not in map(str, self.trusted):
            raise LedgerUnavailableError(
                f"the ledger at {self.location} is not the one that QUIETUS_EXPECT_KEY names"
            )


def _open_storage(location: Path | PostgresUrl, keys: Mapping[str, str], *, create: bool) -> Storage:
    if isinstance(location, Path):
        return open_folder(location, keys, create=create)
    if not (find_spec("psycopg") and find_spec("psycopg_pool")):
        raise LedgerUnavailableError("a ledger on PostgreSQL needs Quietus's `postgres` extra: install it")
    from .backends.postgres.opening import open_postgres

    return open_postgres(location, keys, create=create)


_registry_lock = threading.RLock()
_connected: weakref.WeakSet[Ledger] = weakref.WeakSet()
_open: weakref.WeakSet[Ledger] = weakref.WeakSet()
_shared: weakref.WeakValueDictionary[Path | PostgresUrl, Ledger] = weakref.WeakValueDictionary()
_recent: deque[Ledger] = deque(maxlen=8)  # Kept open between requests that each wrap a new client.
_forking: list[Ledger] = []
_exiting = threading.Event()


def _before_fork() -> None:
    _registry_lock.acquire()
    _forking[:] = _connected
    for ledger in _forking:
        ledger._storage.database.before_fork()


def _after_fork() -> None:
    while _forking:
        _forking.pop()._storage.database.after_fork()
    _registry_lock.release()


def _in_child() -> None:
    for ledger in _open:
        ledger._commits = GroupCommit(ledger._committer.run)  # The parent records its own waiting work.
        ledger.liveness.after_fork()
    _after_fork()


@atexit.register
def _flush_all() -> None:
    _exiting.set()
    for ledger in list(_open):
        ledger.flush()
        ledger.liveness.leave()
        if isinstance(ledger.location, PostgresUrl):  # Its pool's threads cannot be stopped any later.
            ledger.close()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)

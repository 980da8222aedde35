"""Committing a batch of work under the write lock.

Every commit signs a checkpoint, and only ever on top of a tree that matches the last signed one.
Otherwise the next honest write would put our signature on someone's edit.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

from ..backends.protocol import BufferedWriteError, Storage
from ..errors import CommitInDoubtError, LedgerUnavailableError, NotGenuineError
from ..keys.crypto import LookupKey
from ..schema import Query, Sql
from ..tlog.checkpoint import Checkpoint
from ..tlog.note import Signer
from ..tlog.tree import HASH_SIZE, Frontier, consistency_proof, is_consistent
from ..transaction import SIGNING_KEY, Transaction, View, damaged
from ..vault.slots import KeySlots
from .commits import Job
from .journal import Journal, JournaledTransaction, JournaledVault
from .prefetch import Prefetch

_NEAR = 1000
"""Up to this many entries behind, reading their hashes is cheaper than a consistency proof."""
_HEAD = "SELECT checkpoint, (SELECT coalesce(max(idx), -1) + 1 FROM entries), next_slot FROM head"


class _Head(NamedTuple):
    note: str
    tree: Frontier
    signer: Signer


class _JobFailed(Exception):
    pass


class Committer:
    def __init__(self, storage: Storage, lookup: LookupKey, journal: Journal, location: object) -> None:
        self._storage, self._database = storage, storage.database
        self._lookup, self._journal, self._location = lookup, journal, location
        self._head = _Head("", Frontier(), storage.key_set.signers[0])
        self._was_behind = False
        """The last commit found entries of other processes, so the next one probably will."""

    @contextmanager
    def read(self) -> Iterator[View]:
        with self._database.transaction(write=False) as sql:
            yield View(sql, self._vault(sql))

    def signer(self, view: View) -> Signer:
        rotation = view.fact(SIGNING_KEY)
        if rotation:
            return self._storage.key_set.signer(rotation.get("key"), "")
        only = len(self._storage.key_set.signers) == 1
        return self._storage.key_set.signer(None, "" if only else view.checkpoint())

    def run(self, batch: Sequence[Job]) -> None:
        """Commit a batch. A job that raises is left out, and the other jobs start over without it."""
        if not self._storage.is_in_place():
            raise LedgerUnavailableError(
                f"the ledger at {self._location} was removed or replaced while in use"
            )
        self._storage.liveness.renew()
        try:
            self._commit(batch)
        finally:
            self._storage.liveness.keep_renewing()  # Another thread may have closed the ledger meanwhile.

    def _commit(self, batch: Sequence[Job]) -> None:
        buffered = self._storage.is_remote
        while jobs := [job for job in batch if not job.error]:
            signed = None
            prefetch = Prefetch(job.work for job in jobs) if buffered else None
            try:
                with self._transaction(prefetch) as sql:
                    view = View(sql, vault := self._vault(sql))
                    if prefetch:
                        prefetch.load(view)
                    note, tree, signer = self._signed_head(view)
                    transaction, size = JournaledTransaction(view, tree, signer), tree.size
                    for job in jobs:
                        self._attempt(job, transaction)
                        transaction.end_job()
                    recorded = self._journal.record(transaction)
                    if tree.size > size:
                        note = transaction.sign()
                        sql.execute("UPDATE head SET checkpoint = ?", (note,))
                        signed = tree
                    vault.destroy_shredded()
            except _JobFailed:
                continue
            except BufferedWriteError:  # Send the statements one by one, to see whose it was.
                buffered = False
                continue
            except CommitInDoubtError:
                if not (signed and self._has_committed(signed)):
                    raise
            except LedgerUnavailableError:
                raise
            except BaseException:  # A signal that arrives during the fsync is raised once it has succeeded.
                if signed and self._has_committed(signed):
                    for job in jobs:
                        job.recorded = True
                raise
            self._head = _Head(note, tree, transaction.signer)
            if recorded:
                self._journal.confirm(*recorded)
            return

    def _transaction(self, prefetch: Prefetch | None) -> AbstractContextManager[Sql]:
        if not prefetch:
            return self._database.transaction(write=True)
        leaves = [_leaves_after(self._head.tree)] if self._was_behind else []
        return self._database.buffered_transaction([(_HEAD, ()), *prefetch.queries, *leaves])

    def _attempt(self, job: Job, transaction: Transaction) -> None:
        try:
            job.result = job.work(transaction)
        except BufferedWriteError:
            raise
        except self._database.FAULTS as error:
            if not self._database.blames_statement(error):
                raise
            job.error = LedgerUnavailableError(self._database.failure("record", error))
            raise _JobFailed from None
        except Exception as error:
            job.error = error
            raise _JobFailed from None

    def _has_committed(self, tree: Frontier) -> bool:
        """Return whether the stored log includes this tree. An unreachable ledger gives False."""
        try:
            with self.read() as view:
                return view.size() >= tree.size and Frontier.load(tree.size, view.node).peaks == tree.peaks
        except LedgerUnavailableError:
            return False

    def _signed_head(self, view: View) -> _Head:
        (note, size, next_slot), last = view.sql.execute(_HEAD).fetchone() or ("", 0, 0), self._head
        view.vault.slots.remember_next(next_slot)
        self._was_behind = size != last.tree.size
        if note and note == last.note and size == last.tree.size:
            return _Head(note, Frontier(size, last.tree.peaks), last.signer)
        signer = self.signer(view)
        try:
            checkpoint = Checkpoint.open(str(note), [signer.key])
        except NotGenuineError:
            raise damaged("its checkpoint is not signed by its key") from None
        if size != checkpoint.size:
            raise damaged("its tree does not match its checkpoint")
        if 0 < size - last.tree.size <= _NEAR and (tree := _grown(last.tree, view)).root() == checkpoint.root:
            return _Head(note, tree, signer)
        if (tree := Frontier.load(size, view.node)).root() != checkpoint.root:
            raise damaged("its tree does not match its checkpoint")
        if old := last.tree.size:
            proof = consistency_proof(old, size, view.node)
            if not is_consistent(old, size, proof, last.tree.root(), checkpoint.root):
                raise damaged("it has been rolled back while in use")
        return _Head(note, tree, signer)

    def _vault(self, sql: Sql) -> JournaledVault:
        storage = self._storage
        return JournaledVault(
            sql, KeySlots(sql, storage.slot_storage(sql), storage.key_set, self._lookup), self._lookup
        )


def _leaves_after(tree: Frontier) -> Query:
    return "SELECT CAST(hashes AS BLOB) FROM entries WHERE idx >= ? ORDER BY idx LIMIT ?", (tree.size, _NEAR)


def _grown(tree: Frontier, view: View) -> Frontier:
    """Return the tree, extended by the leaves that other processes have added."""
    grown = Frontier(tree.size, tree.peaks)
    for (hashes,) in view.sql.execute(*_leaves_after(tree)).fetchall():
        grown.append(hashes[:HASH_SIZE])
    return grown

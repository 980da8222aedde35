"""The interfaces that a storage backend provides to the ledger."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from ..keys.key_set import KeySet
from ..schema import Query, Sql
from ..vault.slots import SlotStorage


class BufferedWriteError(Exception):
    """The database refused one of several statements that were sent together. Nothing was committed."""


class Database(Protocol):
    @property
    def FAULTS(self) -> tuple[type[Exception], ...]:
        """The exceptions that the database raises."""

    def blames_statement(self, error: Exception) -> bool:
        """Return whether the error belongs to one statement, so that other work can still commit."""

    def failure(self, action: str, error: Exception) -> str:
        """Return a message about the error that is safe to show."""

    def transaction(self, *, write: bool) -> AbstractContextManager[Sql]:
        """Open a snapshot, or with `write` the only transaction that may change the ledger."""

    def buffered_transaction(self, first: Sequence[Query]) -> AbstractContextManager[Sql]:
        """Open a write transaction that starts with these queries, and may send its writes late."""

    def close(self) -> None: ...
    def before_fork(self) -> None: ...
    def after_fork(self) -> None: ...


class Liveness(Protocol):
    """Tells which processes on the ledger are alive."""

    def name(self) -> str:
        """Return this process's name on the ledger."""

    def is_alive(self, name: str) -> bool: ...

    def alive(self) -> list[str]:
        """Return the name of every live process that has taken one."""

    def has_ended(self, name: str) -> bool:
        """Return whether the process is gone for good. One that is not alive may be merely paused."""

    def renew(self) -> None:
        """Make sure that others see this process as alive. It is called before each commit."""

    def keep_renewing(self) -> None:
        """Keep this process visible as alive from now on. It is called after each commit, and does no I/O."""

    def has_lapsed(self) -> bool:
        """Return whether others may take this process for dead. It does no I/O."""

    def kept_alive(self) -> AbstractContextManager[None]:
        """Outlast any `close` during the block. It is for a claim that the log does not show."""

    def close(self) -> None:
        """Stop any background thread, now or as soon as the log no longer relies on this process."""

    def leave(self) -> None:
        """Tell the others that this process is exiting."""

    def after_fork(self) -> None: ...


@dataclass(frozen=True)
class Storage:
    database: Database
    key_set: KeySet
    slot_storage: Callable[[Sql], SlotStorage]
    liveness: Liveness
    is_in_place: Callable[[], bool]
    """Returns False once the opened files have been removed or replaced."""
    knock: Callable[[], None]
    """Raises `LedgerDownError` if the database is locked or out of reach, with no wait for a pool."""
    is_remote: bool = False
    """Each statement costs a round trip, and the key slots are in a table."""

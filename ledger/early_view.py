"""Reading a long trail before the write lock is taken, and checking under the lock that nothing has changed.

An `EarlyView` keeps no snapshot open, so no writer waits while its reader thinks. It notes all that it
is asked. A small answer is asked for again under the lock, and must be the same. A subject's trail and
objects stand for as long as no new entry names that subject.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from .ledger import Ledger
from .schema import Fetched, Query, Rows, marks
from .tlog.entry import Entry
from .transaction import BODY, Reader, Transaction, View
from .vault.slots import KeySlots
from .vault.vault import StoredObject, Vault

T = TypeVar("T")
R = TypeVar("R")
_LONG = 200
"""From this many entries on, a trail is read before the lock is taken."""
_PAGE = 500
_EARLY_READS = 3


def has_long_trail(view: View, subjects: Sequence[str]) -> bool:
    query = f"SELECT 1 FROM mentions WHERE subject IN ({marks(subjects)}) LIMIT 1 OFFSET {_LONG - 1}"
    return len(subjects) <= _PAGE and bool(view.sql.execute(query, subjects).fetchone())


def commit_after_reading(
    ledger: Ledger, subjects: Sequence[str], read: Callable[[View], R], work: Callable[[Transaction, R], T]
) -> T:
    """Commit `work(transaction, read(transaction))`, but read before the lock if the subjects' trail is long.

    If what was read has changed by then, it starts over. The last try reads under the lock, so it ends.
    """

    def attempt(early: tuple[EarlyView, R] | None, *, is_last: bool, transaction: Transaction) -> list[T]:
        if early and early[0].still_stands(transaction):
            return [work(transaction, early[1])]
        if is_last or not has_long_trail(transaction, subjects):
            return [work(transaction, read(transaction))]
        return []

    def commit(early: tuple[EarlyView, R] | None, *, is_last: bool) -> list[T]:
        return ledger.commit(lambda transaction: attempt(early, is_last=is_last, transaction=transaction))

    done = commit(None, is_last=False)
    for number in range(1, _EARLY_READS + 1):
        if done:
            break
        view, early = EarlyView(ledger), None
        with suppress(Exception):  # Its answers may be of different moments. The last try raises what lasts.
            early = view, read(view)
        done = commit(early, is_last=number == _EARLY_READS)
    return done[0]


class EarlyView(View):
    sql: "_NotingSql"

    def __init__(self, ledger: Ledger) -> None:
        sql = _NotingSql(ledger.read)
        slots = KeySlots(sql, _SlotReader(ledger.read), ledger.key_set, ledger.lookup)
        super().__init__(sql, _EarlyVault(sql, slots, ledger.lookup))
        with ledger.read() as view:
            self.end = view.size()
            """Trails stop before this index."""
        self._owners_of_sources: set[str] = set()

    def trail(self, subjects: Sequence[str], start: int = 0) -> list[Entry]:
        query = (
            f"SELECT idx, {BODY} FROM entries WHERE idx IN (SELECT idx FROM mentions WHERE subject IN "
            f"({marks(subjects)}) AND idx >= ? AND idx < ? ORDER BY idx LIMIT ?) ORDER BY idx"
        )
        entries: list[Entry] = []
        with self.sql.about(subjects):
            while rows := self.sql.execute(query, (*subjects, start, self.end, _PAGE)).fetchall():
                entries += [Entry.parse(*row) for row in rows]
                start = entries[-1].index + 1
        return entries

    def latest(self, subject: str, limit: int) -> list[Entry]:
        with self.sql.about([subject]):
            return super().latest(subject, limit)

    def source_objects(self, subjects: Sequence[str]) -> set[str]:
        self._owners_of_sources.update(subjects)
        with self.sql.about(subjects):
            return super().source_objects(subjects)

    def still_stands(self, now: View) -> bool:
        """Return whether `now` would give every answer that this view gave."""
        execute = now.sql.execute
        for some in _pages(self.sql.subjects):
            query = f"SELECT 1 FROM mentions WHERE subject IN ({marks(some)}) AND idx >= ? LIMIT 1"
            if execute(query, (*some, self.end)).fetchone():
                return False
        if any(execute(*query).fetchall() != rows for query, rows in self.sql.answers.items()):
            return False
        return not (self._owners_of_sources and self._has_new_source(now))

    def _has_new_source(self, now: View) -> bool:
        """Return whether a new entry derives from an object of a subject whose sources were read."""
        bodies = now.sql.execute(f"SELECT idx, {BODY} FROM entries WHERE idx >= ?", (self.end,)).fetchall()
        derived = (Entry.parse(*row) for row in bodies if b'"derives_from"' in row[1])
        for some in _pages({source for entry in derived for source in entry.get("derives_from", ())}):
            owners = now.sql.execute(f"SELECT subject FROM objects WHERE object IN ({marks(some)})", some)
            if any(owner in self._owners_of_sources for (owner,) in owners.fetchall()):
                return True
        return False


class _EarlyVault(Vault):
    _sql: "_NotingSql"

    def objects(self, subject: str, place: str) -> list[StoredObject]:
        """Objects are indexed together with an entry about their subject, but a key may end without one."""
        self._slot(subject, "locator_slot")
        with self._sql.about([subject]):
            return super().objects(subject, place)


class _NotingSql:
    """Runs each query in a snapshot of its own, and notes its answer."""

    def __init__(self, read: Reader) -> None:
        self._read, self._notes_answers = read, True
        self.answers: dict[Query, list[Any]] = {}
        self.subjects: set[str] = set()

    @contextmanager
    def about(self, subjects: Iterable[str]) -> Iterator[None]:
        """Note these subjects in place of the answers, which change only with an entry that names one."""
        self.subjects.update(subjects)
        self._notes_answers = False
        try:
            yield
        finally:
            self._notes_answers = True

    def execute(self, statement: str, parameters: Sequence[Any] = (), /) -> Rows:
        assert statement.startswith("SELECT")
        if (rows := self.answers.get(query := (statement, tuple(parameters)))) is None:
            with self._read() as view:
                rows = view.sql.execute(*query).fetchall()
            if self._notes_answers:
                self.answers[query] = rows
        return Fetched(list(rows))

    def executemany(self, statement: str, parameters: Iterable[Sequence[Any]], /) -> None:
        raise NotImplementedError


class _SlotReader:
    def __init__(self, read: Reader) -> None:
        self._read = read

    def get(self, first: int, count: int = 1) -> bytes:
        with self._read() as view:
            return b"".join(stored for _, stored in view.vault.slots.page(first, count))

    def put(self, first: int, data: bytes) -> None:
        raise NotImplementedError


def _pages(values: Iterable[str]) -> list[list[str]]:
    ordered = list(values)
    return [ordered[start : start + _PAGE] for start in range(0, len(ordered), _PAGE)]

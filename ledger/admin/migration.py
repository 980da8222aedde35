"""Moving a ledger from its folder to PostgreSQL. There is never a moment when both take writes.

The folder's write lock is held while one transaction fills the new schema and verifies it. The folder
is closed to writers first, and that transaction commits second. A run that dies before the first has
changed nothing, and one that dies between the two is finished by the next.

Triggers close the folder. They reach the processes that have it open, and add nothing to the log.
"""

import hashlib
import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, cast

from psycopg.sql import SQL, Identifier

from ..address import address
from ..backends.postgres.database import PostgresDatabase
from ..backends.postgres.opening import admin_transaction, has_ledger, key_set_for, make_tables
from ..backends.postgres.session import Connection, Session
from ..backends.postgres.slot_table import SlotTable
from ..backends.sqlite.database import SqliteDatabase
from ..backends.sqlite.folder import LOG, SLOTS
from ..backends.sqlite.slot_file import SlotFile
from ..errors import NotGenuineError, QuietusError
from ..keys.key_set import KeySet
from ..ledger import Ledger
from ..location import PostgresUrl
from ..schema import Sql
from ..tlog.checkpoint import Checkpoint
from ..tlog.tree import Frontier
from ..transaction import View
from ..vault.slots import KeySlots, SlotStorage
from ..vault.vault import Vault
from ..verify.verification import verify_log
from .backup import require_intact

_PAGE = 2000
_TABLES = (
    "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%' AND name != 'moved'"
)


@dataclass(frozen=True)
class Migrated:
    entries: int
    root: bytes
    already: bool
    """Whether an earlier run had already copied the ledger."""


class _Move(NamedTuple):
    destination: str
    address: str
    arrived: bool


def migrate(ledger: Ledger, target: PostgresUrl) -> Migrated:
    if not isinstance(folder := ledger.location, Path):
        raise QuietusError("this ledger is on PostgreSQL already: move it with that database's own tools")
    key_set = _keys_for(ledger, target)
    with closing(SqliteDatabase(folder / LOG)) as source:
        with admin_transaction(PostgresDatabase(target)) as connection:
            with ledger.read() as view:
                move = _require_no_other_move(view.sql, target)
            if already := has_ledger(connection, target):
                if not (move and _continues(_view(Session(connection), None, ledger, key_set), ledger)):
                    raise _occupied(target)
            else:
                require_intact(ledger.verify(), "nothing was moved: the ledger")
                if not make_tables(connection, target, key_set):
                    raise _occupied(target)
                connection.execute("SET LOCAL synchronous_commit = on")
                with source.transaction(write=True) as sql:
                    _move(_view(sql, SlotFile(folder / SLOTS), ledger, key_set), connection, ledger, target)
        with source.transaction(write=True) as sql:
            sql.execute("UPDATE moved SET arrived = 1")
    head = Checkpoint.open(ledger.checkpoint(), key_set.public)
    return Migrated(head.size, head.root, already)


def _move(old: View, connection: Connection, ledger: Ledger, target: PostgresUrl) -> None:
    move, key_set = _require_no_other_move(old.sql, target), _keys_for_view(old, ledger, target)
    if move and move.arrived:
        raise QuietusError(
            f"this ledger went on at {move.destination}, which now has none. The folder lacks what was "
            "recorded since: restore the database from its backup"
        )
    _require_no_live_claims(old, ledger)
    new = _view(Session(connection), None, ledger, key_set)
    tables = [name for (name,) in old.sql.execute(_TABLES).fetchall()]
    for table in tables:
        _copy_table(cast(sqlite3.Connection, old.sql), connection, table)
    _copy_keys(old, new)
    require_intact(
        verify_log(lambda: nullcontext(new), key_set.public, [old.checkpoint()], None),
        "nothing was moved: the copy",
    )
    if not move:
        _close_to_writers(old.sql, tables, target)


def _keys_for(ledger: Ledger, target: PostgresUrl) -> KeySet:
    with ledger.read() as view:
        return _keys_for_view(view, ledger, target)


def _keys_for_view(view: View, ledger: Ledger, target: PostgresUrl) -> KeySet:
    """Return the keys that the URL names, once they are shown to be this ledger's, or else the folder's."""
    ledger.key_set.reload()
    key_set = key_set_for(target, {}) if target.keys else ledger.key_set
    root = ledger.key_set.root_of(view.sql.execute("SELECT lookup_key FROM ledger").fetchone()[0])
    if root.id not in key_set.roots or ledger.signer(view).key not in key_set.public:
        raise QuietusError(
            f"{target.keys} does not hold this ledger's keys: copy its signing.key and root.key there"
        )
    return key_set


def _view(sql: Sql, slot_storage: SlotStorage | None, ledger: Ledger, key_set: KeySet) -> View:
    slots = KeySlots(sql, slot_storage or SlotTable(sql), key_set, ledger.lookup)
    return View(sql, Vault(sql, slots, ledger.lookup))


def _require_no_other_move(sql: Sql, target: PostgresUrl) -> _Move | None:
    if not sql.execute("SELECT 1 FROM sqlite_master WHERE name = 'moved'").fetchone():
        return None
    move = _Move(*sql.execute("SELECT destination, address, arrived FROM moved").fetchone())
    if move.address != address(target):
        raise QuietusError(
            f"this ledger has moved to {move.destination}, and a second copy would be a fork"
            + ("" if move.arrived else ". Finish that move: run `quietus migrate` with that URL")
        )
    return move


def _continues(there: View, ledger: Ledger) -> bool:
    head = Checkpoint.open(ledger.checkpoint(), ledger.key_set.public)
    return there.size() >= head.size and Frontier.load(head.size, there.node).root() == head.root


def _occupied(target: PostgresUrl) -> QuietusError:
    return QuietusError(f"{target} has a ledger already: name another tenant or database")


def _require_no_live_claims(view: View, ledger: Ledger) -> None:
    """Raise if a live process has a write in flight, or a store's copies in its memory.

    The folder's processes have no lease on PostgreSQL, so no receipt there would wait for them.
    """
    if live := [write for write in view.unsettled() if ledger.liveness.is_alive(write["process"])]:
        raise QuietusError(
            f"nothing was moved: writes are in flight ({len(live):,}, the first since {live[0]['at']}). "
            "Stop the processes that use this ledger, and run this again"
        )
    for instance in view.facts_under("instance"):
        if instance["process"] and ledger.liveness.is_alive(instance["process"]):
            raise QuietusError(
                f"nothing was moved: a running process has copies of the store {instance['name']} in its "
                "memory. Stop it, and run this again"
            )


def _copy_table(source: sqlite3.Connection, connection: Connection, table: str) -> None:
    """Copy a table and read every row back, since no signature covers the sealed values."""
    name, query = Identifier(table), f'SELECT * FROM "{table}"'
    with connection.cursor().copy(SQL("COPY {} FROM STDIN").format(name)) as copy:
        for row in source.execute(query):
            copy.write_row(row)
    connection.execute(SQL("ANALYZE {}").format(name))
    with connection.cursor("copied") as copied:
        copied.itersize = _PAGE
        if _digest(copied.execute(SQL("SELECT * FROM {}").format(name))) != _digest(source.execute(query)):
            raise NotGenuineError(f"nothing was moved: the copy of the table {table} differs from it")


def _digest(rows: Iterable[Sequence[Any]]) -> int:
    """Return a digest of the rows that does not depend on their order."""
    return sum(int.from_bytes(hashlib.sha256(repr(row).encode()).digest()) for row in rows)


def _copy_keys(old: View, new: View) -> None:
    """Copy the claimed key slots. Spare slots stay behind, or the folder would hold future subjects' keys."""
    end = old.vault.slots.next_slot()
    for first in range(1, end, _PAGE):
        page = list(old.vault.slots.page(first, min(_PAGE, end - first)))
        SlotTable(new.sql).put(first, b"".join(held for _, held in page))


def _close_to_writers(sql: Sql, tables: Sequence[str], target: PostgresUrl) -> None:
    sql.execute("CREATE TABLE moved (destination TEXT, address TEXT, arrived INTEGER)")
    sql.execute("INSERT INTO moved VALUES (?, ?, 0)", (str(target), address(target)))
    why = f"it has moved to {target}. Use that as the ledger, once `quietus migrate` has finished"
    (refusal,) = sql.execute("SELECT quote(?)", (why,)).fetchone()
    for table in tables:
        for change in ("INSERT", "UPDATE", "DELETE"):
            sql.execute(
                f'CREATE TRIGGER "moved_{table}_{change}" BEFORE {change} ON "{table}" '
                f"BEGIN SELECT RAISE(ABORT, {refusal}); END"
            )

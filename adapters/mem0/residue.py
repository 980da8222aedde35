"""What deleted rows leave in a history file, and whether the file must be rewritten to remove it.

Deletes zero their rows, but SQLite leaves a stale copy behind when it moves one. So a purge is followed by a
search of the file's spare bytes, for the rows' ids, their text and their user, and by a rewrite if any shows.

Text lives only as long as its erasure. So a purge leaves a *debt* in the file, in the transaction that
deletes, and a clean search or a rewrite pays it. A debt whose text nobody has can be paid only by a rewrite.
A file starts with one, for whatever was deleted before.
"""

import json
import secrets
import sqlite3
import weakref
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from . import deletes, files, indexes
from .pages import SpareBytes, UnusualFileError

_PIECE = 12
"""Text is sought in pieces of this many bytes, because a stale copy may be partly overwritten."""
_MOST_EXPLAINED = 8
_MOST_PASSES, _SMALL_FILE = 10, 1 << 22
"""A search for text that would go over the file's size this many times costs more than a rewrite."""
_ROLES = ("user", "assistant", "system", "tool")
EXPLAINED = (
    "SELECT 1 FROM history WHERE instr(CAST(new_memory AS BLOB), ?1) OR instr(CAST(old_memory AS BLOB), ?1) "
    "UNION ALL SELECT 1 FROM messages WHERE instr(CAST(content AS BLOB), ?1) LIMIT 1"
)
_OTHER_TABLES = (
    "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT IN ('history', 'messages') "
    "AND name NOT GLOB 'quietus_*' AND name NOT GLOB 'sqlite_*'"
)


class Traces:
    """What one erasure seeks of one subject."""

    def __init__(self) -> None:
        self.ids: set[str] = set()
        self.purged: set[str] = set()
        """The ids of the purged rows, which a read before the purge may not have shown."""
        self.pieces: set[bytes] = set()
        self.scopes: set[bytes] = set()
        """How the subject's turns begin. Those that Mem0 evicted are known by nothing else."""
        self.clean: object = None
        """The file's state and the ids, when a search for the ids last found none."""
        self.scrubbed: object = None
        """The same, when a search for all the traces last showed that no rewrite is needed."""

    def note_versions(self, rows: Iterable[Mapping[str, Any]]) -> None:
        for row in rows:
            self.purged.add(row["memory_id"])
            self._note_text(row["old_memory"])
            self._note_text(row["new_memory"])

    def note_turns(self, rows: Iterable[Mapping[str, Any]]) -> None:
        for row in rows:
            self.purged.add(row["id"])
            self._note_text(row["content"])
            user = "".join(row["session_scope"].rpartition("user_id=")[1:])
            self.scopes.update(f"{user}{role}".encode() for role in (*_ROLES, row["role"] or ""))

    def _note_text(self, text: object) -> None:
        if data := text if isinstance(text, bytes) else str(text or "").encode():
            self.pieces.update(data[at : at + _PIECE] for at in range(0, len(data) - _PIECE, _PIECE))
            self.pieces.add(data[-_PIECE:])


class Residue:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._owing: weakref.WeakValueDictionary[str, Traces] = weakref.WeakValueDictionary()

    def owe(self, connection: sqlite3.Connection, traces: Traces | None) -> None:
        """Record a debt, in the transaction of a delete. Without traces, only a rewrite pays it."""
        _open_debts(connection)
        connection.execute("INSERT INTO quietus_debts VALUES (?)", (debt := secrets.token_hex(8),))
        if traces:
            self._owing[debt] = traces

    def holding(self, sought: Sequence[Traces]) -> list[bool]:
        """Return whether the file has any of each subject's ids, after one search for them all."""
        with closing(files.connect(self._path)) as connection:
            connection.execute("BEGIN")
            is_plain = _is_plain(connection)
            state = files.state(self._path)
            due = [each for each in sought if not is_plain or each.clean != _mark(each, state)]
            live = indexes.live(connection, set().union(*(each.ids for each in due)))
            ids = set().union(*(each.ids for each in due if each.ids.isdisjoint(live)))
            if not is_plain:
                connection.execute("COMMIT")  # A search of every byte needs no lock, and takes long.
            searched = [each for each in due if each.scrubbed != _mark(each, state)]
            ids &= set().union(*(each.ids for each in searched))
            found, unzeroed = self._found(ids, is_plain=is_plain) if ids else (set(), True)
            found = live | files.unexplained(found, ids, _live_rows(connection))
        for each in due:
            each.clean = _mark(each, state) if each.ids.isdisjoint(found) else None
            if not unzeroed and each.ids and each.ids <= ids and not (each.pieces or each.scopes):
                each.scrubbed = each.clean  # As in a recheck, which has only the ids to look for.
        return [not each.clean for each in sought]

    def scrub(self, sought: Sequence[Traces]) -> None:
        """Rewrite the file, unless one search shows that no purge has left anything in it."""
        with closing(files.connect(self._path)) as connection:
            connection.execute("BEGIN IMMEDIATE")  # So a journal is a stale one, and no writer's.
            _open_debts(connection)
            if deletes.take_unzeroed(connection):
                self.owe(connection, None)
            debts = {row[0] for row in connection.execute("SELECT id FROM quietus_debts")}
            state, version = files.state(self._path), _version(connection)
            if not debts and all(each.scrubbed == _mark(each, state) for each in sought):
                return
            owing = {debt: traces for debt in debts if (traces := self._owing.get(debt))}
            everyone = {each: frozenset(each.ids) for each in (*sought, *owing.values())}
            is_clean = owing.keys() == debts and self._shows_nothing(connection, everyone)
            connection.execute("COMMIT")
            if not is_clean:
                files.vacuum(self._path)
            if debts:
                with connection:
                    connection.execute("BEGIN IMMEDIATE")
                    connection.executemany("DELETE FROM quietus_debts WHERE id = ?", [(e,) for e in debts])
            connection.execute("BEGIN")
            if is_clean and _is_plain(connection) and _version(connection) == version:
                state = files.state(self._path)  # Only the debts have changed since the search.
                for each, ids in everyone.items():
                    each.scrubbed = state, ids

    def _found(self, ids: set[str], *, is_plain: bool) -> tuple[set[str], bool]:
        """Return the ids that show, and whether the file may have freed bytes that were not zeroed."""
        try:
            if is_plain:
                spare = SpareBytes(files.handle(self._path))
                found = {key for data in spare for key in ids.intersection(files.uuids(data))}
                found.update(ids.intersection(files.scan_journals(self._path)))
                return found, spare.unzeroed or files.has_journal(self._path)
        except UnusualFileError:
            pass
        return ids.intersection(files.scan(self._path)), True

    def _shows_nothing(self, connection: sqlite3.Connection, sought: Collection[Traces]) -> bool:
        if not _is_plain(connection) or files.has_journal(self._path):
            return False
        ids: set[str] = set().union(*(each.ids | each.purged for each in sought))
        scopes: set[bytes] = set().union(*(each.scopes for each in sought))
        pieces: set[bytes] = set().union(*(each.pieces for each in sought))
        spare, found, shown, work = SpareBytes(files.handle(self._path)), set[str](), set[bytes](), 0
        try:
            for data in spare:
                work += len(data) * (len(pieces) + len(scopes))
                too_costly = work > _MOST_PASSES * max(spare.size, _SMALL_FILE)
                if spare.unzeroed or too_costly or any(each in data for each in scopes):
                    return False
                found.update(ids.intersection(files.uuids(data)))
                shown.update(each for each in pieces if each in data)
        except UnusualFileError:
            return False
        return (
            not files.unexplained(found, ids, _live_rows(connection))
            and len(shown) <= _MOST_EXPLAINED
            and all(connection.execute(EXPLAINED, (each,)).fetchall() for each in shown)
        )


def copies_of_history(connection: sqlite3.Connection, ids: Collection[str]) -> list[str]:
    """Name the file's other tables that have the history's columns, and a text of one of these memories."""
    found = []
    for (table,) in connection.execute(_OTHER_TABLES).fetchall():
        columns = {name for (name,) in connection.execute("SELECT name FROM pragma_table_info(?)", (table,))}
        if columns >= {"memory_id", "old_memory", "new_memory"}:
            quoted, has_text = table.replace('"', '""'), "coalesce(old_memory, new_memory) NOTNULL"
            query = f'SELECT 1 FROM "{quoted}" WHERE {indexes.OF_MEMORIES} AND {has_text} LIMIT 1'
            found += [table] * len(connection.execute(query, (json.dumps([*ids]),)).fetchall())
    return found


def _mark(traces: Traces, state: object) -> object:
    return state, frozenset(traces.ids)


def _open_debts(connection: sqlite3.Connection) -> None:
    connection.execute("CREATE TABLE IF NOT EXISTS quietus_debts AS SELECT 'older' AS id")


def _is_plain(connection: sqlite3.Connection) -> bool:
    """Whether only the spare bytes can hold a leftover. A copy of a table is live, and still a leftover."""
    has_others = connection.execute(_OTHER_TABLES).fetchall()
    settings = [connection.execute(f"PRAGMA {each}").fetchone()[0] for each in ("encoding", "journal_mode")]
    return not has_others and settings == ["UTF-8", "delete"]


def _version(connection: sqlite3.Connection) -> object:
    """Return a value that changes when another connection commits."""
    return connection.execute("PRAGMA data_version").fetchone()


def _live_rows(connection: sqlite3.Connection) -> Iterable[tuple[bytes, bytes]]:
    for query in ("memory_id, old_memory, new_memory FROM history", "id, content FROM messages"):
        with closing(connection.execute(f"SELECT {query}")) as rows:
            for key, *texts in rows:
                yield str(key).encode(), repr(texts).encode()

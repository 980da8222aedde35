"""Mem0's history file: every version of every memory, and the last chat turns of each scope.

History rows have no user column, so they are found by memory id. A row whose memory is gone and
which the ledger never saw is an orphan, and may be anyone's. Other collections may use the same file:
`attribution.py` tells which rows are this one's.
"""

import json
import re
import secrets
import sqlite3
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from ..calls import ObjectId, as_minted
from ..copies import Attribute, Attribution, CopyClass, Doubt, ReadResult, SubjectQuery, UnclaimedRow
from . import deletes, files, indexes, marks, scopes, tables
from .attribution import Attributor, Live, claim_mark
from .indexes import AMONG, OF_MEMORIES, OF_USER
from .marks import Mem0Collection, Whose
from .progress import Connect
from .residue import EXPLAINED, Residue, Traces, copies_of_history

_PATIENCE_MS = 120_000
"""How long the client waits for the file. Mem0 gives up after 5 seconds, with its memory already stored."""
_PAGE = 1000
_SHORTEST, _END = 16, 64
"""In bytes. A blanked text is sought by its two ends. One that is shorter turns up by chance."""


class _Blanked(set[bytes]):
    """The texts that one correction has removed from the history."""


class History:
    collection: Mem0Collection
    """Given to `at`, or to `sign_in`."""

    def __init__(self, path: Path | None, connect: Connect, live: Live) -> None:
        """`live` takes memory ids, and returns the ones that the vector store still has."""
        self.path = path
        self._connect = connect
        self._live = live
        self._residue = Residue(path) if path else None
        self._zeroes_deletes = False
        """Whether the connection through which Mem0 itself deletes is known to zero its rows."""

    @classmethod
    def at(cls, path: Path, live: Live, collection: Mem0Collection | None = None) -> "History":
        history = cls(path, lambda: closing(files.connect(path)), live)
        if collection:
            history.collection = collection
        return history

    def sign_in(self, collection: Mem0Collection, clients_own: Connect, *, escapes: bool = True) -> None:
        """Have each row that the client writes through its own connection marked as this collection's."""
        self.collection = collection
        with clients_own() as connection:
            if connection.execute("PRAGMA busy_timeout").fetchone()[0] < _PATIENCE_MS:
                connection.execute(f"PRAGMA busy_timeout = {_PATIENCE_MS}").fetchall()
            tables.require(connection)
            self._zeroes_deletes = connection.execute("PRAGMA secure_delete = ON").fetchall() == [(1,)]
            if not marks.has_signed_in(connection, collection):  # A restart then waits for no writer.
                with _writing(connection):
                    marks.sign_in(connection, collection)
            marks.mark_writes(connection, collection, escapes=escapes)
            if self._residue:
                with suppress(sqlite3.OperationalError):  # Each of its deletes then costs a rewrite.
                    deletes.discount_own(connection)

    def mark_live(self, live: Collection[str], without_user: Collection[str]) -> None:
        """Mark the history of memories that are live in this collection, however old they are."""
        with self._connect() as connection:
            marked = marks.on(connection, self._ids_in(connection).intersection(live))
            wanted = {self.collection.id: marked.keys(), marks.NO_USER: marked.keys() & set(without_user)}
            for mark, ids in wanted.items():
                if new := [key for key in ids if mark not in marked[key]]:
                    with _writing(connection):
                        marks.sign_in(connection, self.collection)
                        marks.add(connection, new, mark)

    def copies(self) -> list[CopyClass]:
        return [
            CopyClass("history", self.find_versions, self.purge_versions),
            CopyClass("messages", self.find_messages, self.purge_messages),
        ]

    def identity(self) -> str:
        """Return a random id that is kept in the file, so that the id moves and dies with the file.

        The id is tied to the inode, because a copy of the file is another place that holds text.
        """
        inode = str(self.path.stat().st_ino) if self.path else ""
        query = "SELECT id FROM quietus_instance WHERE inode = ? ORDER BY rowid"
        marked = self._select("SELECT 1 FROM sqlite_master WHERE name = 'quietus_instance'")
        if not marked or not self._select(query, inode):
            with self._connect() as connection, _writing(connection):
                connection.execute("CREATE TABLE IF NOT EXISTS quietus_instance (id TEXT, inode TEXT)")
                connection.execute("DELETE FROM quietus_instance WHERE inode != ?", (inode,))
                connection.execute(
                    "INSERT INTO quietus_instance VALUES (?, ?)", (secrets.token_hex(16), inode)
                )
        return str(self._select(query, inode)[0]["id"])

    def folder_suffix(self, folder_id: str, folder: Path) -> str:
        """Return what tells a folder from its copies, which have its id. The first one seen has no suffix."""
        inode, query = str(folder.stat().st_ino), "SELECT inode FROM quietus_folders WHERE id = ?"
        marked = self._select("SELECT 1 FROM sqlite_master WHERE name = 'quietus_folders'")
        if not marked or not self._select(query, folder_id):
            with self._connect() as connection, _writing(connection):
                connection.execute(
                    "CREATE TABLE IF NOT EXISTS quietus_folders (id TEXT PRIMARY KEY, inode TEXT)"
                )
                connection.execute("INSERT OR IGNORE INTO quietus_folders VALUES (?, ?)", (folder_id, inode))
        return "" if self._select(query, folder_id)[0]["inode"] == inode else f"/{inode}"

    def mark_written_for(
        self, subject: str, users: set[str], texts: Collection[Any], is_new: Callable[[object], bool]
    ) -> None:
        """Mark the turns that an add for the subject has stored under another id.

        `users` are the other ids that its memories got. If it made none, its turns are known by their text.
        """
        if users:
            turns = [row for user in users for row in self._turns(user)]
        elif any(is_new(row["created_at"]) for row in self._turns(subject)):
            return
        else:
            turns = self._select(
                f"SELECT * FROM messages WHERE content {AMONG}", json.dumps(texts, default=str)
            )
        if ids := [row["id"] for row in turns if is_new(row["created_at"])]:
            with self._connect() as connection, _writing(connection):
                marks.add(connection, ids, self._written_for(subject))

    def rows(self, table: str, where: str, *parameters: str) -> list[dict[str, Any]]:
        """Return the rows that meet a condition, oldest first."""
        return self._select(f"SELECT * FROM {table} WHERE {where} ORDER BY +rowid", *parameters)

    def has_rows(self) -> bool:
        return bool(self._select("SELECT 1 FROM history UNION ALL SELECT 1 FROM messages LIMIT 1"))

    def users(self) -> set[str]:
        """Return the user ids that have chat turns, in any collection that uses this file.

        A scope that can be read in two ways gives the user of each reading.
        """
        rows = self._select("SELECT DISTINCT session_scope FROM messages")
        return {user for row in rows for user in scopes.users_in(row["session_scope"] or "")}

    def made_here(self, objects: Collection[ObjectId]) -> list[ObjectId]:
        memories = {obj: as_minted(obj.id) for obj in objects if obj.kind == "memory"}
        query = f"SELECT memory_id FROM history WHERE event = 'ADD' AND {OF_MEMORIES}"
        added = {row["memory_id"] for row in self._select(query, json.dumps([*memories.values()]))}
        foreign = self._missing_versions({obj for obj in objects if obj.kind == "version"})
        foreign.update(obj for obj, key in memories.items() if key not in added)
        return [obj for obj in objects if obj not in foreign]

    def updates_made_elsewhere(self, memories: Mapping[str, Mapping[str, Any]]) -> list[ObjectId]:
        """Return the current versions that this file has no row for. Another replica's file has them."""
        current = {
            _version(key, row["updated_at"])
            for key, row in memories.items()
            if row.get("updated_at") not in (None, row.get("created_at"))
        }
        return list(self._missing_versions(current))

    def latest_texts(self, ids: Collection[str]) -> dict[str, str | None]:
        query = f"SELECT memory_id, new_memory FROM history WHERE {OF_MEMORIES} ORDER BY rowid"
        return {row["memory_id"]: row["new_memory"] for row in self._select(query, json.dumps([*ids]))}

    def purge_orphans(self, attribute: Attribute) -> int:
        removed = self._delete_versions(self.attributor(attribute).memories.orphans, None)
        self.vacuum()
        return removed

    def attributor(self, attribute: Attribute) -> Attributor:
        return Attributor(self._connect, self._live, self.collection, attribute)

    def vacuum(self) -> None:
        if self.path:
            files.vacuum(self.path)

    def pages(self, table: str) -> Iterator[list[dict[str, Any]]]:
        """Yield every row. The order is by id, since a rewrite of the file may number the rows anew."""
        query, last = f"SELECT * FROM {table} WHERE id > ? ORDER BY id LIMIT {_PAGE}", ""
        while page := self._select(query, last):
            last = page[-1]["id"]
            yield page

    def rewrite(
        self, table: str, columns: Sequence[str], changes: Sequence[tuple[dict[str, Any], dict[str, Any]]]
    ) -> int:
        """Change these columns of each row that is still as it was, and return how many there were."""
        if not changes:
            return 0
        new, old = (", ".join(f"{e} = ?" for e in columns), " AND ".join(f"{e} IS ?" for e in columns))
        values = [(*map(now.get, columns), was["id"], *map(was.get, columns)) for was, now in changes]
        with self._connect() as connection, _writing(connection):
            if self._residue:  # No later erasure knows the text that this may leave behind.
                self._residue.owe(connection, None)
            return connection.executemany(f"UPDATE {table} SET {new} WHERE id = ? AND {old}", values).rowcount

    def remove(self, table: str, ids: Collection[str]) -> None:
        self._delete(table, f"id {AMONG}", ids, None)

    def session_scopes(self) -> list[str]:
        rows = self._select("SELECT DISTINCT session_scope FROM messages")
        return [row["session_scope"] or "" for row in rows]

    def turns_under(self, parts: Collection[str]) -> list[dict[str, Any]]:
        """Return the turns whose scope contains any of these texts."""
        wanted = re.compile("|".join(map(re.escape, parts)))
        found = list(filter(wanted.search, self.session_scopes() if parts else ()))
        return self._select(f"SELECT * FROM messages WHERE session_scope {AMONG}", json.dumps(found))

    def deleted_memories(self) -> set[str]:
        query = "SELECT memory_id FROM history WHERE event = 'DELETE' AND memory_id NOTNULL"
        return {as_minted(row["memory_id"]) for row in self._select(query)}

    def marks_on(self, ids: Collection[str]) -> dict[str, set[str]]:
        with self._connect() as connection:
            return marks.on(connection, ids)

    def mark(self, ids: Collection[str], mark: str) -> None:
        with self._connect() as connection, _writing(connection):
            marks.add(connection, ids, mark)

    def unclaimed(self, query: SubjectQuery) -> list[UnclaimedRow]:
        """Return what may be the subject's in this collection, and may as well be somebody else's."""
        attributor = self._attributor(query)
        turns = self._turns(query.subject)
        whose = attributor.turns(turns, query.subject)
        versions = self._select(
            f"SELECT * FROM history WHERE {OF_MEMORIES}", json.dumps([*attributor.memories.unclear])
        )
        latest = {row["memory_id"]: row for row in versions}
        return [
            *(
                UnclaimedRow(row["id"], "messages", row["created_at"], row["session_scope"], row["content"])
                for row in turns
                if whose[row["id"]] is Whose.UNCLEAR
            ),
            *(
                UnclaimedRow(key, "history", row["created_at"], None, row["new_memory"] or row["old_memory"])
                for key, row in latest.items()
            ),
        ]

    def claim(self, subject: str, rows: Collection[UnclaimedRow], *, ours: bool) -> None:
        """Record an operator's word that these rows are this collection's, or that they are not."""
        with self._connect() as connection, _writing(connection):
            for row in rows:
                about = subject if row.copy == "messages" else None
                marks.add(connection, [row.id], claim_mark(self.collection, about, ours=ours))

    def holding(self, queries: Sequence[SubjectQuery]) -> list[bool]:
        """Return whether the file's bytes hold a trace of each subject, after one search for them all."""
        return self._residue.holding([*map(_traces, queries)]) if self._residue else [False] * len(queries)

    def scrub(self, queries: Sequence[SubjectQuery]) -> None:
        """Remove what these subjects' deleted rows have left, with one search and at most one rewrite."""
        if self._residue and self._zeroes_deletes:
            self._residue.scrub([*map(_traces, queries)])
        else:
            self.vacuum()

    def find_versions(self, query: SubjectQuery) -> ReadResult:
        known = query.ids("memory")
        memories = self._attributor(query).memories
        doubt = Doubt.ORPHANS if memories.orphans else Doubt.UNCLAIMED if memories.unclear else None
        own = memories.own - {each.id for each in query.under_other_ids}
        return self.versions_of(own | known, doubt)

    def find_selected_versions(self, query: SubjectQuery) -> ReadResult:
        """Find the selected memories' history, under every spelling of their ids that callers used."""
        wanted = set(map(as_minted, query.ids("memory")))
        query.known.update(ObjectId("memory", key) for key in self._ids() if key and as_minted(key) in wanted)
        ours, doubt = self._removable(query)
        return self.versions_of(ours, doubt)

    def purge_versions(self, query: SubjectQuery) -> None:
        self._delete_versions(self._removable(query)[0], query)

    def find_messages(self, query: SubjectQuery) -> ReadResult:
        turns = self._turns(query.subject)
        whose = self._attributor(query).turns(turns, query.subject)
        rows = [row for row in turns if whose[row["id"]] is Whose.OURS]
        # A turn that another collection has purged meanwhile has lost its marks too, and so looks unclear.
        unclear = [key for key in whose if whose[key] is Whose.UNCLEAR]
        still_there = unclear and self._select(
            f"SELECT 1 FROM messages WHERE id {AMONG}", json.dumps(unclear)
        )
        with self._connect() as connection:
            renamed = marks.is_on_a_turn(connection, self._written_for(query.subject))
        doubt = Doubt.UNCLAIMED if still_there else Doubt.OTHER_ID if renamed else None
        return ReadResult(rows, [ObjectId("message", row["id"]) for row in rows], doubt)

    def purge_messages(self, query: SubjectQuery) -> None:
        self.remove_turns([row["id"] for row in self.find_messages(query).rows], query)

    def find_turns_in(self, session_scopes: Collection[str], query: SubjectQuery) -> ReadResult:
        """Find this collection's turns under exactly these scopes, which name no user."""
        select = f"SELECT * FROM messages WHERE session_scope {AMONG}"
        if not (turns := self._select(select, json.dumps([*session_scopes]))):
            return ReadResult()
        whose = self._attributor(query).collection_of([row["id"] for row in turns])
        doubt = Doubt.UNCLAIMED if Whose.UNCLEAR in whose.values() else None
        return ReadResult([row for row in turns if whose[row["id"]] is Whose.OURS], doubt=doubt)

    def remove_turns(self, ids: Collection[str], query: SubjectQuery) -> None:
        self._delete("messages", f"id {AMONG}", ids, query)

    def blank_versions(
        self, rows: Collection[Mapping[str, Any]], current: Collection[str], query: SubjectQuery
    ) -> None:
        """Remove the text from these rows, but for the `new_memory` of those whose ids are `current`.

        The rows stay, since they say when the memory changed, and which replica changed it.
        """
        if not rows:
            return
        changes = [(row["new_memory"] if row["id"] in current else None, row["id"]) for row in rows]
        with self._connect() as connection, _writing(connection):
            if self._residue and self._zeroes_deletes:
                (traces := _traces(query)).note_versions(rows)
                self._residue.owe(connection, traces)
            connection.executemany(
                "UPDATE history SET old_memory = NULL, new_memory = ? WHERE id = ?", changes
            )
        texts = (row[column] for row in rows for column in ("old_memory", "new_memory"))
        query.kept.setdefault(_Blanked, _Blanked()).update(str(each).encode() for each in texts if each)

    def holds_blanked_text(self, query: SubjectQuery) -> bool:
        """Whether the file's bytes have a text that `blank_versions` removed, and that no live row has.

        A later attempt no longer knows those texts. So a copy of the history in another table counts too.
        """
        with self._connect() as connection:
            if copies_of_history(connection, query.ids("memory")):
                return True
        texts = query.kept.get(_Blanked, ())
        sought = {end for each in texts if len(each) >= _SHORTEST for end in (each[:_END], each[-_END:])}
        if not (self.path and sought):
            return False
        found = {each for block in files.blocks(files.handle(self.path)) for each in sought if each in block}
        with self._connect() as connection:
            return not all(connection.execute(EXPLAINED, (each,)).fetchall() for each in found)

    def _written_for(self, subject: str) -> str:
        return marks.digest("written for", self.collection.id, subject)

    def _attributor(self, query: SubjectQuery) -> Attributor:
        if query.may_write:
            with suppress(sqlite3.OperationalError), self._connect() as connection:  # They only save time.
                indexes.create(connection)
        return Attributor(
            self._connect,
            self._live,
            self.collection,
            query.attribute,
            known=query.ids("memory"),
            basis=query.basis,
            may_write=query.may_write,
        )

    def _turns(self, subject: str) -> list[dict[str, Any]]:
        """Return the turns whose scope names the subject in some reading."""
        query = f"SELECT * FROM messages WHERE {OF_USER}"
        rows = self._select(query, f"user_id={subject}", f"user_id={scopes.escape(subject)}")
        return [row for row in rows if subject in scopes.users_in(row["session_scope"])]

    def _removable(self, query: SubjectQuery) -> tuple[set[str], Doubt | None]:
        """Return the query's memories that are this collection's. One with no known owner may not be."""
        ids = query.ids("memory")
        if query.subject:
            return ids, None
        memories = Attributor(self._connect, self._live, self.collection, _nobodys, among=ids).memories
        doubted = memories.unclear | memories.others
        return ids - doubted, Doubt.UNCLAIMED if doubted else None

    def versions_of(self, ids: set[str], doubt: Doubt | None) -> ReadResult:
        rows = self._select(f"SELECT * FROM history WHERE {OF_MEMORIES}", json.dumps([*ids]))
        objects = {ObjectId("memory", row["memory_id"]) for row in rows} | _versions(rows)
        return ReadResult(rows, objects, doubt)

    def _missing_versions(self, versions: set[ObjectId]) -> set[ObjectId]:
        query = "SELECT memory_id, event, updated_at FROM history WHERE event = 'UPDATE'"
        ids = json.dumps([each.id.partition("/")[0] for each in versions])
        missing = versions and versions - _versions(self._select(f"{query} AND {OF_MEMORIES}", ids))
        return missing and missing - _versions(
            self._select(query)
        )  # A caller may have spelt the id otherwise.

    def _ids(self) -> set[str]:
        with self._connect() as connection:
            return self._ids_in(connection)

    @staticmethod
    def _ids_in(connection: sqlite3.Connection) -> set[str]:
        return {row[0] for row in connection.execute("SELECT memory_id FROM history")}

    def _delete_versions(self, ids: set[str], query: SubjectQuery | None) -> int:
        return self._delete("history", OF_MEMORIES, ids, query)

    def _select(self, query: str, *parameters: str) -> list[dict[str, Any]]:
        with self._connect() as connection:
            return _dicts(connection.execute(query, parameters))

    def _delete(self, table: str, where: str, ids: Collection[str], query: SubjectQuery | None) -> int:
        """Delete rows with their marks, and keep what a search for their bytes needs."""
        if not ids:
            return 0
        values = [json.dumps([*ids])]
        with self._connect() as connection, _writing(connection):
            if not (rows := _dicts(connection.execute(f"SELECT * FROM {table} WHERE {where}", values))):
                return 0
            if self._residue and self._zeroes_deletes:
                traces = _traces(query) if query else None
                if traces and table == "history":
                    traces.note_versions(rows)
                elif traces:
                    traces.note_turns(rows)
                    # An unwrapped client may have evicted turns without zeroing them, and their text is lost.
                    traces = traces if all(marks.on(connection, ids).values()) else None
                self._residue.owe(connection, traces)
                with suppress(sqlite3.OperationalError):
                    deletes.discount_own(connection)
            connection.execute(f"DELETE FROM {table} WHERE {where}", values)
            if query and indexes.is_large(connection):
                marks.remove(connection, ids)
            else:
                marks.sweep(connection)
            return len(rows)


def _traces(query: SubjectQuery) -> Traces:
    traces: Traces = query.kept.setdefault(Traces, Traces())
    traces.ids = {each.id for each in query.known - query.under_other_ids}
    return traces


def _dicts(cursor: sqlite3.Cursor) -> list[dict[str, Any]]:
    columns = [column[0] for column in cursor.description]
    return [dict(zip(columns, row, strict=True)) for row in cursor]


@contextmanager
def _writing(connection: sqlite3.Connection) -> Iterator[None]:
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


def _version(memory_id: str, updated_at: str) -> ObjectId:
    return ObjectId("version", f"{as_minted(memory_id)}/{updated_at}")


def _versions(rows: list[dict[str, Any]]) -> set[ObjectId]:
    return {_version(row["memory_id"], row["updated_at"]) for row in rows if row["event"] == "UPDATE"}


def _nobodys(kind: str, ids: Iterable[str]) -> Attribution:
    return Attribution(set(), set(ids))

"""The adapter for `mem0.Memory` and `AsyncMemory`.

Mem0's own `delete_all` leaves the history, the chat turns, often the entities, and the bytes of deleted
rows. Reaching those copies means using Mem0's internals, so only a tested version is accepted.
"""

import inspect
import re
import sqlite3
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from ...calls import Call, Effect, ObjectId, Outcome, Status, as_minted
from ...copies import Attribute, CopyClass, Doubt, ReadResult, SubjectQuery, UnclaimedRow
from ...loop import HomeLoop
from ...methods import Arguments, MethodStore, content
from ...store import NOT_COVERED, Owners, UnsupportedStore
from .. import files
from ..history import History
from . import signing_in, vectors
from .embedded import EmbeddedQdrant

_TESTED_VERSION = re.compile(r"2\.2\.[1-9]\d*")
_SCOPE = ("user_id", "agent_id", "run_id")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_MAX_LOOKUPS_BY_ID = 100

EFFECTS = {
    **dict.fromkeys(("get", "get_all", "search", "history", "close", "from_config", "chat"), Effect.READ),
    "add": Effect.WRITE,
    "update": Effect.UPDATE,
    "delete": Effect.DELETE,
    "delete_all": Effect.DELETE_SUBJECT,
    "reset": Effect.RESET,
}


class Mem0Library(MethodStore):
    kind = default_name = "mem0"
    effects = EFFECTS
    delete_leaves_copies = True
    memory_not_covered = ("raw_chat_turns",)

    def __init__(self, client: Any) -> None:
        super().__init__(client)
        self.version = str(sys.modules["mem0"].__version__)
        if not _TESTED_VERSION.fullmatch(self.version):
            raise UnsupportedStore(
                f"Quietus has not been tested with mem0ai {self.version}, and other versions delete too "
                "little or too much: install 'mem0ai>=2.2.1,<2.3'"
            )
        self.loop = HomeLoop() if inspect.iscoroutinefunction(client.delete_all) else None
        self._provider, self._config = client.config.vector_store.provider, client.config.vector_store.config
        self._collections = [client.collection_name, f"{client.collection_name}_entities"]
        # Neither refers to this object: a cycle would keep a dropped client's files locked.
        connect, live = partial(_own_connection, client), partial(_live, client)
        with connect() as connection:
            file = connection.execute("PRAGMA database_list").fetchone()[2]
        self._history = History.at(Path(file), live) if file else History(None, connect, live)
        self.replica, self.volatile = self._history.identity(), not file
        if embedded := self._embedded:
            self.location = f"{embedded.identity()}/{client.collection_name}"
        else:
            self.location = vectors.address(self._provider, self._config)
        self._sign_in()
        self.location_is_identity, self.lists_completely = bool(embedded), self._provider in vectors.TESTED
        on_server = not embedded and not self._foreign_files
        self.not_covered = (*NOT_COVERED, "rows_without_a_user", *["database_server_storage"] * on_server)

    def normalize_subject(self, subject: str) -> str:
        return subject.strip()

    def describe(self, method: str, given: Arguments, defaults: Arguments) -> Call:
        effect, arguments = self.effect(method), {**defaults, **given}
        scope = {
            key: self.normalize_subject(str(arguments[key]))
            for key in _SCOPE
            if arguments.get(key) is not None
        }
        subjects = (scope["user_id"],) if scope.get("user_id") else ()
        if effect is Effect.DELETE_SUBJECT and (len(scope) > 1 or not subjects):
            # A delete with no user also reaches rows added while it runs, and copies them to the history.
            return Call(
                method,
                Effect.DELETE,
                subjects,
                anybody=not subjects,
                selection=scope,
                wildcard="*" in subjects,
            )
        by_id = effect is not Effect.WRITE and "memory_id" in given
        objects = (ObjectId("memory", str(given["memory_id"])),) if by_id else ()
        anybody = effect in (Effect.RESET, Effect.UNCLASSIFIED) and not subjects and not objects
        body = content(given) if effect.adds else b""
        return Call(method, effect, subjects, objects, body, anybody, wildcard="*" in subjects)

    def outcome(self, call: Call, answer: Any) -> Outcome:
        if call.effect is Effect.RESET:
            EmbeddedQdrant.behind(self.client.vector_store)  # A reset may make a new, unlocked client.
            self._sign_in()
        return super().outcome(call, answer)

    def owners(self, objects: Collection[ObjectId]) -> Owners:
        rows = {obj: self.client.vector_store.get(vector_id=obj.id) for obj in objects}
        return {obj: _owner(row.payload) for obj, row in rows.items() if row}

    def everyone(self, deadline: float) -> Collection[str] | None:
        rows = vectors.listing(self.client.vector_store, None)
        if not rows and self._provider not in vectors.TESTED:
            raise ConnectionError("this backend answers a failed listing with an empty one")
        self._history.mark_live(rows, [key for key, row in rows.items() if not _owner(row)])
        return set(filter(None, map(_owner, rows.values())))

    def reach(self, call: Call) -> Owners:
        scope = call.selection
        if not isinstance(scope, dict) or not scope or not all(scope.values()):
            return {}  # Mem0 will refuse it.
        rows = vectors.listing(self.client.vector_store, scope)
        return {ObjectId("memory", key): _owner(row) for key, row in rows.items()}

    def made_here(self, objects: Collection[ObjectId]) -> Collection[ObjectId]:
        return self._history.made_here(objects)

    def has_own_copies(self) -> bool:
        return self._history.has_rows()

    def add(self, text: Any, subject: str, **options: Any) -> Any:
        return self.client.add(text, user_id=subject, **options)

    def add_verbatim(self, text: str, subject: str) -> Any:
        return self.add(text, subject, infer=False)

    def search(self, query: Any, subject: str, **options: Any) -> Any:
        filters = {**(options.pop("filters", None) or {}), "user_id": subject}
        return self.client.search(query, filters=filters, **options)

    def copies(self) -> Sequence[CopyClass]:
        return [
            CopyClass(
                "memories", partial(self._find, "memory"), partial(self._purge, "memory"), gives_ids=True
            ),
            *self._history.copies(),
            CopyClass("entities", partial(self._find, "entity"), partial(self._purge, "entity")),
            CopyClass("file_bytes", self._find_bytes, self._scrub, residue=True),
        ]

    def delete(self, query: SubjectQuery) -> Outcome:
        if self._provider in vectors.TESTED or self._filters_exactly(query.subject):
            # With entities in place, Mem0 lists them all and embeds their names again for each memory.
            self._purge("entity", query)
            self.resolve(self.client.delete_all(user_id=query.subject))
        else:
            for memory_id in self._rows("memory", query):
                self.resolve(self.client.delete(memory_id))
        return Outcome(Status.APPLIED)

    def memory_copies(self) -> Sequence[CopyClass]:
        return [
            CopyClass("memories", self._find_selected),
            CopyClass("history", self._history.find_selected_versions, self._history.purge_versions),
            CopyClass("entities", self._find_links, self._unlink),
            CopyClass("file_bytes", self._find_bytes, self._scrub, residue=True),
        ]

    def delete_memories(self, query: SubjectQuery) -> Outcome:
        for memory_id in self._selected_memories(query):
            self.resolve(self.client.delete(memory_id))
        return Outcome(Status.APPLIED)

    def purge_orphans(self, attribute: Attribute) -> int:
        if not self._listing_works("memory", may_write=True):
            raise ConnectionError(
                "the vector store may be hiding failed reads: live memories would look gone"
            )
        return self._history.purge_orphans(attribute)

    def unclaimed(self, query: SubjectQuery) -> Sequence[UnclaimedRow]:
        return self._history.unclaimed(query)

    def claim(self, subject: str, rows: Collection[UnclaimedRow], *, ours: bool) -> None:
        self._history.claim(subject, rows, ours=ours)

    def _sign_in(self) -> None:
        collection = signing_in.collection_of(self.client, self.location, embedded=bool(self._embedded))
        self._history.sign_in(collection, partial(_own_connection, self.client))

    @property
    def _embedded(self) -> EmbeddedQdrant | None:
        return EmbeddedQdrant.behind(self.client.vector_store)

    @cached_property
    def _foreign_files(self) -> list[Path] | None:
        """The paths of an embedded backend other than Qdrant, which Quietus can search but not rewrite.

        None if the backend is Qdrant or a server.
        """
        if self._provider == "langchain":
            return []
        url = str(getattr(self._config, "url", None))
        path = getattr(self.client.vector_store, "path", None) or getattr(self._config, "path", None)
        path = url if url.endswith(".db") else path
        on_server = self._provider in vectors.TESTED or getattr(self._config, "host", None)
        return [Path(path).resolve()] if path and not on_server else None

    def _collection(self, kind: str) -> str:
        return str(self._collections[kind == "entity"])

    def _vector_store(self, kind: str) -> Any:
        """Return the vector store for a kind, or None if opening it would create the entity collection."""
        if kind == "memory":
            return self.client.vector_store
        if self._provider == "qdrant" and not self.client.vector_store.client.collection_exists(
            self._collection(kind)
        ):
            return None
        return self.client.entity_store

    def _rows(self, kind: str, query: SubjectQuery) -> vectors.Payloads:
        vector_store, embedded = self._vector_store(kind), self._embedded
        rows = vectors.rows_of(vector_store, self._provider, query.subject) if vector_store else {}
        return {**embedded.stored(self._collection(kind), query.subject), **rows} if embedded else rows

    def _find(self, kind: str, query: SubjectQuery) -> ReadResult:
        rows, doubt = self._rows(kind, query), None
        if not rows and self._provider not in vectors.TESTED:
            doubt = None if self._listing_works(kind, may_write=query.may_write) else Doubt.HIDDEN_ERRORS
            rows = self._rows(kind, query)
        objects = [ObjectId(kind, key) for key in rows]
        if kind == "memory":
            objects += self._history.updates_made_elsewhere(rows)
        return ReadResult([{"id": key, **row} for key, row in rows.items()], objects, doubt)

    def _selected_memories(self, query: SubjectQuery) -> vectors.Payloads:
        """Fetch the selected memories by id. Only UUIDs are asked for: some backends raise on other ids."""
        ids = filter(_UUID.fullmatch, set(map(as_minted, query.ids("memory"))))
        rows = {key: self.client.vector_store.get(vector_id=key) for key in ids}
        return {key: row.payload or {} for key, row in rows.items() if row}

    def _find_selected(self, query: SubjectQuery) -> ReadResult:
        rows = self._selected_memories(query)
        objects = [*(ObjectId("memory", key) for key in rows), *self._history.updates_made_elsewhere(rows)]
        trusted = rows or self._listing_works("memory", may_write=True)
        return ReadResult(list(rows), objects, None if trusted else Doubt.HIDDEN_ERRORS)

    def _linked(self, query: SubjectQuery) -> vectors.Payloads:
        if not (entities := self._vector_store("entity")):
            return {}
        rows = self._rows("entity", query) if query.subject else vectors.listing(entities, None)
        ids = query.ids("memory")
        return {key: row for key, row in rows.items() if ids.intersection(row.get("linked_memory_ids") or ())}

    def _find_links(self, query: SubjectQuery) -> ReadResult:
        rows = self._linked(query)
        trusted = rows or self._listing_works("entity", may_write=True)
        return ReadResult(list(rows), (), None if trusted else Doubt.HIDDEN_ERRORS)

    def _unlink(self, query: SubjectQuery) -> None:
        """Remove the selected memories from each entity, and delete an entity that no other memory cites."""
        entities, ids = self._vector_store("entity"), query.ids("memory")
        for key, row in self._linked(query).items():
            if others := [each for each in row["linked_memory_ids"] if each not in ids]:
                vector = self.client.embedding_model.embed(row["data"], "update")
                entities.update(vector_id=key, vector=vector, payload={**row, "linked_memory_ids": others})
            else:
                entities.delete(vector_id=key)

    def _listing_works(self, kind: str, *, may_write: bool) -> bool:
        embed = partial(self.client.embedding_model.embed, "quietus", "add") if may_write else None
        return self._provider in vectors.TESTED or vectors.can_list(self._vector_store(kind), embed)

    def _purge(self, kind: str, query: SubjectQuery) -> None:
        vector_store = self._vector_store(kind)
        for key in vectors.rows_of(vector_store, self._provider, query.subject) if vector_store else ():
            query.known.add(ObjectId(kind, key))
            vector_store.delete(vector_id=key)
        if embedded := self._embedded:
            embedded.remove(self._collection(kind), query.subject)

    def _filters_exactly(self, subject: str) -> bool:
        """Return whether a listing by user shows only this subject.

        Otherwise `delete_all` would take other people's memories.
        """
        rows = vectors.listing(self.client.vector_store, {"user_id": subject})
        return all(_owner(row) == subject for row in rows.values())

    def _find_bytes(self, query: SubjectQuery) -> ReadResult:
        ids = {obj.id for obj in query.known}
        holding = ["history"] if self._history.holds(ids) else []
        if embedded := self._embedded:
            return ReadResult(holding + embedded.holding(self._collections, ids))
        if self._foreign_files is None:
            return ReadResult(holding)
        paths = [path for top in self._foreign_files for path in (top, *top.rglob("*")) if path.is_file()]
        return ReadResult(
            holding + [path.name for path in paths if files.holds(path, ids)], (), Doubt.UNSCRUBBED_FILES
        )

    def _scrub(self, query: SubjectQuery) -> None:
        self._history.scrub()
        if embedded := self._embedded:
            embedded.scrub(self._collections)


@contextmanager
def _own_connection(client: Any) -> Iterator[sqlite3.Connection]:
    with client.db._lock:
        yield client.db.connection


def _live(client: Any, ids: set[str]) -> set[str]:
    vector_store = client.vector_store
    listed = (
        ids & vectors.listing(vector_store, None, 2 * len(ids)).keys()
        if len(ids) > _MAX_LOOKUPS_BY_ID
        else set()
    )
    return listed | {key for key in ids - listed if vector_store.get(vector_id=key)}


def _owner(payload: dict[str, Any] | None) -> str | None:
    owner = (payload or {}).get("user_id")
    return None if owner is None else str(owner)

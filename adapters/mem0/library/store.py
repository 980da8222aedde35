"""The adapter for `mem0.Memory` and `AsyncMemory`.

Mem0's own `delete_all` leaves the history, the chat turns, often the entities, and the bytes of deleted
rows. Reaching those copies means using Mem0's internals, so only a tested version is accepted.
"""

import inspect
import re
import sqlite3
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from ...calls import Call, Effect, ObjectId, Outcome, Status, as_minted
from ...copies import Attribute, Control, CopyClass, Doubt, FetchedRow, ReadResult, SubjectQuery, UnclaimedRow
from ...loop import HomeLoop
from ...methods import UNNAMED, Arguments, MethodStore, content, id_text, is_id
from ...store import NOT_COVERED, InMemory, Owners, UnsupportedStore
from .. import files
from ..history import History
from . import backend, marker, signing_in, vectors
from .controls import Controls
from .embedded import EmbeddedQdrant
from .parts import Parts, ReplacedPartsError

_TESTED_VERSION = re.compile(r"2\.2\.[1-9]\d*")
_SCOPE = ("user_id", "agent_id", "run_id")
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_MAX_LOOKUPS_BY_ID = 100
_SURVEY_PAGES = (20, 1000, 8000)
_KINDS = ("memory", "entity")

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
    delete_leaves_copies = gets_by_id = deletes_by_id = prints_ids = True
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
        self._parts = Parts(client, reset_reconnects=bool(self.loop))
        settings, vector_store = client.config.vector_store, client.vector_store
        self._provider = backend.name_of(vector_store, settings.provider)
        self.lists_completely = backend.is_exact(vector_store)
        self._controls = {kind: Controls(partial(_control_vector, client)) for kind in _KINDS}
        self._collections = [client.collection_name, f"{client.collection_name}_entities"]
        # Neither refers to this object: a cycle would keep a dropped client's files locked.
        connect, live = partial(_own_connection, client), partial(_live, client)
        file = self._parts.history_file
        self._history = History.at(file, live) if file else History(None, connect, live)
        self.replica, self.volatile = self._history.identity(), not file
        if embedded := self._embedded:
            self.location = f"{embedded.identity()}/{client.collection_name}"
        else:
            self.location = vectors.address(settings.provider, settings.config)
        self._sign_in()
        self.location_is_identity = bool(embedded)
        is_pgvector = self._provider == "pgvector" and hasattr(vector_store, "connection_pool")
        self._was_reachable = not is_pgvector or marker.is_reachable(vector_store)
        self.marker = marker.establish(vector_store) if is_pgvector and self._was_reachable else None
        self._foreign_files = backend.local_files(vector_store, settings.provider, settings.config)
        """Where a backend that is not on a server may keep files. Quietus can rewrite only Qdrant's."""
        on_server = not embedded and self._foreign_files is None
        if not on_server or self.volatile:
            self.in_memory = InMemory.OWN_WRITES if on_server else InMemory.ALL_ROWS
        self.not_covered = (*NOT_COVERED, "rows_without_a_user", *["database_server_storage"] * on_server)

    def has_moved(self) -> bool:
        return self._parts.history_has_moved() or self._parts.vectors_have_moved()

    def normalize_subject(self, subject: str) -> str:
        return subject.strip()

    def describe(self, method: str, given: Arguments, defaults: Arguments) -> Call:
        effect, arguments = self.effect(method), {**defaults, **given}
        scope = {key: _as_stored(arguments[key]) for key in _SCOPE if arguments.get(key) is not None}
        subjects = (scope["user_id"],) if scope.get("user_id") else ()
        by_id = effect is not Effect.WRITE and "memory_id" in given
        objects = (ObjectId("memory", id_text(given["memory_id"])),) if by_id else ()
        body = content(given) if effect.adds else b""
        if not self._can_read(method, given, arguments):
            effect = Effect.DELETE if effect is Effect.DELETE_SUBJECT else effect
            return Call(method, effect, subjects, objects, body, anybody=True, wildcard="*" in subjects)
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
        anybody = effect in (Effect.RESET, Effect.UNCLASSIFIED) and not subjects and not objects
        return Call(method, effect, subjects, objects, body, anybody, wildcard="*" in subjects)

    def _can_read(self, method: str, given: Arguments, arguments: Arguments) -> bool:
        """Whether the arguments say whose data a call touches. An override may find that elsewhere."""
        effect, foreign = self.effect(method), self.foreign_arguments(method, given, "mem0")
        if UNNAMED in given or (foreign and effect.destroys):
            return False
        if effect in (Effect.UPDATE, Effect.DELETE):
            key = given.get("memory_id")
            return key is not None and (foreign is None or bool(_UUID.fullmatch(as_minted(id_text(key)))))
        user = arguments.get("user_id")
        return foreign is None or (user is not None and is_id(user))

    def outcome(self, call: Call, answer: Any) -> Outcome:
        if call.effect is Effect.RESET:
            EmbeddedQdrant.behind(self.client.vector_store)  # A reset may make a new, unlocked client.
            if not self.has_moved():
                self._sign_in()
        return super().outcome(call, answer)

    def owners(self, objects: Collection[ObjectId]) -> Owners:
        rows = {obj: self.client.vector_store.get(vector_id=obj.id) for obj in objects}
        return {obj: _owner(row.payload) for obj, row in rows.items() if row}

    def get_object(self, object_id: ObjectId) -> FetchedRow | None:
        if (row := self._get(object_id)) is None:
            return None
        # An untested backend may have left the user out of its answer.
        owner = _owner(row) or ("" if self.lists_completely else None)
        return FetchedRow({"id": object_id.id, **row}, owner)

    def delete_object(self, object_id: ObjectId) -> bool:
        """Delete from the backend itself, since Mem0's `delete` would copy the text to the history."""
        if self._get(object_id) is None:
            return False
        self._vector_store(object_id.kind).delete(vector_id=object_id.id)
        return True

    def has_older_rows(self, attribute: Attribute) -> bool | None:
        """Look through the first rows. If there are more than that, older ones are not ruled out."""
        if not self._was_reachable:
            return None
        for size in _SURVEY_PAGES:
            rows = vectors.page(self.client.vector_store, None, size)
            owned = [key for key, row in vectors.without_controls(rows).items() if _owner(row)]
            if owned and attribute("memory", owned).unowned:
                return True
            if len(rows) < size:
                return False if rows or self.lists_completely else None
        return True

    def everyone(self, deadline: float) -> Collection[str] | None:
        rows = vectors.listing(self._vector_store("memory"), None)
        if not rows and not self.lists_completely:
            raise ConnectionError("this backend answers a failed listing with an empty one")
        if self.has_moved():
            raise ReplacedPartsError
        rows = vectors.without_controls(rows)
        self._history.mark_live(rows, [key for key, row in rows.items() if not _owner(row)])
        return set(filter(None, map(_owner, rows.values()))) | self._history.users()

    def reach(self, call: Call) -> Owners:
        scope = call.selection
        if not isinstance(scope, dict) or not scope or not all(scope.values()):
            return {}  # Mem0 will refuse it.
        rows = vectors.without_controls(vectors.listing(self.client.vector_store, scope))
        return {ObjectId("memory", key): _owner(row) for key, row in rows.items()}

    def made_here(self, objects: Collection[ObjectId]) -> Collection[ObjectId]:
        return () if self._parts.history_has_moved() else self._history.made_here(objects)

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
        return self._in_place(
            self._vector_class("memories", "memory"),
            *self._history.copies(),
            self._vector_class("entities", "entity"),
            CopyClass("file_bytes", self._find_bytes, self._scrub, residue=True),
        )

    def delete(self, query: SubjectQuery) -> Outcome:
        for kind in () if self.lists_completely else _KINDS:
            with suppress(Exception):  # The read-back then says that the listing is not shown to work.
                if query.ids(kind):
                    self._controls[kind].leave_witness(self._vector_store(kind))
        # With entities in place, Mem0 lists them all and embeds their names again for each memory.
        if self.lists_completely:
            self._purge("entity", query)
        else:
            with suppress(Exception):  # They are purged again before they are read back.
                self._purge("entity", query)
        if self.has_moved():  # Mem0's own delete would copy the text to a history that Quietus cannot read.
            self._purge("memory", query)
        elif self.lists_completely or self._filters_exactly(query.subject):
            self.resolve(self.client.delete_all(user_id=query.subject))
        else:
            _for_each(lambda key: self.resolve(self.client.delete(key)), self._rows("memory", query))
        return Outcome(Status.APPLIED)

    def memory_copies(self) -> Sequence[CopyClass]:
        return self._in_place(
            CopyClass("memories", self._find_selected),
            CopyClass("history", self._history.find_selected_versions, self._history.purge_versions),
            CopyClass("entities", self._find_links, self._unlink),
            CopyClass("file_bytes", self._find_bytes, self._scrub, residue=True),
        )

    def delete_memories(self, query: SubjectQuery) -> Outcome:
        for memory_id in self._selected_memories(query):
            if self.has_moved():
                self.delete_object(ObjectId("memory", memory_id))
            else:
                self.resolve(self.client.delete(memory_id))
        return Outcome(Status.APPLIED)

    def purge_orphans(self, attribute: Attribute) -> int:
        if self._parts.history_has_moved() or self._vectors_have_moved():
            raise UnsupportedStore("its parts have been replaced, so live memories would look gone")
        if not self._listing_works("memory"):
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

    def _in_place(self, *classes: CopyClass) -> list[CopyClass]:
        """Return the classes, each with a doubt on its reads if the copies are no longer where it looks."""
        return [
            replace(
                copy,
                find=partial(self._find_in_place, copy),
                purge=partial(self._purge_in_place, copy.purge) if copy.purge else None,
            )
            for copy in classes
        ]

    def _purge_in_place(self, purge: Callable[[SubjectQuery], None], query: SubjectQuery) -> None:
        """Purge nothing beside another vector store: it would say which history rows are the subject's."""
        if not self._vectors_have_moved():
            purge(query)

    def _find_in_place(self, copy: CopyClass, query: SubjectQuery) -> ReadResult:
        try:
            result = copy.find(query)
        except ReplacedPartsError:
            return ReadResult(doubt=Doubt.REPLACED_PARTS)
        except Exception:
            if copy.gives_ids or not self.has_moved():
                raise
            result = ReadResult()
        return replace(result, doubt=Doubt.REPLACED_PARTS) if self.has_moved() else result

    def _vectors_have_moved(self) -> bool:
        """As the parts say, or as the server does: a login may come to reach another schema."""
        return self._parts.vectors_have_moved() or (
            self.marker is not None and marker.read(self.client.vector_store) != self.marker
        )

    def _vector_class(self, name: str, kind: str) -> CopyClass:
        controls = self._controls[kind]
        control = Control(
            lambda query, key: controls.plant(self._vector_store(kind), query.subject, key),
            lambda key: controls.remove(self._vector_store(kind), key),
        )
        return CopyClass(
            name,
            partial(self._find, kind),
            partial(self._purge, kind),
            gives_ids=kind == "memory",
            control=None if self.lists_completely else control,
        )

    def _collection(self, kind: str) -> str:
        return str(self._collections[kind == "entity"])

    def _vector_store(self, kind: str) -> Any:
        """Return the vector store for a kind, or None if opening it would create the entity collection."""
        if self._vectors_have_moved():
            raise ReplacedPartsError
        if kind == "memory":
            return self.client.vector_store
        if self._provider == "qdrant" and self.lists_completely and self.client._entity_store is None:
            exists = self.client.vector_store.client.collection_exists(self._collection(kind))
            return self.client.entity_store if exists else None
        return self.client.entity_store

    def _get(self, object_id: ObjectId) -> dict[str, Any] | None:
        if object_id.kind not in _KINDS:
            raise NotImplementedError
        vector_store = self._vector_store(object_id.kind)
        row = vector_store.get(vector_id=object_id.id) if vector_store else None
        return (row.payload or {}) if row else None

    def _listed(self, kind: str, query: SubjectQuery) -> vectors.Payloads:
        """Return the subject's rows, and the control rows that bear their id."""
        vector_store, embedded = self._vector_store(kind), self._embedded
        rows = vectors.rows_of(vector_store, self._provider, query.subject) if vector_store else {}
        return {**embedded.stored(self._collection(kind), query.subject), **rows} if embedded else rows

    def _rows(self, kind: str, query: SubjectQuery) -> vectors.Payloads:
        return vectors.without_controls(self._listed(kind, query))

    def _find(self, kind: str, query: SubjectQuery) -> ReadResult:
        listed, doubt = self._listed(kind, query), None
        if not listed and not self.lists_completely:
            works = not self._controls[kind].awaits(query.subject) and self._listing_works(kind, query)
            listed = self._listed(kind, query) if works else {}
            doubt = None if works else Doubt.HIDDEN_ERRORS
        rows = vectors.without_controls(listed)
        self._controls[kind].listed(controls := [key for key in listed if key not in rows])
        objects = [ObjectId(kind, key) for key in rows]
        if kind == "memory":
            objects += self._history.updates_made_elsewhere(rows)
        return ReadResult([{"id": key, **row} for key, row in rows.items()], objects, doubt, controls)

    def _selected_memories(self, query: SubjectQuery) -> vectors.Payloads:
        """Fetch the selected memories by id. Only UUIDs are asked for: some backends raise on other ids."""
        ids = filter(_UUID.fullmatch, set(map(as_minted, query.ids("memory"))))
        vector_store = self._vector_store("memory")
        rows = {key: vector_store.get(vector_id=key) for key in ids}
        return {key: row.payload or {} for key, row in rows.items() if row}

    def _find_selected(self, query: SubjectQuery) -> ReadResult:
        rows = self._selected_memories(query)
        objects = [*(ObjectId("memory", key) for key in rows), *self._history.updates_made_elsewhere(rows)]
        trusted = rows or self._listing_works("memory", query)
        return ReadResult(list(rows), objects, None if trusted else Doubt.HIDDEN_ERRORS)

    def _linked(self, query: SubjectQuery) -> vectors.Payloads:
        if not (entities := self._vector_store("entity")):
            return {}
        rows = self._rows("entity", query) if query.subject else vectors.listing(entities, None)
        ids = query.ids("memory")
        return {key: row for key, row in rows.items() if ids.intersection(row.get("linked_memory_ids") or ())}

    def _find_links(self, query: SubjectQuery) -> ReadResult:
        rows = self._linked(query)
        trusted = rows or self._listing_works("entity", query)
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

    def _listing_works(self, kind: str, query: SubjectQuery | None = None) -> bool:
        may_write, deadline = (query.may_write, query.deadline) if query else (True, None)
        return self.lists_completely or self._controls[kind].listing_works(
            self._vector_store(kind), may_write=may_write, deadline=deadline
        )

    def _purge(self, kind: str, query: SubjectQuery) -> None:
        vector_store = self._vector_store(kind)
        rows = vectors.rows_of(vector_store, self._provider, query.subject) if vector_store else {}
        if query.subject in self._controls[kind].blind_to:
            with suppress(Exception):  # A backend may cut this listing short, so it proves nothing anyway.
                everything = vectors.listing(vector_store, None)
                rows |= {key: row for key, row in everything.items() if _owner(row) == query.subject}
        rows = vectors.without_controls(rows)
        query.known.update(ObjectId(kind, key) for key in rows)
        _for_each(lambda key: vector_store.delete(vector_id=key), rows)
        if embedded := self._embedded:
            embedded.remove(self._collection(kind), query.subject)

    def _filters_exactly(self, subject: str) -> bool:
        """Return whether a listing by user shows only this subject's memories.

        Otherwise `delete_all` would take other people's, or write the history of a control row.
        """
        rows = vectors.listing(self._vector_store("memory"), {"user_id": subject})
        return all(_owner(row) == subject and not vectors.is_control(row) for row in rows.values())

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
        if not self._parts.history_has_moved():
            self._history.scrub()
        if embedded := self._embedded:
            embedded.scrub(self._collections)


@contextmanager
def _own_connection(client: Any) -> Iterator[sqlite3.Connection]:
    with client.db._lock:
        yield client.db.connection


def _control_vector(client: Any) -> list[float]:
    vector: list[float] = client.embedding_model.embed("quietus", "add")
    return vector


def _for_each(delete: Callable[[str], object], keys: Collection[str]) -> None:
    """Try every key, then raise the first error. A listing that lags may show a row that has gone."""
    errors = []
    for key in keys:
        try:
            delete(key)
        except Exception as error:
            errors.append(error)
    if errors:
        raise errors[0]


def _live(client: Any, ids: set[str]) -> set[str]:
    vector_store = client.vector_store
    listed = (
        ids & vectors.listing(vector_store, None, 2 * len(ids)).keys()
        if len(ids) > _MAX_LOOKUPS_BY_ID
        else set()
    )
    return listed | {key for key in ids - listed if vector_store.get(vector_id=key)}


def _as_stored(entity_id: object) -> str:
    """Return a user's, agent's or run's id as Mem0 stores it. It calls `str` only on what is no string."""
    return id_text(entity_id.strip()) if isinstance(entity_id, str) else str(entity_id).strip()


def _owner(payload: dict[str, Any] | None) -> str | None:
    owner = (payload or {}).get("user_id")
    return None if owner is None else str(owner)

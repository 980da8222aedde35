"""Everyone's memories, versions, chat turns and entities in the Mem0 library, opened if they are sealed.

A version is never removed, only rewritten: its row is what shows which replica made the memory.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ...calls import as_minted
from ...copies import Attribute, Doubt, RowForm
from ...rights.scanning import RowKind, Scanning, TextRow
from .. import scopes
from ..backends import vectors
from ..backends.base import Backend
from ..history import History
from ..marks import Whose
from ..sealing import rows
from ..sealing.cipher import Cipher, key_id_in
from ..sealing.rows import TEXT_FIELDS, TURN_COLUMNS, VERSION_COLUMNS, Row
from ..sealing.store import Mem0Sealing
from .collections import Collections
from .parts import Parts

_NO_METADATA = {
    *TEXT_FIELDS,
    *scopes.SCOPE_FIELDS,
    *("id", "role", "attributed_to", "created_at", "updated_at", "expiration_date", "memory_type"),
    *("linked_memory_ids", "entity_type", "unreadable"),
}
_IN_HISTORY_FILE = (RowKind.VERSION, RowKind.TURN)


class Mem0Scanning(Scanning):
    def __init__(
        self,
        backend: Backend,
        collections: Collections,
        history: History,
        sealing: Mem0Sealing,
        parts: Parts,
        *,
        has_graph: bool,
        escapes_scopes: bool,
    ) -> None:
        self._backend, self._collections, self._history = backend, collections, history
        self._sealing, self._parts = sealing, parts
        self._has_graph, self._escapes_scopes = has_graph, escapes_scopes

    def classes(self) -> Sequence[str]:
        entities, graph = ["entities"] * self._collections.has_entities, ["graph"] * self._has_graph
        return ["memories", "history", "messages", *entities, *graph]

    def pages(self, copy: str) -> Iterator[Iterable[TextRow]]:
        if copy in ("history", "messages"):
            read = self._version if copy == "history" else self._turn
            yield from (map(read, page) for page in self._history.pages(copy))
        elif copy != "graph":
            kind = RowKind.MEMORY if copy == "memories" else RowKind.ENTITY
            if vector_store := self._collections.vector_store(_collection(kind)):
                for page in map(vectors.without_controls, self._backend.pages(vector_store)):
                    yield [self._payload(kind, copy, key, stored) for key, stored in page.items()]

    def doubt(self, copy: str) -> Doubt | None:
        if self._parts.history_has_moved() or self._collections.have_moved():
            return Doubt.REPLACED_PARTS
        if copy == "graph":
            return Doubt.NO_READ_BACK
        is_exact = self._backend.lists_exactly
        return Doubt.HIDDEN_ERRORS if copy in ("memories", "entities") and not is_exact else None

    def own(self, rows: Sequence[TextRow], attribute: Attribute) -> list[TextRow]:
        if not rows or rows[0].kind not in _IN_HISTORY_FILE:
            return list(rows)
        marked = [str(each.stored.get("memory_id") or each.id) for each in rows]
        whose = self._history.attributor(attribute).collection_of(set(marked))
        return [
            row if whose[key] is Whose.OURS else row._replace(can_change=False, doubt=Doubt.UNCLAIMED)
            for key, row in zip(marked, rows, strict=True)
            if whose[key] is not Whose.OTHERS
        ]

    def rewrite(self, row: TextRow, texts: Mapping[str, Any], metadata: Mapping[str, Any]) -> None:
        if row.kind is RowKind.MEMORY:
            self._replace_metadata(row, metadata)
            return
        stored, is_turn = row.stored, row.kind is RowKind.TURN
        context = (
            rows.turn_context(stored["session_scope"])
            if is_turn
            else rows.version_context(stored["memory_id"])
        )
        new = dict(stored)
        for name in (name for name in texts if texts[name] != row.texts[name]):
            new[name] = rows.seal_columns(self._cipher(stored[name]), texts, [name], context)[name]
        self._history.rewrite(row.copy, list(texts), [(stored, new)])

    def remove(self, row: TextRow) -> None:
        if row.kind is RowKind.TURN:
            self._history.remove("messages", [row.id])
        else:
            self._collections.remove("entity", [row.id])

    def remove_old_bytes(self, changed: Sequence[TextRow]) -> Doubt | None:
        if any(each.kind in _IN_HISTORY_FILE for each in changed):
            self._history.vacuum()
        if all(each.kind in _IN_HISTORY_FILE for each in changed):
            return None
        self._backend.purge_bytes([])
        return None if self._backend.purges_all_bytes else Doubt.UNSCRUBBED_FILES

    def _replace_metadata(self, row: TextRow, metadata: Mapping[str, Any]) -> None:
        """Keep the text and its vector. Mem0's `update` can neither remove a field nor change a speaker."""
        vector_store = self._collections.vector_store("memory")
        if not (stored := self._collections.loaded("memory", [row.id]).get(row.id)):
            return
        vector = [float(each) for each in self._backend.vectors_of(vector_store, [row.id])[row.id]]
        if self._payload(row.kind, row.copy, row.id, stored).metadata != row.metadata:
            return
        keys, cipher = self._sealing.keys, self._cipher(stored.get("data"))
        opened = rows.open_payload(keys, row.id, stored) if keys else stored
        if opened is None:
            return
        payload = {name: value for name, value in opened.items() if name not in row.metadata} | dict(metadata)
        if keys and cipher:
            fields, in_text = keys.settings().fields, self._backend.indexes_text
            payload = rows.seal_payload(cipher, row.id, payload, fields, tokens_in_text=in_text)
        self._backend.replace(vector_store, {row.id: vectors.Whole(vector, payload)})

    def _cipher(self, stored: object) -> Cipher | None:
        """Return the cipher that sealed a text, or None if it is in the clear."""
        if not ((keys := self._sealing.keys) and (key_id := key_id_in(stored))):
            return None
        if not (cipher := rows.cipher_by_id(keys, key_id)):
            raise LookupError("the row's key has been destroyed meanwhile")
        return cipher

    def _opened(self, stored: Row, columns: Sequence[str]) -> tuple[Row, Doubt | None]:
        """A row whose key an erasure has destroyed has no words left."""
        if not (keys := self._sealing.keys):
            is_sealed = any(key_id_in(stored.get(name)) for name in columns)
            return (stored | dict.fromkeys(columns), Doubt.UNREADABLE) if is_sealed else (stored, None)
        opened, form = rows.for_display(keys, stored)
        return opened, Doubt.UNREADABLE if form is RowForm.UNREADABLE else None

    def _payload(self, kind: RowKind, copy: str, key: str, stored: Row) -> TextRow:
        opened, doubt = self._opened({**stored, "id": key}, ("data",))
        ids = {name: opened[name] for name in sorted(scopes.SCOPE_FIELDS) if opened.get(name)}
        return TextRow(
            kind,
            copy,
            key,
            vectors.owner(stored),
            {"data": opened.get("data")},
            {name: value for name, value in opened.items() if name not in _NO_METADATA},
            [key] if kind is RowKind.MEMORY else opened.get("linked_memory_ids") or (),
            "&".join(f"{name}={self._in_scope(str(value))}" for name, value in ids.items()),
            opened.get("created_at"),
            can_change=kind is RowKind.ENTITY or self._backend.can_be_sealed,
            doubt=doubt,
        )

    def _version(self, stored: Row) -> TextRow:
        opened, doubt = self._opened(stored, VERSION_COLUMNS)
        return TextRow(
            RowKind.VERSION,
            "history",
            stored["id"],
            None,
            {name: opened[name] for name in VERSION_COLUMNS} | _filled(stored, "actor_id"),
            {},
            [as_minted(str(stored["memory_id"]))],
            can_change=True,
            doubt=doubt,
            stored=stored,
        )

    def _turn(self, stored: Row) -> TextRow:
        (opened, doubt), scope = self._opened(stored, TURN_COLUMNS), stored["session_scope"] or ""
        return TextRow(
            RowKind.TURN,
            "messages",
            stored["id"],
            scopes.user_of(scope, escaped=self._escapes_scopes),
            {name: opened[name] for name in TURN_COLUMNS} | _filled(stored, "name"),
            {},
            conversation=scope,
            created_at=stored["created_at"],
            can_change=True,
            doubt=doubt,
            stored=stored,
        )

    def _in_scope(self, value: str) -> str:
        return scopes.escape(value) if self._escapes_scopes else value


def _collection(kind: RowKind) -> str:
    return "memory" if kind is RowKind.MEMORY else "entity"


def _filled(stored: Row, column: str) -> Row:
    return {column: stored[column]} if stored.get(column) else {}

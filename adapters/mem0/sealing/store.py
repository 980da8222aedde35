"""The Mem0 library's side of sealing: its marker, its older rows, and opening what an erasure has read."""

import functools
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, Protocol

from ...calls import ObjectId
from ...copies import Attribute, Doubt, ReadResult, RowForm, SubjectQuery, UnclaimedRow
from ...sealing import Converted, Keys, Sealing, SealKey, Survey
from ..backends import vectors
from ..backends.base import Backend
from ..history import History
from . import parts, rows
from .cipher import Cipher, Unreadable, key_id_in
from .older_history import OlderHistory
from .rows import Row

_KINDS = ("memory", "entity")
_SAMPLE = 20
_MEM0S_OWN = {
    *rows.TEXT_FIELDS,
    *("id", "user_id", "agent_id", "run_id", "actor_id", "role", "created_at", "updated_at"),
    *("expiration_date", "linked_memory_ids", "entity_type"),
}


class _Collections(Protocol):
    was_reachable: bool

    def vector_store(self, kind: str) -> Any: ...
    def loaded(self, kind: str, ids: Collection[str]) -> vectors.Payloads: ...
    def remove(self, kind: str, ids: Collection[str]) -> None: ...


class Mem0Sealing(Sealing):
    def __init__(
        self,
        client: Any,
        backend: Backend,
        collections: _Collections,
        history: History,
        *,
        is_before_2: bool,
        escapes_scopes: bool,
    ) -> None:
        self._client, self._backend, self._collections, self._history = client, backend, collections, history
        self._is_before_2, self._escapes_scopes = is_before_2, escapes_scopes

    @property
    def keys(self) -> Keys | None:
        sealer = parts.sealer_of(self._client)
        return sealer.keys if sealer else None

    def why_not(self, fields: Collection[str]) -> str | None:
        if self._is_before_2:
            return "sealing needs Mem0 2.0 or later"
        if own := _MEM0S_OWN.intersection(fields):
            return f"`{min(own)}` is one of Mem0's own fields: leave it out of `seal_fields`"
        if not self._backend.can_be_sealed:
            return (
                f"sealing is not tested on this set-up of {self._backend.name}, which may embed the text "
                "itself or keep a part of a row. Use a backend that the manual's page on sealing lists"
            )
        if metric := self._backend.unfit_metric():
            return f"its index measures by {metric}, which turning a vector changes. Use cosine, dot or L2"
        return None

    def attach(self, keys: Keys) -> None:
        sealer = parts.Sealer(keys, type(self._backend), escapes_scopes=self._escapes_scopes)
        parts.attach(self._client, sealer)

    def detach(self) -> None:
        parts.detach(self._client)

    def marker(self) -> str | None:
        if not self._backend.can_be_sealed:
            return None
        if not self._collections.was_reachable:
            raise ConnectionError
        found = self._backend.get(self._backend.client.vector_store, [vectors.SEAL_MARKER])
        return str(row["ledger"]) if "ledger" in (row := found.get(vectors.SEAL_MARKER, {})) else None

    def set_marker(self, ledger_id: str | None) -> None:
        """The marker is a control row: it has no text and has expired, so Mem0's reads leave it out."""
        if ledger_id is None:
            self._collections.remove("memory", [vectors.SEAL_MARKER])
            return
        payload = vectors.control_payload("quietus-seal", datetime.now(UTC)) | {"ledger": ledger_id}
        vector = list(self._client.embedding_model.embed("quietus", "add"))
        try:
            marker = vectors.Whole(vector, payload)
            self._backend.add(self._backend.client.vector_store, vectors.SEAL_MARKER, marker)
        except Exception:
            if not self.marker():  # Otherwise another replica was first.
                raise

    def has_clear_rows(self) -> bool:
        sample = vectors.without_controls(
            self._backend.page(self._collections.vector_store("memory"), _SAMPLE)
        )
        everything = (row for _, row in self._rows()) if sample else ()
        return any(not key_id_in(row.get("data")) for each in (sample.values(), everything) for row in each)

    def survey(self, keys: Keys, *, seal: bool) -> Survey:
        survey, fields = Survey(), keys.settings().fields
        for each, stored in self._rows():
            try:
                is_dark = rows.open_payload(keys, each.id, stored) is None
            except Unreadable:
                survey.unreadable[each] = vectors.owner(stored)
                continue
            if is_dark:
                survey.dark[each] = key_id_in(stored["data"]) or ""
            elif _is_pending(stored, fields, seal=seal):
                survey.pending.setdefault(vectors.owner(stored), []).append(each)
        return survey

    def convert(self, keys: Keys, objects: Collection[ObjectId], *, seal: bool) -> int:
        fields, key_of, count = keys.settings().fields, functools.cache(keys.for_writing), 0
        for kind in _KINDS:
            stored = self._collections.loaded(kind, [each.id for each in objects if each.kind == kind])
            if not (due := {key: row for key, row in stored.items() if _is_pending(row, fields, seal=seal)}):
                continue
            vector_store = self._collections.vector_store(kind)
            found, new = self._backend.vectors_of(vector_store, due), {}
            for key, row in due.items():
                if converted := self._converted(keys, key, found[key], row, key_of if seal else None):
                    new[key] = converted
            self._backend.replace(vector_store, new)
            count += len(new)
        return count

    def remove(self, objects: Collection[ObjectId]) -> None:
        for kind in _KINDS:
            self._collections.remove(kind, [each.id for each in objects if each.kind == kind])

    def convert_own_copies(self, keys: Keys, attribute: Attribute, *, seal: bool) -> Converted:
        live = functools.partial(self._collections.loaded, "memory")
        converted = OlderHistory(self._history, keys, attribute, live, self._escapes_scopes).convert(
            seal=seal
        )
        if seal and converted.rows:
            self._history.vacuum()
        return converted

    def remove_old_bytes(self) -> None:
        self._history.vacuum()
        self._backend.purge_bytes([])

    def restore_marker(self) -> None:
        """Put back the marker that a reset has removed. If that fails, the next `wrap()` does."""
        with suppress(Exception):
            if (keys := self.keys) and keys.settings().state.seals_writes and not self.marker():
                self.set_marker(keys.ledger_id)

    def opened(self, row_id: str, stored: Row) -> tuple[Row, RowForm]:
        """Return a memory or an entity with its id and its text, or without its text if that cannot open."""
        row, keys = {"id": row_id, **stored}, self.keys
        return rows.for_display(keys, row) if keys else (row, RowForm.CLEAR)

    def as_stored(self, row_id: str, row: vectors.Whole) -> vectors.Whole:
        """Return a row that is in the clear as a write would store it now."""
        keys = self.keys
        return (keys and self._converted(keys, row_id, row.vector, row.payload, keys.for_writing)) or row

    def opened_result(self, result: ReadResult, query: SubjectQuery) -> ReadResult:
        """Open the rows of a copy class, for exports and drift. One that fails to open still counts."""
        if not (keys := self.keys):
            return result
        shown = [rows.for_display(keys, row) if isinstance(row, dict) else (row, None) for row in result.rows]
        forms = {form for _, form in shown if form}
        query.forms.update(forms)
        doubt = result.doubt or (Doubt.UNREADABLE if RowForm.UNREADABLE in forms else None)
        return replace(result, rows=[row for row, _ in shown], doubt=doubt)

    def opened_unclaimed(self, row: UnclaimedRow) -> UnclaimedRow:
        if not (keys := self.keys):
            return row
        if row.copy == "messages":
            shown, _ = rows.for_display(keys, {"session_scope": row.scope, "content": row.text})
            return row._replace(text=shown["content"])
        shown, _ = rows.for_display(keys, {"memory_id": row.id, "new_memory": row.text})
        return row._replace(text=shown["new_memory"])

    def _rows(self) -> Iterator[tuple[ObjectId, Row]]:
        for kind in _KINDS:
            if vector_store := self._collections.vector_store(kind):
                listed = vectors.without_controls(self._backend.listing(vector_store, None))
                yield from ((ObjectId(kind, key), row) for key, row in listed.items())

    def _converted(
        self,
        keys: Keys,
        row_id: str,
        vector: Any,
        stored: Row,
        key_of: Callable[[str | None], SealKey | None] | None,
    ) -> vectors.Whole | None:
        """Return a row under its subject's key, or without `key_of` in the clear. None if it is dark."""
        if (payload := rows.open_payload(keys, row_id, stored)) is None:
            return None
        if key_id := key_id_in(stored.get("data")):
            if not (cipher := rows.cipher_by_id(keys, key_id)):
                return None
            vector = cipher.turn_back(vector)
        if not (key_of and (key := key_of(vectors.owner(stored)))):
            return vectors.Whole([float(each) for each in vector], payload)
        cipher, fields, in_text = Cipher.of(key), keys.settings().fields, self._backend.indexes_text
        sealed = rows.seal_payload(cipher, row_id, payload, fields, tokens_in_text=in_text)
        return vectors.Whole(cipher.turn(vector), sealed)


def _is_pending(stored: Row, fields: Collection[str], *, seal: bool) -> bool:
    is_sealed = bool(key_id_in(stored.get("data")))
    return (not is_sealed or any(name in stored for name in fields)) if seal else is_sealed

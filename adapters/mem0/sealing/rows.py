"""Sealing and opening Mem0's three kinds of row: a vector store's, a version in the history, a chat turn."""

from collections.abc import Collection, Mapping
from typing import Any

from ...calls import as_minted
from ...copies import RowForm
from ...sealing import Keys, UnknownKey
from ..backends import vectors
from .cipher import Cipher, Unreadable, key_id_in

Row = dict[str, Any]

TEXT_FIELDS = ("data", "hash", "text_lemmatized")
VERSION_COLUMNS, TURN_COLUMNS = ("old_memory", "new_memory"), ("content",)
_SEALED_HASH = "sealed"
"""Takes the hash's place, since some backends keep a field that an update leaves out."""


def seal_payload(
    cipher: Cipher, row_id: object, payload: Row, fields: Collection[str], *, tokens_in_text: bool
) -> Row:
    """Return a memory or an entity as it is stored. `tokens_in_text`: the backend's index reads `data`."""
    hidden = {name: payload[name] for name in (*TEXT_FIELDS, *fields) if name in payload}
    stored = {name: value for name, value in payload.items() if name not in hidden}
    stored["data"] = cipher.seal(hidden, _payload_context(row_id, payload))
    if "hash" in hidden or "text_lemmatized" in hidden:  # Mem0 never searches entities by keyword.
        text = str(payload.get("data", ""))
        stored["hash"] = _SEALED_HASH
        stored["text_lemmatized"] = cipher.tokens(str(payload.get("text_lemmatized") or text))
        if tokens_in_text:
            stored["data"] += f" {cipher.tokens(text)}"
    return stored


def open_payload(keys: Keys, row_id: object, stored: Row) -> Row | None:
    """Return a payload as Mem0 wrote it, or None if it is dark."""
    if not (key_id := key_id_in(stored.get("data"))):
        return stored
    if not (cipher := cipher_by_id(keys, key_id)):
        return None
    hidden: Row = cipher.open(stored["data"], _payload_context(row_id, stored))
    payload = stored | hidden
    for name in () if "text_lemmatized" in hidden and "hash" in hidden else TEXT_FIELDS:
        if name not in hidden:
            payload.pop(name, None)
    return payload


def version_context(memory_id: object) -> str:
    return f"version\0{_canonical(memory_id)}"


def turn_context(scope: object) -> str:
    return f"turn\0{scope}"


def seal_columns(
    cipher: Cipher | None, row: Mapping[str, Any], columns: Collection[str], context: str
) -> Row:
    """Return a row of the history file as it is stored. An empty column stays empty."""
    if not cipher:
        return dict(row)
    return {**row, **{name: cipher.seal(row[name], context) for name in columns if row.get(name) is not None}}


def open_columns(keys: Keys, stored: Row, columns: Collection[str], context: str) -> Row | None:
    """Return a row of the history file as Mem0 wrote it, or None if it is dark."""
    row = dict(stored)
    for name in columns:
        if key_id := key_id_in(stored.get(name)):
            if not (cipher := cipher_by_id(keys, key_id)):
                return None
            row[name] = cipher.open(stored[name], context)
    return row


def for_display(keys: Keys, stored: Row) -> tuple[Row, RowForm]:
    """Return any kind of row with its text opened, or without its text if that cannot be, and its form."""
    columns: Collection[str] = TEXT_FIELDS
    try:
        if "data" in stored:
            row = open_payload(keys, stored["id"], stored)
        elif "session_scope" in stored:
            row = open_columns(keys, stored, columns := TURN_COLUMNS, turn_context(stored["session_scope"]))
        else:
            context = version_context(stored.get("memory_id"))
            row = open_columns(keys, stored, columns := VERSION_COLUMNS, context)
    except Unreadable:
        return stored | dict.fromkeys(columns) | {"unreadable": True}, RowForm.UNREADABLE
    if row is None:
        return stored | dict.fromkeys(columns), RowForm.DARK
    is_clear = any(stored.get(name) for name in columns) and row == stored
    return row, RowForm.CLEAR if is_clear else RowForm.SEALED


def cipher_by_id(keys: Keys, key_id: str) -> Cipher | None:
    try:
        key = keys.by_id(key_id)
    except UnknownKey:
        raise Unreadable(
            "this ledger does not have its key, and no erasure destroyed that. Restore the ledger with its "
            "journal, or erase the row"
        ) from None
    return Cipher.of(key) if key else None


def _payload_context(row_id: object, payload: Row) -> str:
    return f"row\0{_canonical(row_id)}\0{vectors.owner(payload) or ''}"


def _canonical(row_id: object) -> str:
    text = str(row_id)
    return text if vectors.UUID.fullmatch(text) else as_minted(text)

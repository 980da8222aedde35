"""Listing Mem0's vector stores to the end, and telling a real empty answer from a hidden failure."""

import json
import re
import uuid
from collections.abc import Callable
from typing import Any

Payloads = dict[str, dict[str, Any]]

TESTED = ("qdrant", "pgvector")
"""The backends that are known to raise when a listing fails. Several others return an empty listing."""

_FIRST_PAGE = 1000
_ADDRESS = re.compile(
    r"host|port|ur[il]|path|endpoint|connection_string|contact_points|_name$|^db|namespace|keyspace"
)
_SECRET = re.compile(r"(?<=://)[^/]*@|\b(password|user)=('[^']*'|[^\s&]*)")


def listing(vector_store: Any, filters: dict[str, Any] | None, size: int = _FIRST_PAGE) -> Payloads:
    """Return every matching row, expired ones too.

    Mem0 has no offset, so a full page is asked for again with a larger size.
    """
    rows = _page(vector_store, filters, size)
    while len(rows) >= size:
        size *= 8
        if not (rows := _page(vector_store, filters, size)):
            raise ConnectionError("a full listing came back empty when it was asked for again, longer")
    return rows


def rows_of(vector_store: Any, provider: str, subject: str) -> Payloads:
    rows = listing(vector_store, {"user_id": subject})
    if provider == "qdrant" and (number := as_number(subject)) is not None:
        rows |= listing(vector_store, {"user_id": number})
    return {key: row for key, row in rows.items() if str(row.get("user_id", subject)) == subject}


def as_number(subject: str) -> int | None:
    """Return a subject id as an integer, if it is one. Older Mem0 stored a numeric id as a number."""
    return int(subject) if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", subject) else None


def can_list(vector_store: Any, embed: Callable[[], list[float]] | None) -> bool:
    """Return whether a listing by user shows a row that is known to be there.

    Any user's row will do. In an empty store a temporary row is made, if `embed` is given. The page is as
    long as a real listing's, because a backend may fail on the length alone.
    """
    for row in _page(vector_store, None, 20).values():
        if row.get("user_id"):
            return bool(_page(vector_store, {"user_id": row["user_id"]}, _FIRST_PAGE))
    if not embed:
        return False
    canary = str(uuid.uuid4())
    vector_store.insert(vectors=[embed()], ids=[canary], payloads=[{"user_id": canary, "data": "quietus"}])
    try:
        return bool(_page(vector_store, {"user_id": canary}, _FIRST_PAGE))
    finally:
        vector_store.delete(vector_id=canary)


def address(provider: str, config: Any) -> str:
    """Return the settings that locate the store, without credentials, which may change."""
    settings = {**vars(config), **getattr(getattr(config, "client", None), "init_options", {})}
    if pool := settings.get("connection_pool"):
        settings["connection_string"] = getattr(pool, "conninfo", None)
    where = {
        name: _SECRET.sub("", str(value))
        for name, value in settings.items()
        if _ADDRESS.search(name) and value and isinstance(value, str | int | list)
    }
    return json.dumps([provider, where], sort_keys=True)


def _page(vector_store: Any, filters: dict[str, Any] | None, size: int) -> Payloads:
    answer = vector_store.list(filters=filters, top_k=size)
    rows = answer[0] if answer and isinstance(answer[0], list | tuple) else answer
    return {str(row.id): row.payload or {} for row in rows}

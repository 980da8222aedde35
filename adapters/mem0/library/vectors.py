"""Reading Mem0's vector stores to the end, and knowing when an empty answer means nothing."""

import json
import re
import uuid
from collections.abc import Callable
from typing import Any

Payloads = dict[str, dict[str, Any]]

TESTED = ("qdrant", "pgvector")
"""These raise when a listing fails. Several others answer with an empty one."""

_FIRST_PAGE = 1000
_ADDRESS = re.compile(
    r"host|port|ur[il]|path|endpoint|connection_string|contact_points|_name$|^db|namespace|keyspace"
)
_SECRET = re.compile(r"(?<=://)[^/]*@|\b(password|user)=('[^']*'|[^\s&]*)")


def listing(vector_store: Any, filters: dict[str, Any] | None, size: int = _FIRST_PAGE) -> Payloads:
    """Every row, expired ones too. A listing has no offset, so it is asked for again, longer."""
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
    """Older Mem0 stored a numeric id as it came."""
    return int(subject) if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", subject) else None


def can_list(vector_store: Any, embed: Callable[[], list[float]] | None) -> bool:
    """Whether a listing by user shows a row that is known to be there.

    That is any other user's row. In an empty store it is one made for the purpose, given `embed`.
    The page is as long as a real listing's, since a backend may fail on that alone.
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
    """The settings that say where the store is, without those that change with a password."""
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

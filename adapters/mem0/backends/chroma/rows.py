"""Reading and writing a collection through Chroma's own client."""

import uuid
from collections.abc import Iterable, Iterator
from typing import Any

from ..servers import pages
from ..vectors import Payloads

NO_OP = "quietus-no-op-"
"""Begins an id that no row has. To delete one changes nothing, but takes a place in the write queue."""
_BATCH = 250


def batches(ids: Iterable[str]) -> Iterator[list[str]]:
    return pages(ids, _BATCH)


def ids_of(collection: Any, where: dict[str, Any] | None = None) -> list[str]:
    """Ask for all ids at once: pages would shift under a delete. Only a server that caps answers has more."""
    ids: list[str] = []
    while page := collection.get(where=where, offset=len(ids) or None, include=[])["ids"]:
        ids += page
    return list(dict.fromkeys(ids))


def payloads_in(answer: Any) -> Payloads:
    return {key: dict(row or {}) for key, row in zip(answer["ids"], answer["metadatas"], strict=True)}


def payloads_of(collection: Any, ids: Iterable[str]) -> Payloads:
    answers = (collection.get(ids=batch, include=["metadatas"]) for batch in batches(ids))
    return {key: row for answer in answers for key, row in payloads_in(answer).items()}


def vectors_of(collection: Any, ids: Iterable[str]) -> Iterator[tuple[str, Any]]:
    for batch in batches(ids):
        answer = collection.get(ids=batch, include=["embeddings"])
        yield from zip(answer["ids"], answer["embeddings"], strict=True)


def write_nothing(collection: Any, times: int = 1) -> str:
    """Queue writes that change nothing, and return the last one's id. Chroma applies earlier ones first."""
    ids = [f"{NO_OP}{uuid.uuid4().hex}" for _ in range(times)]
    for batch in batches(ids):
        collection.delete(ids=batch)
    return ids[-1]


def index_settings(collection: Any) -> dict[str, Any]:
    return dict(collection.configuration_json.get("hnsw") or {})


def handle(api: Any, like: Any, name: str) -> Any:
    """Return a collection in the same database as `like`, through Chroma's `ServerAPI`."""
    model = api.get_collection(name, tenant=like.tenant, database=like.database)
    return type(like)(client=api, model=model, embedding_function=None)

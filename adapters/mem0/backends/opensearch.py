"""OpenSearch. A search sees only what has been refreshed, so each read refreshes the index first.

A delete only marks a document. A merge copies even marked documents for as long as a replica might need
them to recover, so the scrub waits until each shard has let go of them, and then checks its segments.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from ...scrub import ScrubPlan
from . import servers, vectors
from .servers import ScrubIncomplete

_REFUSED = (400, 403, 404, 405)
_RETENTION_SECONDS = 120
"""A shard renews its retention leases every 30 seconds."""
_MERGE_SECONDS = 6 * 3600
_READER_SECONDS = 10
_TOLERATED_DELETES = "index.merge.policy.expunge_deletes_allowed"
_PLAN = ScrubPlan(
    "Flushes the indexes of memories and entities, and merges each segment that has deleted documents.",
    "Nothing. It waits about 30 seconds for the shards to drop their history, and the merge uses the disk.",
    (servers.DEAD_ROWS, servers.INDEX_FILES, servers.WRITE_AHEAD_LOG),
    {
        servers.QUERY_LOG: "Delete each node's older slow logs and audit logs, if they are turned on.",
        servers.SNAPSHOTS: "Delete the older snapshots of these indexes, and scrub any follower cluster.",
    },
)


class OpenSearch(servers.ReadByDriver):
    """Where a refresh is refused, as on Amazon's Serverless, the backend counts as untested."""

    def __init__(self, client: Any) -> None:
        super().__init__(client)
        try:
            _refresh(client.vector_store)
        except Exception as error:
            self.lists_exactly = getattr(error, "status_code", None) not in _REFUSED

    @property
    def keeps(self) -> Sequence[str]:
        return servers.ALL_STORAGE

    def listing(self, vector_store: Any, filters: dict[str, Any] | None) -> vectors.Payloads:
        if not self.lists_exactly:
            return super().listing(vector_store, filters)
        wanted = {name: str(value) for name, value in (filters or {}).items()}
        # A document has no keyword if its value is too long, or if the index maps the field in another way.
        clauses = [
            _or_unindexed(field, [{"term": {field: value}}])
            for name, value in wanted.items()
            if value != "*" and (field := f"payload.{name}.keyword")
        ]
        return {
            key: row
            for key, row in map(_row, _search(vector_store, {"bool": {"filter": clauses}}))
            if all(name in row and value in ("*", str(row[name])) for name, value in wanted.items())
        }

    def page(self, vector_store: Any, size: int) -> vectors.Payloads:
        if not self.lists_exactly:
            return super().page(vector_store, size)
        rows: vectors.Payloads = {}
        for key, row in map(_row, _search(vector_store, {"match_all": {}})):
            rows[key] = row
            if len(rows) == size:
                break
        return rows

    def pages(self, vector_store: Any) -> Iterator[vectors.Payloads]:
        if not self.lists_exactly:
            return super().pages(vector_store)
        return map(dict, vectors.in_pages(map(_row, _search(vector_store, {"match_all": {}}))))

    def get(self, vector_store: Any, ids: Collection[str]) -> vectors.Payloads:
        if not self.lists_exactly:
            return super().get(vector_store, ids)
        return dict(map(_row, _documents(vector_store, ids)))

    def remove(self, vector_store: Any, ids: Collection[str]) -> None:
        """Delete every document with one of these ids. An insert that the driver sent twice made two."""
        if not self.lists_exactly:
            super().remove(vector_store, ids)
            return
        for page in servers.pages(ids):
            found = _documents(vector_store, page)
            deletes = [{"delete": {"_index": hit["_index"], "_id": hit["_id"]}} for hit in found]
            if deletes and vector_store.client.bulk(body=deletes, refresh=True)["errors"]:
                raise ConnectionError("OpenSearch did not delete every document")

    def unfit_metric(self) -> str | None:
        store = self.client.vector_store
        for index in store.client.indices.get_mapping(index=store.collection_name).values():
            field = index["mappings"].get("properties", {}).get("vector_field", {})
            if (space := field.get("method", field).get("space_type")) in ("l1", "linf", "hamming"):
                return str(space)
        return None

    def vectors_of(self, vector_store: Any, ids: Collection[str]) -> Mapping[str, Any]:
        hits = _documents(vector_store, ids, "vector_field")
        return {_row(hit)[0]: hit["_source"]["vector_field"] for hit in hits}

    def replace(self, vector_store: Any, rows: Mapping[str, vectors.Whole]) -> None:
        actions: list[dict[str, Any]] = []
        for hit in _documents(vector_store, rows):
            vector, payload = rows[key := _row(hit)[0]]
            actions.append({"index": {"_index": hit["_index"], "_id": hit["_id"]}})
            actions.append({"id": key, "vector_field": vector, "payload": payload})
        if actions and vector_store.client.bulk(body=actions, refresh=True)["errors"]:
            raise ConnectionError("OpenSearch did not replace every document")

    def scrub_plan(self) -> ScrubPlan | None:
        return _PLAN if self.lists_exactly else None

    def scrub(self) -> None:
        indices = self.client.vector_store.client.indices
        names = ",".join(
            filter(lambda name: indices.exists(index=name), servers.collection_names(self.client))
        )
        if not names:  # An empty list would mean every index on the server.
            return
        marked = _segments_with_deletes(indices, names)  # What others delete from now on may stay.
        _release_history(indices, names)
        with _tolerating_no_deletes(indices, names):
            _whole(indices.forcemerge(index=names, only_expunge_deletes=True, request_timeout=_MERGE_SECONDS))
        servers.wait_until(  # The forced merge skips the segments that another merge has taken.
            lambda: not any(shard["merges"]["current"] for _, shard in _shards(indices, names)),
            _RETENTION_SECONDS,
            "OpenSearch is still merging. Scrub again when it has finished",
        )
        if marked & _segments_with_deletes(indices, names):
            raise ScrubIncomplete(
                "OpenSearch did not merge every segment with deleted documents. Scrub again"
            )
        servers.wait_until(
            lambda: not any(_open_readers(shard) for _, shard in _shards(indices, names)),
            _READER_SECONDS,
            "an open scroll or point in time may keep the old segments on disk. Close it, and scrub again",
        )


def _row(hit: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    return str(hit["_source"].get("id", hit["_id"])), hit["_source"].get("payload") or {}


def _or_unindexed(field: str, clauses: list[dict[str, Any]]) -> dict[str, Any]:
    return {"bool": {"should": [*clauses, {"bool": {"must_not": {"exists": {"field": field}}}}]}}


def _documents(vector_store: Any, ids: Collection[str], field: str = "payload") -> list[dict[str, Any]]:
    """Return the hits for these ids. A phrase matches whether the index maps `id` as a keyword or as text."""
    return [
        hit
        for page in servers.pages(ids)
        for hit in _search(
            vector_store, _or_unindexed("id", [{"match_phrase": {"id": key}} for key in page]), field
        )
        if _row(hit)[0] in page
    ]


def _search(vector_store: Any, query: dict[str, Any], field: str = "payload") -> Iterator[dict[str, Any]]:
    """Yield every hit, as the index is now."""
    _refresh(vector_store)
    client = vector_store.client
    body = {"query": query, "size": servers.PAGE, "sort": ["_doc"], "_source": ["id", field]}
    answer = client.search(index=vector_store.collection_name, body=body, scroll="1m")
    try:
        while hits := _whole(answer)["hits"]["hits"]:
            yield from hits
            answer = client.scroll(body={"scroll_id": answer["_scroll_id"], "scroll": "1m"})
    finally:
        with suppress(Exception):  # It expires by itself.
            client.clear_scroll(body={"scroll_id": answer["_scroll_id"]}, ignore=404)


def _refresh(vector_store: Any) -> None:
    _whole(vector_store.client.indices.refresh(index=vector_store.collection_name))


def _whole(answer: Any) -> Any:
    """Return the answer if no shard failed. OpenSearch says 200 as long as one has answered."""
    shards = answer["_shards"]
    is_short = "hits" in answer and shards["successful"] < shards["total"]
    if is_short or shards["failed"] or answer.get("timed_out") or answer.get("terminated_early"):
        raise ConnectionError("some of OpenSearch's shards did not answer")
    return answer


def _shards(indices: Any, names: str) -> Iterator[tuple[tuple[str, str], dict[str, Any]]]:
    """Yield the statistics of each copy of each shard, with the shard's index and number."""
    for name, index in _whole(indices.stats(index=names, level="shards"))["indices"].items():
        for number, copies in index["shards"].items():
            yield from (((name, number), copy) for copy in copies)


def _open_readers(shard: dict[str, Any]) -> int:
    return int(shard["search"]["scroll_current"] + shard["search"].get("point_in_time_current", 0))


def _release_history(indices: Any, names: str) -> None:
    """Wait until no shard retains an operation that has been done so far, and no older merge is running."""
    last = {
        key: shard["seq_no"]["max_seq_no"]
        for key, shard in _shards(indices, names)
        if shard["routing"]["primary"]
    }

    def is_released() -> bool:
        _whole(indices.flush(index=names, force=True, request_timeout=_RETENTION_SECONDS))
        return all(
            int(shard["commit"]["user_data"]["min_retained_seq_no"]) > last[key]
            and not shard["merges"]["current"]
            for key, shard in _shards(indices, names)
        )

    servers.wait_until(
        is_released,
        _RETENTION_SECONDS,
        "OpenSearch still retains deleted documents: for a missing replica, a follower, a running snapshot "
        "or merge, or `index.soft_deletes.retention.operations`. Scrub again when that has ended",
    )


def _segments_with_deletes(indices: Any, names: str) -> set[tuple[str, ...]]:
    _whole(indices.refresh(index=names))
    _whole(indices.flush(index=names, force=True, request_timeout=_RETENTION_SECONDS))
    return {
        (name, number, copy["routing"]["node"], segment)
        for name, index in _whole(indices.segments(index=names))["indices"].items()
        for number, copies in index["shards"].items()
        for copy in copies
        for segment, about in copy["segments"].items()
        if about["deleted_docs"]
    }


@contextmanager
def _tolerating_no_deletes(indices: Any, names: str) -> Iterator[None]:
    """By default, a merge skips a segment in which under a tenth of the documents are deleted."""
    before = indices.get_settings(index=names, flat_settings=True)
    try:
        indices.put_settings(index=names, body={_TOLERATED_DELETES: 0})
        yield
    finally:
        for name, index in before.items():
            indices.put_settings(
                index=name, body={_TOLERATED_DELETES: index["settings"].get(_TOLERATED_DELETES)}
            )

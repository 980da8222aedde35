"""MongoDB. Its log quotes each slow query, so Quietus's queries name only row ids, and filter here.

`compact` leaves deleted documents in the file, so the scrub copies the live ones to a draft, and renames
that over the collection. The copy passes through this process: `$out` would go on after a kill, and then
replace what had been written since. An erasure drops the draft that a killed scrub has left.
"""

import hashlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from ...copies import ReadResult, SubjectQuery
from ...scrub import ScrubPlan
from . import servers, vectors
from .servers import ScrubIncomplete

_DRAFT = "{}_quietus_scrub"
_NO_SEARCH = (59, 115, 31082, 40324, 6047401)
"""The codes with which a server says that it has no search indexes."""
_INDEX_SECONDS, _DROP_SECONDS = 1800, 150
_FILES = (servers.DEAD_ROWS, servers.INDEX_FILES)
_REMAINS = {
    servers.WRITE_AHEAD_LOG: "The journal, the history file and a replica set's oplog keep older writes. "
    "Restart the server to renew its journal. To renew all three, resync each member.",
    servers.QUERY_LOG: "Run `logRotate`, delete the older log files, and drop `system.profile` if it exists.",
    servers.SNAPSHOTS: "Expire older snapshots and dumps.",
}
_UNSEEN_DROP = (
    "Each server deletes the old files by itself, about five minutes after the scrub. Check on each one "
    "that `serverStatus().storageEngine.dropPendingIdents` is 0."
)


class MongoDB(servers.ReadByDriver):
    @property
    def keeps(self) -> Sequence[str]:
        return servers.ALL_STORAGE

    def listing(self, vector_store: Any, filters: dict[str, Any] | None) -> vectors.Payloads:
        collection = _collection(vector_store)
        if not filters:
            return _payloads(collection.find({}, ["payload"]))
        owners = _payloads(collection.find({}, [f"payload.{name}" for name in filters]))
        wanted = {(name, str(value)) for name, value in filters.items()}
        keys = [key for key, row in owners.items() if wanted <= {(name, str(row[name])) for name in row}]
        return self.get(vector_store, keys)

    def page(self, vector_store: Any, size: int) -> vectors.Payloads:
        return _payloads(_collection(vector_store).find({}, ["payload"], limit=size))

    def sample(self, vector_store: Any, field: str, value: str, size: int) -> vectors.Payloads:
        return self.listing(vector_store, {field: value})

    def pages(self, vector_store: Any) -> Iterator[vectors.Payloads]:
        with _collection(vector_store).find({}, ["payload"], batch_size=vectors.PAGE) as found:
            yield from map(_payloads, vectors.in_pages(found))

    def get(self, vector_store: Any, ids: Collection[str]) -> vectors.Payloads:
        collection = _collection(vector_store)
        return _payloads(
            row for page in servers.pages(ids) for row in collection.find(_having(page), ["payload"])
        )

    def remove(self, vector_store: Any, ids: Collection[str]) -> None:
        for page in servers.pages(ids):
            _collection(vector_store).delete_many(_having(page))

    def vectors_of(self, vector_store: Any, ids: Collection[str]) -> Mapping[str, Any]:
        found = _collection(vector_store).find(_having(list(ids)), ["embedding"])
        return {str(each["_id"]): each["embedding"] for each in found}

    def replace(self, vector_store: Any, rows: Mapping[str, vectors.Whole]) -> None:
        from pymongo import UpdateOne

        changes = [
            UpdateOne({"_id": key}, {"$set": {"embedding": vector, "payload": payload}})
            for key, (vector, payload) in rows.items()
        ]
        if changes:
            _collection(vector_store).bulk_write(changes)

    def find_bytes(self, queries: Sequence[SubjectQuery]) -> list[ReadResult]:
        return [ReadResult(self._drafts())] * len(queries)

    def purge_bytes(self, queries: Iterable[SubjectQuery]) -> None:
        self._drop_drafts()
        super().purge_bytes(queries)

    def reopen(self) -> None:
        """Undo a scrub that was killed. Mem0's handles go by name, so none is stale."""
        self._drop_drafts()

    def scrub_plan(self) -> ScrubPlan | None:
        if self._database.command("isMaster").get("msg") == "isdbgrid":
            return None  # The draft of a sharded collection would not be sharded.
        sees_drops = self._sees_drops()
        return ScrubPlan(
            "Copies the memories and entities to new collections with the same indexes, and drops the old.",
            "Writes wait until it ends. A read during the switch may fail, and change streams end.",
            _FILES if sees_drops else (),
            _REMAINS if sees_drops else dict.fromkeys(_FILES, _UNSEEN_DROP) | _REMAINS,
            rebuilds=True,
            needs_sole_writer=True,
        )

    def scrub(self) -> None:
        database = self._database
        for name in servers.collection_names(self.client):
            _rebuild(database, name)
        if self._sees_drops():
            servers.wait_until(
                self._has_dropped_files,
                _DROP_SECONDS,
                "MongoDB has not deleted the old files yet. End any long read or backup, and scrub again",
            )

    @property
    def _database(self) -> Any:
        return _database(self.client.vector_store)

    def _drafts(self) -> list[str]:
        existing = self._database.list_collection_names(authorizedCollections=True)
        return [
            draft for draft in map(_DRAFT.format, servers.collection_names(self.client)) if draft in existing
        ]

    def _drop_drafts(self) -> None:
        for name in self._drafts():
            self._database.drop_collection(name)

    def _sees_drops(self) -> bool:
        """Whether there is one server, and it tells this login when it has deleted a collection's files."""
        from pymongo.errors import OperationFailure

        with suppress(OperationFailure):
            status = self._database.command("serverStatus")
            return "repl" not in status and "dropPendingIdents" in status.get("storageEngine", {})
        return False

    def _has_dropped_files(self) -> bool:
        from pymongo.errors import OperationFailure

        with suppress(
            OperationFailure
        ):  # The files go after a checkpoint, which otherwise comes each minute.
            self._database.client.admin.command("fsync")
        return not self._database.command("serverStatus")["storageEngine"]["dropPendingIdents"]


def _database(vector_store: Any) -> Any:
    """Return the database on the primary, whatever the URL prefers: a secondary may lag."""
    from pymongo import ReadPreference, WriteConcern
    from pymongo.read_concern import ReadConcern

    return vector_store.client.get_database(
        vector_store.db_name,
        read_preference=ReadPreference.PRIMARY,
        read_concern=ReadConcern("local"),
        write_concern=WriteConcern("majority"),
    )


def _collection(vector_store: Any) -> Any:
    return _database(vector_store)[vector_store.collection_name]


def _having(ids: Sequence[str]) -> dict[str, Any]:
    return {"_id": {"$in": ids}}


def _payloads(documents: Iterable[dict[str, Any]]) -> vectors.Payloads:
    return {str(each["_id"]): each.get("payload") or {} for each in documents}


def _rebuild(database: Any, name: str) -> None:
    """Replace the collection with a copy. Until the rename, which is atomic, the collection is untouched."""
    from bson import CodecOptions
    from bson.raw_bson import RawBSONDocument

    if not (about := _about(database, name)):
        return
    if about["type"] != "collection":
        raise ScrubIncomplete(f"{name} is not a plain collection. Rebuild the collection behind it")
    raw = database.with_options(codec_options=CodecOptions(RawBSONDocument))
    live, draft = raw[name], raw[_DRAFT.format(name)]
    draft.drop()
    try:
        database.command("create", draft.name, **about["options"])
        made = _about(database, draft.name)
        documents = live.find()
        while page := list(islice(documents, servers.PAGE)):
            draft.insert_many(page)
        _copy_indexes(database[name], database[draft.name])
        # An insert makes a dropped draft anew, without its options.
        if _digest(live) != _digest(draft) or _about(database, draft.name) != made:
            raise ScrubIncomplete(f"{name} changed while it was copied, so it was left as it is. Scrub again")
        draft.rename(name, dropTarget=True)
    finally:
        draft.drop()


def _about(database: Any, name: str) -> dict[str, Any]:
    return next(database.list_collections(filter={"name": name}), {})


def _digest(collection: Any) -> bytes:
    digest = hashlib.sha256()
    for document in collection.find().sort("_id"):
        digest.update(document.raw)
    return digest.digest()


def _copy_indexes(live: Any, draft: Any) -> None:
    if indexes := [index for index in live.list_indexes() if index["name"] != "_id_"]:
        draft.database.command("createIndexes", draft.name, indexes=indexes)
    searches = _search_indexes(live)
    for index in searches:
        model = {"name": index["name"], "definition": index["latestDefinition"]}
        draft.create_search_index(model | {"type": index.get("type", "search")})
    servers.wait_until(
        lambda: sum(bool(index.get("queryable")) for index in _search_indexes(draft)) == len(searches),
        _INDEX_SECONDS,
        f"the search indexes of the copy were not built in time, so {live.name} was left as it is",
    )


def _search_indexes(collection: Any) -> list[dict[str, Any]]:
    try:
        return list(collection.list_search_indexes())
    except Exception as error:
        if getattr(error, "code", None) in _NO_SEARCH:
            return []
        raise

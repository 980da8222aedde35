"""MongoDB without Atlas Search. It compresses nothing here, so that a byte search sees all that it keeps."""

import struct
from collections import defaultdict
from types import SimpleNamespace

from kit.backends.no_search import WithoutSearch
from kit.backends.programs import installed, once, running, server_folder
from kit.sidecar import free_port
from quietus.cli.offline import DIMENSIONS


@once
def server():
    program, port = installed("mongodb", "mongodb") / "bin" / "mongod", free_port()
    options = [
        *(
            "--dbpath=.",
            "--bind_ip=127.0.0.1",
            f"--port={port}",
            "--nounixsocket",
            "--wiredTigerCacheSizeGB=0.25",
        ),
        *("--wiredTigerCollectionBlockCompressor=none", "--wiredTigerJournalCompressor=none"),
        "--setParameter=diagnosticDataCollectionEnabled=false",
    ]
    with server_folder() as folder, running([program, *options], folder, port):
        yield SimpleNamespace(url=f"mongodb://127.0.0.1:{port}", folder=folder)


class MongoDB(WithoutSearch):
    name = "MongoDB"

    def __enter__(self):
        """Search indexes are only recorded. As on Atlas, they belong to a collection's UUID, not its name."""
        from pymongo.collection import Collection

        by_uuid = defaultdict(list)

        def of(collection):
            about = next(self.database.list_collections(filter={"name": collection.name}))
            return by_uuid[about["info"]["uuid"]]

        def create(collection, model):
            index = dict(getattr(model, "document", model))
            of(collection).append(
                {"latestDefinition": index.pop("definition"), "queryable": True, "type": "search"} | index
            )

        def list_them(collection, name=None):
            return [index for index in of(collection) if name in (None, index["name"])]

        super().__enter__()
        self.stand_in(Collection, create_search_index=create, list_search_indexes=list_them)
        return self

    def mem0_class(self):
        from mem0.vector_stores.mongodb import MongoDB

        return MongoDB

    def config(self):
        from pymongo import MongoClient

        if not self._opened:
            self.database = MongoClient(server().url)[self.collection]
        names = {"db_name": self.collection, "collection_name": self.collection}
        config = {"mongo_uri": server().url, "embedding_model_dims": DIMENSIONS, **names}
        return {"provider": "mongodb", "config": config}

    def drop(self):
        if self._opened:
            with self.database.client as client:
                client.drop_database(self.collection)

    def stored(self, store, user=None):
        rows = self.database[store.collection_name].find({"payload.user_id": user} if user else {})
        return [(row["_id"], row["payload"], row["embedding"]) for row in rows]

    def settle(self, memory):
        self.database.client.admin.command("fsync")

    def folders(self):
        return [self.folder, server().folder]

    def kept_as(self, path):
        if not path.is_relative_to(server().folder):
            return None
        if "journal" in path.parts or path.name == "WiredTigerHS.wt":
            return "database_write_ahead_log"
        return "database_query_log" if path.name == "output.log" else "database_dead_rows"

    def read(self, path):
        """The journal makes its next files ahead of time, full of zeros."""
        return path.read_bytes().rstrip(b"\0")

    def vector_bytes(self, vector):
        """BSON gives each number its type and its position."""
        return [b"".join(b"\1%d\0" % at + struct.pack("<d", each) for at, each in enumerate(vector))]

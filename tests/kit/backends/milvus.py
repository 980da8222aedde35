"""Milvus Lite, which runs in the test's process."""

from kit.backends.base import Kit
from quietus.cli.offline import DIMENSIONS


class MilvusLite(Kit):
    name = "Milvus Lite"
    metric = "L2"

    @property
    def path(self):
        return self.folder / "milvus.db"

    def config(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        where = {"url": str(self.path), "token": "", "collection_name": self.collection}
        settings = {**where, "embedding_model_dims": DIMENSIONS, "metric_type": self.metric}
        return {"provider": "milvus", "config": settings}

    def close(self, memory):
        from milvus_lite.server_manager import server_manager_instance

        for store in filter(None, (memory.vector_store, memory._entity_store)):
            store.client.close()
        server_manager_instance.release_server(str(self.path))
        memory.close()

    def rows(self, memory):
        client = memory.vector_store.client
        for name in client.list_collections():
            client.load_collection(name)
        found = (client.query(name, 'id != ""', ["metadata"]) for name in client.list_collections())
        return {row["id"]: row["metadata"] for rows in found for row in rows}

    def read(self, path):
        if path.suffix != ".parquet":
            return path.read_bytes()
        import pyarrow.parquet

        chunks = (chunk for column in pyarrow.parquet.read_table(path).columns for chunk in column.chunks)
        return b"".join(each.to_pybytes() for chunk in chunks for each in chunk.buffers() if each)

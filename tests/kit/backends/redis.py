"""Redis without its search module. Its snapshots are not compressed, so that a byte search sees into them."""

import json
import struct
from types import SimpleNamespace

from kit.backends.no_search import WithoutSearch
from kit.backends.programs import installed, once, running, server_folder
from kit.sidecar import free_port
from quietus.cli.offline import DIMENSIONS


@once
def server():
    program, port = installed("redis", "redis-server") / "bin" / "redis-server", free_port()
    options = f"--bind 127.0.0.1 --port {port} --appendonly yes --appendfsync always --rdbcompression no"
    with server_folder() as folder, running([program, *options.split()], folder, port):
        yield SimpleNamespace(url=f"redis://127.0.0.1:{port}", folder=folder)


class Redis(WithoutSearch):
    name = "Redis"

    def __enter__(self):
        from redisvl.index import SearchIndex

        def set_client(index, client):
            """Mem0 calls this method, which redisvl 0.30 no longer has."""
            index._SearchIndex__redis_client = client

        super().__enter__()
        self.stand_in(SearchIndex, create=lambda *_, **__: None, set_client=set_client)
        return self

    def mem0_class(self):
        from mem0.vector_stores.redis import RedisDB

        return RedisDB

    def config(self):
        import redis

        self.client = redis.Redis.from_url(server().url)
        config = {"redis_url": server().url, "collection_name": self.collection}
        return {"provider": "redis", "config": {**config, "embedding_model_dims": DIMENSIONS}}

    def open(self, **options):
        memory = super().open(**options)
        self._has_saved = False
        return memory

    def drop(self):
        if self._opened:
            self.client.flushdb()

    def stored(self, store, user=None):
        pipeline = self.client.pipeline()
        for key in self.client.keys(f"{store.schema['index']['prefix']}:*"):
            pipeline.hgetall(key)
        return [
            _row(each) for each in pipeline.execute() if not user or each.get(b"user_id") == user.encode()
        ]

    def settle(self, memory):
        """Only the first call saves a snapshot. A later one would do the scrub's work for it."""
        if not self._has_saved:
            self._has_saved = self.client.save()

    def folders(self):
        return [self.folder, server().folder]

    def kept_as(self, path):
        if "appendonlydir" in path.parts:
            return "database_write_ahead_log"
        return "database_snapshots" if path.name == "dump.rdb" else None


def _row(fields):
    vector = struct.unpack(f"<{DIMENSIONS}f", fields.pop(b"embedding"))
    row = {name.decode(): value.decode() for name, value in fields.items()}
    payload = {"data": row["memory"], "user_id": row.get("user_id"), **json.loads(row["metadata"])}
    return row["memory_id"], payload, vector

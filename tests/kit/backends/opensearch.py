"""OpenSearch without its k-NN plugin, so the kit makes the indexes. They refresh only when asked to."""

import json
import os
import shutil
from types import SimpleNamespace

import httpx

from kit.backends.no_search import WithoutSearch
from kit.backends.programs import UNPRIVILEGED, installed, once, running, server_folder
from kit.sidecar import free_port
from quietus.cli.offline import DIMENSIONS

_JVM = (
    "-Xms384m\n-Xmx384m\n-XX:+UseSerialGC\n-XX:TieredStopAtLevel=1\n-Djava.io.tmpdir=${OPENSEARCH_TMPDIR}\n"
)
_FIELDS = {
    "id": {"type": "keyword"},
    "payload": {"type": "object"},
    "vector_field": {"type": "float", "index": False, "doc_values": False},
}


@once
def server():
    prefix, port = installed("opensearch", "opensearch"), free_port()
    home, url = prefix / "libexec" / "opensearch", f"http://127.0.0.1:{port}"
    (home / "plugins").mkdir(exist_ok=True)
    with server_folder() as folder:
        settings = {
            "discovery.type": "single-node",
            "network.host": "127.0.0.1",
            "http.port": port,
            "transport.port": free_port(),
            "path.data": str(folder / "data"),
            "path.logs": str(folder / "logs"),
            "cluster.routing.allocation.disk.threshold_enabled": False,
        }
        config = shutil.copytree(home / "config", folder / "config")
        (config / "opensearch.yml").write_text(json.dumps(settings))
        (config / "jvm.options").write_text(f"{_JVM}-javaagent:agent/opensearch-agent.jar\n")
        shutil.chown(config, folder.stat().st_uid)
        environment = {
            "PATH": os.environ["PATH"],
            "OPENSEARCH_JAVA_HOME": prefix / "lib" / "jvm",
            "OPENSEARCH_PATH_CONF": config,
            "OPENSEARCH_TMPDIR": folder,
        }

        def ready():
            return httpx.get(f"{url}/_cluster/health?wait_for_status=yellow", timeout=60).is_success

        command = [home / "bin" / "opensearch"]
        with running(command, folder, port, ready=ready, seconds=240, env=environment, **UNPRIVILEGED):
            yield SimpleNamespace(port=port, folder=folder)


class OpenSearch(WithoutSearch):
    name = "OpenSearch"

    def mem0_class(self):
        from mem0.vector_stores.opensearch import OpenSearchDB

        return OpenSearchDB

    def config(self):
        from opensearchpy import OpenSearch

        where = {"host": "127.0.0.1", "port": server().port}
        self.client, self.indexes = OpenSearch([where], timeout=60), f"{self.collection}*"
        settings = {"refresh_interval": -1, "number_of_replicas": 0, "translog.durability": "async"}
        for name in (self.collection, f"{self.collection}_entities"):
            if not self.client.indices.exists(index=name):
                body = {"settings": settings, "mappings": {"properties": _FIELDS}}
                self.client.indices.create(index=name, body=body)
        config = {**where, "collection_name": self.collection, "embedding_model_dims": DIMENSIONS}
        return {"provider": "opensearch", "config": config}

    def drop(self):
        if self._opened:
            self.client.indices.delete(index=self.indexes)

    def stored(self, store, user=None):
        query = {"term": {"payload.user_id.keyword": user}} if user else {"match_all": {}}
        hits = self.client.search(index=store.collection_name, body={"query": query, "size": 10_000})
        sources = (hit["_source"] for hit in hits["hits"]["hits"])
        return [(each["id"], each["payload"], each["vector_field"]) for each in sources]

    def settle(self, memory):
        self.client.indices.refresh(index=self.indexes)

    def folders(self):
        return [self.folder, server().folder]

    def kept_as(self, path):
        if not path.is_relative_to(server().folder):
            return None
        if "translog" in path.parts:
            return "database_write_ahead_log"
        return "database_dead_rows" if "indices" in path.parts else "database_query_log"

    def vector_bytes(self, vector):
        """A document is kept as the JSON that was sent."""
        return [json.dumps(vector, separators=(",", ":"))[1:-1].encode()]

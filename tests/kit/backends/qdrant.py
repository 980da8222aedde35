"""Embedded Qdrant, which is Mem0's default."""

import struct

from kit.backends.base import Kit
from quietus.cli.offline import offline_config


class EmbeddedQdrant(Kit):
    name = "Qdrant, embedded"

    def config(self):
        settings = offline_config(self.folder)["vector_store"]
        settings["config"]["collection_name"] = self.collection
        return settings

    def rows(self, memory):
        client = memory.vector_store.client
        names = [each.name for each in client.get_collections().collections]
        return {str(row.id): row.payload for name in names for row in client.scroll(name, limit=10**6)[0]}

    def vector_bytes(self, vector):
        """A point is pickled."""
        return [b"".join(b"G" + struct.pack(">d", each) for each in vector)]

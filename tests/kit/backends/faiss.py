"""FAISS, in a folder."""

import json

from kit.backends.base import Kit, opened_stores
from quietus.cli.offline import DIMENSIONS


class Faiss(Kit):
    name = "FAISS"

    def config(self):
        where = {"path": str(self.folder / "faiss"), "collection_name": self.collection}
        return {"provider": "faiss", "config": {**where, "embedding_model_dims": DIMENSIONS}}

    def rows(self, memory):
        saved = [json.loads(path.read_text())["docstore"] for path in (self.folder / "faiss").glob("*.json")]
        loaded = [store.docstore for store in opened_stores(memory)]
        return {key: row for rows in (*saved, *loaded) for key, row in rows.items()}

    def search(self, memory, query, user_id):
        """Mem0 filters only the nearest few of everybody's rows, so a delete lets it find more of theirs."""
        vector, store = memory.embedding_model.embed(query), memory.vector_store
        found = store.search(query, vector, store.index.ntotal, {"user_id": user_id})
        return [row.payload["data"] for row in found]
